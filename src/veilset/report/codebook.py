"""The page that travels with a released table. It holds no formula, no key, and no figure about proxies."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from veilset.audit.contents import Distribution, describe
from veilset.audit.fidelity import Findings
from veilset.data.formats.dictionary import Dictionary
from veilset.data.formats.write import respelled_codes
from veilset.data.types.kinds import Reader
from veilset.files import write_whole
from veilset.report import charts, names, overview, usefulness
from veilset.report.names import Record
from veilset.report.numbers import share
from veilset.report.page import render
from veilset.report.regressions import regressions

MOST_CELLS = 2_000_000  # of a file that are described. A larger one is thinned evenly


@dataclass(frozen=True)
class File:
    """What is known of the file that a codebook is written beside."""

    name: str
    title: str
    rows: int
    described_rows: int
    is_forced: bool  # whether it holds rows that the verdict does not cover
    ids: dict[str, str]  # with their wordings
    respelled: dict[str, dict[str, str | None]]  # by column, how the file holds a code. None stands for a blank
    findings: Record | None


def _alterations(name: str, audit: Record, has_ids: bool) -> Iterator[str]:
    """What was done to one column of a table that is given back, and what should not be concluded from it."""
    fidelity = audit["fidelity"]
    column = fidelity["columns"].get(name)
    if not column or not column["altered"]:
        yield "Not altered."
    else:
        if column["altered_filled"] is None:
            yield f"{column['altered']:.1%} of its cells, blank ones included, were altered."
        else:
            yield f"{column['altered_filled']:.1%} of its values were replaced or blanked."
        if column["blanks_filled"]:
            yield f"{column['blanks_filled']:.1%} of its blanks and missing answers were filled."
        if (shift := charts.largest_shift(column)) >= 0.0005:
            yield f"Its shares differ from the original's by up to {100 * shift:.1f} points."
        if has_ids and column.get("joined") is not None:
            kept = share(min(max(column["joined"], 0), 1))
            yield f"Its effect on a column that you join by id keeps about {kept} of its size."
    moved = [
        f"{other} (from {pair['before']:.2f} to {pair['after']:.2f})"
        for pair in charts.moved_pairs(fidelity)
        for other in pair["columns"]
        if name in pair["columns"] and other != name
    ]
    if moved:
        yield f"Its association, as Cramér’s V, changed with {names.joined(moved)}."
    design = (fidelity["analyses"] or {}).get("design")
    if design and (ratio := usefulness.design_ratios(design).get(name)) is not None:
        yield f"Its design-based standard error is {ratio:.2f} times the original's."


def _is_score(name: str, audit: Record) -> bool:
    return any(name.startswith(f"{target}_score") for target in audit["utility"])


def _computed(name: str, contents: Distribution, audit: Record) -> Iterator[str]:
    """What one column of a release of scores or features is."""
    if name in audit["roles"].get("keep", []):
        yield "Not altered."
        return
    yield "A score, and no original cell." if _is_score(name, audit) else "A feature, computed from the original row."
    if end := contents.high_end:
        if end.group is not None:
            yield f"The higher it is, the more often {end.target} is '{end.group}'."
        else:
            yield f"The higher it is, the {'higher' if end.is_rising else 'lower'} {end.target} tends to be."


def codebook_page(audit: Record, file: File | None = None) -> str:
    """Without a `file`, it describes the release of the rows that the run was fitted on."""
    contents = {name: Distribution.model_validate(column) for name, column in audit["contents"].items()}
    ids = file.ids if file else dict.fromkeys(audit["roles"].get("id", []), "")
    if audit["fidelity"]:
        remarks = {name: list(_alterations(name, audit, bool(ids))) for name in contents}
    else:
        remarks = {name: list(_computed(name, column, audit)) for name, column in contents.items()}
    is_earlier = overview.is_earlier(audit)
    return render(
        "codebook.html",
        **audit | {"contents": contents},
        audit=audit,
        file=file,
        ids=ids,
        remarks=remarks,
        analyses=(audit["fidelity"] and audit["fidelity"]["analyses"]) or {},
        regressions=regressions(audit),
        long_names=names.long_names(audit),
        is_earlier=is_earlier,
        is_covered=audit["verdict"] == "PASS" and not is_earlier and not (file and file.is_forced),
        has_scores=any(_is_score(name, audit) for name in contents),
    )


class Codebook:
    """Of a file that is written in batches."""

    def __init__(self) -> None:
        self.sample, self.rows, self.step = pl.DataFrame(), 0, 1

    def watch(self, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Passes the batches on, and keeps every `step`-th row."""
        for batch in batches:
            thinned = batch.gather_every(self.step, -self.rows % self.step)
            self.sample = pl.concat([self.sample, thinned], how="diagonal_relaxed")
            self.rows += batch.height
            while self.sample.height * self.sample.width > MOST_CELLS:
                self.sample, self.step = self.sample.gather_every(2), 2 * self.step
            yield batch

    def write(
        self,
        out: Path,
        audit: Record,
        dictionary: Dictionary,
        reader: Reader,
        *,
        forced: bool = False,
        findings: Findings | None = None,
    ) -> Path:
        """Beside `out`. With `forced`, the file holds rows that the verdict does not cover."""
        fitted = {name: Distribution.model_validate(column) for name, column in audit["contents"].items()}
        kinds = {name: column.read_as for name, column in fitted.items()}
        released = pl.DataFrame([column for column in self.sample if column.name in kinds])
        contents = {
            name: column.model_copy(update={"high_end": fitted[name].high_end})
            for name, column in describe(released, kinds, reader, dictionary, exact=True).items()
        }
        declared = {name: dictionary.columns[name] for name in self.sample.columns if name in dictionary.columns}
        ids = [name for name in self.sample.columns if name not in kinds]
        file = File(
            name=out.name,
            title=dictionary.title,
            rows=self.rows,
            described_rows=released.height,
            is_forced=forced,
            ids={name: declared[name].wording if name in declared else "" for name in ids},
            respelled={
                name: respelled_codes(out, released[name], declared[name]) for name in contents.keys() & declared
            },
            findings=findings.model_dump() if findings else None,
        )
        path = out.with_name(f"{out.stem}.codebook.html")
        write_whole(path, codebook_page(audit | {"contents": contents}, file).encode())
        return path
