"""The release as it is saved and applied: a description, the arrays, and the key."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from pydantic import BaseModel, model_validator

from veilset.data.dataset import Batch
from veilset.data.ids import ID_FORMAT, spelled_id
from veilset.data.labels.splits import first_equal_row
from veilset.data.names import listed
from veilset.data.types.kinds import Kind
from veilset.data.types.text import category_keys
from veilset.errors import InputError
from veilset.methods.columns.release import format2
from veilset.methods.columns.release.cells import as_floats, unaltered, with_values
from veilset.methods.columns.release.channel import Channel
from veilset.methods.columns.release.choices import Choices
from veilset.methods.columns.release.clock import Clock
from veilset.methods.columns.release.mechanism import Identities, Mechanism
from veilset.methods.columns.release.relations import PERSON
from veilset.methods.columns.release.spec import Spec
from veilset.methods.columns.release.stand_ins import StandIns, StandInSpec
from veilset.methods.columns.release.states import Arrays, Variable, column_of
from veilset.store import run_folder
from veilset.store.arrays import from_npz, to_npz
from veilset.store.description import Description, passed_through
from veilset.store.frozen import Frozen
from veilset.store.keyed import KEY_FILE, Key, identities, row_identities

SPEC_FILE, WEIGHTS_FILE = "columns.json", "channels.npz"


class Schema(Frozen):
    """The released columns, and those that say whose row it is."""

    order: tuple[str, ...]  # of the ids and the released columns, as in the fitted table
    inputs: dict[str, Kind]
    whole: tuple[str, ...] = ()  # the inputs that held only whole numbers
    ids: tuple[str, ...] = ()
    person: tuple[str, ...] = ()  # the columns that name a row's person, where people have several rows
    ids_repeat: bool = False
    clock: Clock = Clock()


class _Version(BaseModel):
    format: int = 2


class _Saved(Frozen):
    format: int = 4
    table: Schema
    mechanism: Spec
    stand_ins: StandInSpec | None = None  # format 3 had none
    weights_sha256: str
    key_fingerprint: str

    @model_validator(mode="after")
    def _check(self) -> Self:
        spec = self.mechanism
        used = {name for layout in spec.layouts for name in layout.columns}
        used |= {name for relation in spec.relations for name in (relation.column, *relation.parents)}
        used |= {name for order in spec.orders for name in (order.first, order.second)}
        if not used <= set(spec.variables) or not set(map(column_of, spec.variables)) <= set(self.table.inputs):
            raise ValueError("a column is used that is not among the released inputs")
        return self


class _SavedInFormat2(format2.Spec):
    passing: Schema
    weights_sha256: str
    key_fingerprint: str


def _prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(f"{prefix}."): arrays[name] for name in arrays if name.startswith(f"{prefix}.")}


def _under_draws(who: Identities, draws: np.ndarray) -> Identities:
    """Each alternative draw has identities of its own. No id begins with this byte, which UTF-8 never holds."""
    marks = [b"\xffdraw" + bytes([draw]) if draw else b"" for draw in draws.tolist()]
    return Identities(
        *([mark + name for mark, name in zip(marks, names, strict=False)] for names in (who.rows, who.people))
    )


def tickets_of(people: np.ndarray) -> np.ndarray:
    """A uniform number from each keyed hash. Whoever's lies under the share of stand-ins gets one."""
    return (people.view(np.uint64) >> 11) / 2.0**53


@dataclass(frozen=True)
class Columns:
    """The same columns back, with some cells altered. The key must stay with the owner of the data."""

    file_names: ClassVar[tuple[str, ...]] = (SPEC_FILE, WEIGHTS_FILE, KEY_FILE)
    image_size: ClassVar[None] = None
    schema: Schema
    mechanism: Mechanism
    key: Key
    stand_ins: StandIns | None = None
    choices: Choices = field(default_factory=Choices)
    id_format: int = ID_FORMAT  # the run format by which ids are spelled for their draws
    other_draw: int = 0  # of the people without a choice. Only calibration, which tries each, sets it

    @classmethod
    def load(cls, stored: run_folder.Stored) -> Self:
        is_old = stored.parse(SPEC_FILE, _Version).format == 2
        saved: Any = stored.parse(SPEC_FILE, _SavedInFormat2 if is_old else _Saved)
        key = Key.from_file(stored.files[KEY_FILE])
        actual = {WEIGHTS_FILE: run_folder.digest(stored.files[WEIGHTS_FILE]), KEY_FILE: key.fingerprint}
        for name, expected in ((WEIGHTS_FILE, saved.weights_sha256), (KEY_FILE, saved.key_fingerprint)):
            if actual[name] != expected:
                raise InputError(f"{stored.folder / name} belongs to another release. {run_folder.RESTORE}")
        spec, arrays = saved if is_old else saved.mechanism, from_npz(stored, WEIGHTS_FILE)
        sizes = {name: variable.size for name, variable in spec.variables.items()}
        channels = [
            (format2.Channel if is_old else Channel)(layout, sizes, _under(str(i), arrays))
            for i, layout in enumerate(spec.layouts)
        ]
        if is_old:
            return cls(saved.passing, format2.Format2(spec, channels), key, id_format=2)
        stand_ins = saved.stand_ins and StandIns(saved.stand_ins, _under("stand_ins", arrays), spec)
        choices = Choices(**_under("choices", arrays))
        return cls(saved.table, Mechanism(spec, channels), key, stand_ins, choices, min(saved.format, ID_FORMAT))

    def files(self) -> dict[str, bytes]:
        arrays = _prefixed("choices", vars(self.choices.only(self.choices.draws > 0)))
        for i, channel in enumerate(self.mechanism.channels):
            arrays |= _prefixed(str(i), channel.weights)
        if self.stand_ins:
            arrays |= _prefixed("stand_ins", self.stand_ins.trees)
        weights = to_npz(arrays)
        saved = _Saved(
            table=self.schema,
            mechanism=self.mechanism.spec,
            stand_ins=self.stand_ins.spec if self.stand_ins else None,
            weights_sha256=run_folder.digest(weights),
            key_fingerprint=self.key.fingerprint,
        )
        text = saved.model_dump_json().encode()
        return {SPEC_FILE: text, WEIGHTS_FILE: weights, KEY_FILE: self.key.to_file()}

    @property
    def inputs(self) -> dict[str, Kind]:
        return self.schema.inputs

    @property
    def ids(self) -> tuple[str, ...]:
        return self.schema.ids

    @property
    def needs(self) -> list[str]:
        return list(dict.fromkeys([*self.schema.order, *self.schema.person]))

    @cached_property
    def columns(self) -> list[str]:
        return [name for name in self.schema.order if name not in self.ids]

    @property
    def together(self) -> tuple[str, ...]:
        """The columns that name a person, if all of a person's rows must come in one batch, as for a total or a key."""
        return self.schema.person if self.mechanism.spec.spans_rows else ()

    def _people(self, batch: Batch) -> pl.DataFrame:
        spelled = spelled_id if self.id_format >= ID_FORMAT else category_keys
        return pl.DataFrame([spelled(batch.frame[name]).alias(name) for name in self.schema.person])

    def _identities(self, batch: Batch) -> Identities:
        is_old = isinstance(self.mechanism, format2.Format2)
        identify = identities if is_old else partial(row_identities, id_format=self.id_format)
        counts = batch.positions if is_old else batch.repeats
        cells = batch.typed[list(self.mechanism.spec.variables if is_old else self.inputs)]
        rows = identify(pl.DataFrame([batch.frame[name] for name in self.ids]), cells, counts)
        if self.schema.ids_repeat:
            contents = identify(pl.DataFrame(), cells, np.zeros_like(counts))
            rows = [by_id + by_content for by_id, by_content in zip(rows, contents, strict=True)]
        return Identities(rows, identify(self._people(batch), cells, counts) if self.schema.person else [])

    def _values(self, batch: Batch, typed: pl.DataFrame) -> Arrays:
        variables = self.mechanism.spec.variables
        values = {name: as_floats(typed[name], variables[name]) for name in variables if name in typed}
        if self.together:
            people = self._people(batch)
            nameless = people.select(pl.any_horizontal(pl.all().is_null())).to_series().to_numpy()
            values[PERSON] = np.where(nameless, np.arange(people.height), first_equal_row(people))
        return values

    def strays(self, batch: Batch) -> dict[str, int]:
        """How many cells of each column hold a rare or unseen category, or a number far outside the fitted range."""
        values = self._values(batch, self.schema.clock.local(batch.frame, batch.typed)[1])
        is_stray = self.mechanism.confined(values)[1]
        names = [
            name for name in self.columns if name in is_stray and name not in (*self.mechanism.spec.kept, *batch.as_is)
        ]
        return {name: count for name in names if (count := int(is_stray[name].sum()))}

    def _hashed(self, who: Identities) -> np.ndarray:
        return self.key.apart("people").digests(who.people or who.rows)

    def people(self, batch: Batch) -> np.ndarray:
        """A keyed hash of each row's person."""
        return self._hashed(self._identities(batch))

    def tickets(self, batch: Batch) -> np.ndarray:
        return tickets_of(self.people(batch))

    def _altered(self, batch: Batch, values: Arrays, tickets: np.ndarray | None) -> tuple[Arrays, Arrays]:
        """The new values, and where they replace the cells. A stand-in is altered like any other row."""
        who = self._identities(batch)
        if not (self.stand_in_share or len(self.choices.people) or self.other_draw):
            return self.mechanism.alter(values, self.key, who, batch.as_is)
        people = self._hashed(who)
        who = _under_draws(who, self.choices.of(people, self.other_draw))
        replaced = np.flatnonzero((tickets_of(people) if tickets is None else tickets) < self.stand_in_share)
        made_up: Arrays = {}
        if self.stand_ins and len(replaced):
            theirs = {name: cells[replaced] for name, cells in values.items()}
            made_up = self.stand_ins.made_up(theirs, self.key, who.take(replaced), batch.as_is)
        for name, cells in made_up.items():
            values[name] = values[name].copy()
            values[name][replaced] = cells
        new, rewritten = self.mechanism.alter(values, self.key, who, batch.as_is)
        for name in made_up:
            rewritten[name][replaced] = True
        return new, rewritten

    def transform(self, batch: Batch, tickets: np.ndarray | None = None) -> pl.DataFrame:
        """`tickets` say who gets a stand-in, where the release that this one extends has settled that."""
        mechanism, variables = self.mechanism, self.mechanism.spec.variables
        frame, typed = self.schema.clock.local(batch.frame, batch.typed)
        cells = {name: frame[name] for name in dict.fromkeys([*self.schema.order, *variables]) if name in frame}
        for name in self.columns:
            variable = variables.get(name) or Variable(kind=self.inputs[name])
            if variable.kind == "number" or name in mechanism.guarded:
                cells[name] = unaltered(cells[name], typed[name], variable, whole=name in self.schema.whole)
        if frame.height:
            new, rewritten = self._altered(batch, self._values(batch, typed), tickets)
            cells |= {name: with_values(cells[name], variables[name], new[name], rewritten[name]) for name in new}
        self.schema.clock.restore(cells, batch.frame)
        return pl.DataFrame(cells)

    def redrawn(self, seed: int) -> Self:
        return replace(self, key=Key.throw_away(seed), choices=Choices())

    @property
    def stand_in_share(self) -> float:
        return self.stand_ins.spec.share if self.stand_ins else 0

    @property
    def shared(self) -> tuple[str, ...]:
        """The columns whose cells a stand-in takes from its person."""
        return self.stand_ins.spec.shared if self.stand_ins else tuple(self.columns)

    @property
    def alters(self) -> bool:
        """Whether it draws any cells anew. Otherwise only its stand-ins hide anything."""
        return bool(self.mechanism.drawn)

    def with_stand_ins(self, share: float) -> Self:
        if not self.stand_ins:
            return self
        return replace(
            self, stand_ins=replace(self.stand_ins, spec=self.stand_ins.spec.model_copy(update={"share": share}))
        )

    def with_choices(self, choices: Choices, other_draw: int = 0) -> Self:
        return replace(self, choices=choices, other_draw=other_draw)

    def describe(self) -> Description:
        spec, changing, notes = self.mechanism.spec, self.mechanism.changing, []
        untouched = [name for name in self.columns if name not in changing]
        if self.stand_in_share:
            notes.append(f"{100 * self.stand_in_share:.2g}% of the people get a made-up row in place of their own.")
            if only_made_up := [name for name in untouched if name not in self.shared]:
                notes.append(f"Altered only in the made-up rows: {listed(only_made_up, 30)}.")
            untouched = [name for name in untouched if name in self.shared]
        if untouched:
            notes.append(f"Never altered: {listed(untouched, 30)}.")
        if redrawn := dict.fromkeys(column_of(name) for name, variable in spec.variables.items() if variable.redrawn):
            notes.append(f"Exact values leak in {listed(redrawn, 30)}, so near values are drawn in their place.")
        notes += [
            f"'{column_of(relation.column)}' follows from {listed(relation.parents, 30)}, also in altered rows."
            for relation in spec.relations
            if relation.column in changing and relation.column in self.inputs
        ]
        notes += [
            f"Altered together, as one block: {listed(block.members, 6)}."
            for block in getattr(spec, "blocks", ())  # format 2 had none
            if block.members[0] in changing
        ]
        if constant := [name for name in spec.per_person if name in changing and name in self.inputs]:
            notes.append(f"Altered alike in all rows of a person: {listed(constant, 30)}.")
        notes += passed_through((), self.ids)
        notes.append(f"Keep the run folder to yourself: with its {KEY_FILE}, much of the altering can be undone.")
        return Description(formulas=[], tables=[], notes=notes)
