"""What `fit` says before any training: what no release can mend, and what needs a flag."""

from collections.abc import Iterator

from veilset.audit import attackers, verdict
from veilset.audit.record import Giveaway
from veilset.audit.stand_ins import attack_on_shared_cells
from veilset.data.dataset import Dataset
from veilset.data.names import listed, selected
from veilset.progress import NO_BARS
from veilset.settings import Settings


def _given_away(columns: list[str], data: Dataset, settings: Settings) -> list[str]:
    """The sensitive columns that these unaltered ones, and the number of a person's rows, clearly give away."""
    attacked = attack_on_shared_cells(selected(data.frame, columns), data, settings, (*attackers.FAST, attackers.CELLS))
    attacked.labels, attacked.known = list(data.sensitive), None
    attacked.run(NO_BARS, {}, to_the_end=True)
    limit = settings.max_attack_auc
    return [name for name, leak in attacked.leaks.items() if verdict.worst(verdict.of_leakage(leak, limit)) == "FAIL"]


def beyond_mending(data: Dataset, settings: Settings) -> Iterator[str]:
    by_count = _given_away([], data, settings) if data.split.links else []
    if by_count:
        yield (
            f"The number of a person's rows gives {listed(by_count)} away, and no release can hide that, so expect no "
            "PASS. Give everybody as many rows, or name people with --group in place of --id, which releases no id."
        )
    kept = list(data.roles.keep)
    if by_kept := [name for name in (_given_away(kept, data, settings) if kept else ()) if name not in by_count]:
        yield (
            f"What --keep releases unaltered, {listed(kept)}, gives {listed(by_kept)} away. Nothing can hide that, so "
            "expect no PASS. Leave out the --keep."
        )


def needing_flags(giveaways: list[Giveaway], *, shuffle: bool, pseudonyms: bool) -> Iterator[str]:
    for giveaway in giveaways:
        if giveaway.column is None and not shuffle:
            yield f"The order of the rows gives '{giveaway.sensitive}' away, so `apply` will need --shuffle."
        elif giveaway.column is not None and not pseudonyms:
            yield (
                f"The id '{giveaway.column}' gives '{giveaway.sensitive}' away, so `apply` will not write it. Stop "
                "now, and fit with --pseudonyms."
            )
