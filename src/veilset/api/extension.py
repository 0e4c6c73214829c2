"""What `fit --extend` takes over from the run that was sent."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from veilset.api.run import Run
from veilset.audit import verdict
from veilset.audit.stand_ins import UpperBounds
from veilset.data.dataset import Batch, Dataset
from veilset.data.formats.tables import Data, dictionary_of
from veilset.data.labels.roles import Roles, as_names
from veilset.data.labels.splits import Split
from veilset.data.names import listed
from veilset.errors import InputError
from veilset.methods.method import Method
from veilset.settings import ReadOptions
from veilset.store import run_folder
from veilset.store.contract import Contract

if TYPE_CHECKING:
    from veilset.methods.fitting import Fitting


def check(sent: Run, release: str | None, data: Data, reading: ReadOptions) -> None:
    if not sent.method.extending or release not in (None, sent.method.flag):
        raise InputError(f"--extend adds columns to a 'columns' release, and makes one. This run is {sent.described}.")
    if sent.contract.format < 3 and dictionary_of(data, reading).columns:
        raise InputError(
            "The sent run is from an earlier veilset, which read the codes of a statistics file in another way. "
            "Save the table as CSV with its labels, and give that."
        )


def fitting(sent: Run) -> "tuple[Method, Fitting]":
    assert sent.method.extending
    of_run = (run_folder.AUDIT, run_folder.PROFILE, run_folder.FITTED, run_folder.RENEWAL)
    files = {name: content for name, content in sent.stored.files.items() if name not in of_run}
    return sent.method.extending(replace(sent.stored, files=files), sent.contract)


def contract_with(sent: Run, contract: Contract) -> Contract:
    """The sent columns stay conformed and counted as they were, or their cells would change."""
    earlier = sent.contract
    return contract.model_copy(
        update={"forms": contract.forms | earlier.forms, "counted": earlier.counted, "id_format": earlier.id_format}
    )


def vouched(sent: Run, roles: Roles) -> UpperBounds:
    """The upper bounds on which the sent run's PASS rests. They hold for its columns beside the same known ones."""
    audit, before = sent.standing, sent.roles
    if audit.verdict != "PASS" or verdict.needs_renewal(audit) or not set(roles.keep) <= set(before.keep):
        return {}
    is_known_alike = {*roles.known, *roles.quasi} == {*before.known, *before.quasi}
    bounds = {}
    for name, leak in audit.sensitive.items():
        by_view = {bound.view: bound.auc for bound in leak.bounds} or verdict.upper_bounds(leak, audit.max_attack_auc)
        bounds[name] = {view: auc for view, auc in by_view.items() if view == "release" or is_known_alike}
    return bounds


def roles_with(sent: Run, given: Roles) -> Roles:
    """Those of both. What the sent run ignored stays ignored, unless --ignore is given anew."""
    both = {role: as_names([*sent.audit.roles.get(role, ()), *names]) for role, names in vars(given).items()}
    return replace(Roles(**both), ignore=given.ignore or both["ignore"])


def _audited_apart(split: Split, learned: np.ndarray) -> Split:
    """With the people whom the sent release was `learned` on outside the audit, as it looks cleaner on them."""
    learned = np.isin(split.person, split.person[learned])
    order = np.concatenate([split.fit, split.validation, split.audit])
    place = np.empty_like(order)
    place[order[np.argsort(~learned[order], kind="stable")]] = np.arange(len(order))
    first = np.full(split.person.max() + 1, len(order))
    np.minimum.at(first, split.person, place)
    seen = max(len(order) - len(split.audit), learned.sum())
    ends = [seen * len(split.fit) // (len(split.fit) + len(split.validation)), seen]
    side = np.searchsorted(ends, first[split.person], side="right")
    fit, validation, audit = (order[side[order] == part] for part in range(3))
    if len(audit) < len(split.validation) / 2:
        raise InputError(
            "The sent run was learned on nearly all of these rows, so none can audit it. Give all its rows."
        )
    return replace(split, fit=fit, validation=validation, audit=audit)


def as_sent(sent: Run, data: Dataset) -> Dataset:
    """With the sent columns read, conformed and counted as the sent run does it."""
    release, contract = sent.release, sent.contract
    if lacking := [name for name in release.needs if name not in data.frame.columns or name in data.roles.ignore]:
        raise InputError(f"--extend needs all columns that were sent, named as they were. Add {listed(lacking)}.")
    if set(data.inputs) <= set(release.columns):
        raise InputError("The table has no usable column that the run lacks. To send it again, use `veilset apply`.")
    typed = contract.reader(data.reading).read(data.frame, release.inputs)
    rows = sent.intake().conform(Batch(frame=data.frame, typed=typed, positions=data.positions))
    return replace(
        data,
        frame=rows.frame,
        typed=data.typed.with_columns(rows.typed),
        earlier_equals=rows.repeats,
        kinds=data.kinds | dict(release.inputs),
        spellings=data.spellings | contract.spellings,
        split=_audited_apart(data.split, sent.fitted.learned(rows, data.frame)) if sent.fitted else data.split,
    )
