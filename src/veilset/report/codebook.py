"""The page that travels with a released table. It holds no formula, no key, and no figure about proxies."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from veilset.audit.contents import Distribution, describe
from veilset.audit.fidelity import Findings
from veilset.data.formats.arrow_files import PARQUET
from veilset.data.formats.dictionary import Dictionary
from veilset.data.types.kinds import Reader
from veilset.files import write_whole
from veilset.report import charts, figures, names, overview
from veilset.report.names import Record
from veilset.report.page import render

MOST_CELLS = 2_000_000  # of a file that are described. A larger one is thinned evenly


def _alterations(name: str, fidelity: Record) -> Iterator[str]:
    """What was done to one column, and what should not be concluded from it."""
    if not (one := fidelity["columns"].get(name)) or not one["altered"]:
        yield "Not altered."
    else:
        if one["altered_filled"] is None:
            yield f"{one['altered']:.1%} of its cells, blank ones included, were altered."
        else:
            yield f"{one['altered_filled']:.1%} of its values were replaced or blanked."
        if one["blanks_filled"]:
            yield f"{one['blanks_filled']:.1%} of its blanks and missing answers were filled."
        yield f"Its shares differ from the original's by up to {100 * charts.largest_shift(one):.1f} points."
    moved = [
        f"{pair['columns'][pair['columns'][0] == name]} (from {pair['before']:.2f} to {pair['after']:.2f})"
        for pair in fidelity["pairs"]
        if name in pair["columns"] and round(pair["before"], 2) != round(pair["after"], 2)
    ]
    if moved:
        yield f"Its association, as Cramér’s V, changed with {names.joined(moved)}."


def codebook_page(audit: Record, file: Record | None = None, ids: Record | None = None) -> str:
    """Without a `file`, it describes the release of the rows that the run was fitted on. `ids` have their wordings."""
    changes = audit["fidelity"]
    return render(
        "codebook.html",
        **audit | {"contents": {name: Distribution.model_validate(one) for name, one in audit["contents"].items()}},
        file=file,
        ids=dict.fromkeys(audit["roles"].get("id", []), "") if ids is None else ids,
        long_names=names.long_names(audit),
        is_earlier=overview.is_earlier(audit),
        is_shuffled=overview.is_set(audit, "shuffle"),
        has_pseudonyms=overview.is_set(audit, "pseudonyms"),
        predictions=list(overview.predictions(audit)),
        alterations={name: list(_alterations(name, changes)) for name in audit["contents"]} if changes else {},
        regressions=figures.regressions(audit),
        overview=overview,
    )


class Codebook:
    """Of a file that is written in batches."""

    def __init__(self) -> None:
        self.sample, self.rows, self.step = pl.DataFrame(), 0, 1

    def watch(self, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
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
        kinds: dict[str, Any] = {name: one["kind"].removeprefix("whole ") for name, one in audit["contents"].items()}
        released = pl.DataFrame([column for column in self.sample if column.name in kinds])
        contents = describe(released, kinds, reader, dictionary, exact=True)
        declared = {name: dictionary.columns[name] for name in self.sample.columns if name in dictionary.columns}
        file = {"name": out.name, "title": dictionary.title, "rows": self.rows, "seen": released.height}
        has_tags = out.suffix.lower() not in (*PARQUET, ".sav", ".zsav")
        numbers = {} if has_tags else {name: one.tags for name, one in declared.items()}
        ids = {
            name: declared[name].wording if name in declared else ""
            for name in self.sample.columns
            if name not in kinds
        }
        page = codebook_page(
            audit | {"contents": contents},
            file | {"findings": findings and findings.model_dump(), "forced": forced, "tags": numbers},
            ids,
        )
        write_whole(path := out.with_name(f"{out.stem}.codebook.html"), page.encode())
        return path
