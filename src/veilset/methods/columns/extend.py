"""Adding columns to a table that was already sent.

The sent run releases its columns as it always did. The new ones are released by a second mechanism, which sees those
released cells as kept columns, and never the true ones. It learns to tie the new columns to them as they were tied to
the true ones, so that findings hold across both parts. The audit attacks both together. Whoever was sent as a stand-in
gets a stand-in for the new columns too, and more people may.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Self, TypeAlias, cast

import numpy as np
import polars as pl

from veilset.data.dataset import Batch, Dataset
from veilset.data.labels.roles import as_names
from veilset.data.types.kinds import Kind
from veilset.errors import InputError
from veilset.methods.columns.release.choices import Choices
from veilset.methods.columns.release.columns import Columns
from veilset.progress import Progress
from veilset.store import run_folder
from veilset.store.contract import Contract
from veilset.store.description import Description
from veilset.store.frozen import Frozen
from veilset.store.run_folder import Stored

if TYPE_CHECKING:
    from veilset.search.protocol import Candidate, Config, Evaluate, Learner, Path

SPEC = "extended.json"
SENT, ADDED = "sent.", "added."  # before the names of each part's files


class _Spec(Frozen):
    reading: Contract  # how the sent cells are read
    sha256: dict[str, str]


def _load(stored: Stored) -> "TableRelease":
    return (Extended if SPEC in stored.files else Columns).load(stored)


def _after(sent: "TableRelease", reading: Contract, batch: Batch) -> tuple[Batch, pl.DataFrame]:
    """The batch with the sent cells in place of the true ones; and those cells."""
    cells = sent.transform(replace(batch, typed=batch.typed[list(sent.inputs)]))[list(sent.columns)]
    typed = reading.reader().read(cells, sent.inputs)
    return replace(batch, frame=batch.frame.with_columns(cells), typed=batch.typed.with_columns(typed)), cells


@dataclass(frozen=True)
class Extended:
    file_names: ClassVar[tuple[str, ...]] = (SPEC,)
    image_size: ClassVar[None] = None

    sent: "TableRelease"
    added: Columns
    reading: Contract
    sent_files: dict[str, bytes]  # as they were saved, in whichever format

    @classmethod
    def load(cls, stored: Stored) -> Self:
        spec = stored.parse(SPEC, _Spec)
        for name, expected in spec.sha256.items():
            if run_folder.digest(stored.files.get(name, b"")) != expected:
                raise InputError(f"{stored.folder / name} belongs to another release. {run_folder.RESTORE}")
        sent, added = (
            {name.removeprefix(part): stored.files[name] for name in spec.sha256 if name.startswith(part)}
            for part in (SENT, ADDED)
        )
        return cls(_load(replace(stored, files=sent)), Columns.load(replace(stored, files=added)), spec.reading, sent)

    def files(self) -> dict[str, bytes]:
        parts = {SENT: self.sent_files, ADDED: self.added.files()}
        files = {part + name: content for part in parts for name, content in parts[part].items()}
        spec = _Spec(reading=self.reading, sha256={name: run_folder.digest(content) for name, content in files.items()})
        return {SPEC: spec.model_dump_json().encode(), **files}

    @property
    def inputs(self) -> dict[str, Kind]:
        return {**self.added.inputs, **self.sent.inputs}

    @property
    def ids(self) -> tuple[str, ...]:
        return self.added.ids

    @property
    def needs(self) -> tuple[str, ...]:
        return as_names([*self.added.needs, *self.sent.needs])

    @property
    def columns(self) -> list[str]:
        return list(self.added.columns)

    @property
    def together(self) -> tuple[str, ...]:
        return self.sent.together or self.added.together

    def strays(self, batch: Batch) -> dict[str, int]:
        return {**self.added.strays(batch), **self.sent.strays(batch)}

    def transform(self, batch: Batch) -> pl.DataFrame:
        after, cells = _after(self.sent, self.reading, batch)
        return self.added.transform(after, self.tickets(batch)).with_columns(cells)

    def redrawn(self, seed: int) -> Self:
        return replace(self, sent=self.sent.redrawn(2 * seed), added=self.added.redrawn(2 * seed + 1))

    def people(self, batch: Batch) -> np.ndarray:
        return self.added.people(_after(self.sent, self.reading, batch)[0])

    def tickets(self, batch: Batch) -> np.ndarray:
        """Those of the first release, so that the same people get stand-ins."""
        return self.sent.tickets(replace(batch, typed=batch.typed[list(self.sent.inputs)]))

    @property
    def stand_in_share(self) -> float:
        return self.added.stand_in_share

    @property
    def shared(self) -> tuple[str, ...]:
        return self.added.shared

    @property
    def alters(self) -> bool:
        return self.added.alters

    @property
    def choices(self) -> Choices:
        return self.added.choices

    def with_stand_ins(self, share: float) -> Self:
        return replace(self, added=self.added.with_stand_ins(share))

    def with_choices(self, choices: Choices, other_draw: int = 0) -> Self:
        return replace(self, added=self.added.with_choices(choices, other_draw))

    def describe(self) -> Description:
        sent = [f"As sent before: {note}" for note in self.sent.describe().notes]
        added = [f"With the added columns: {note}" for note in self.added.describe().notes]
        return Description(formulas=[], tables=[], notes=[*sent, *added])


TableRelease: TypeAlias = Columns | Extended


def learner(stored: Stored, contract: Contract, learn: "Learner") -> "Learner":
    """`stored` holds the files of the sent release."""
    sent = _load(stored)
    reading = Contract(spellings=contract.spellings, numbers=contract.numbers, missing=contract.missing, profiles=())

    def learn_added(data: Dataset, config: "Config", evaluate: "Evaluate", progress: Progress) -> "Path":
        after, _ = _after(sent, reading, data)
        roles = replace(data.roles, keep=as_names([*data.roles.keep, *sent.columns]))
        seen = replace(
            data, frame=after.frame, typed=after.typed, roles=roles, true_cells=data.typed[list(sent.inputs)]
        )
        path = learn(seen, config, evaluate, progress)

        def extended(added: "Candidate") -> Extended:
            release = cast(Columns, added.release()).with_stand_ins(sent.stand_in_share)
            return Extended(sent, release, reading, dict(stored.files))

        candidates = [replace(candidate, release=partial(extended, candidate)) for candidate in path.candidates]
        return replace(path, candidates=candidates)

    return learn_added
