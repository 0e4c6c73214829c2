"""Releases with a table's real structure and a channel that was never trained, so that each takes under a second."""

from dataclasses import dataclass, replace

import numpy as np

from tests.support.prepared import prepared
from veilset.data.types.kinds import WHOLE
from veilset.methods.columns.learn.structure import find_structure
from veilset.methods.columns.release.columns import Columns, Schema
from veilset.methods.columns.release.layout import Layout
from veilset.methods.columns.release.mechanism import Mechanism
from veilset.methods.columns.release.relations import PERSON
from veilset.methods.columns.release.states import column_of
from veilset.store.keyed import Key

WAYS = ("cell by cell", "row by row", "made up")


@dataclass(frozen=True)
class Donors:
    """Gives a `share` of the cells the state of a random real row: the same row for all of them, or one for each."""

    layout: Layout
    real: dict
    drawable: dict
    share: float
    together: bool

    def run(self, states, released, uniforms):
        for name, draws in zip(self.layout.altered, uniforms, strict=True):
            place = (uniforms[0] if self.together else draws) / self.share
            donated = self.real[name][(place % 1 * len(self.real[name])).astype(int)]
            released[name] = np.where((place < 1) & self.drawable[name][donated], donated, states[name])


class FromBlanks(Mechanism):
    """It is handed nothing but the kept columns and the waves."""

    def alter(self, values, key, who, as_is=()):
        shown = (*self.spec.kept, *self.spec.waves, column_of(PERSON))
        blanks = {name: np.full(len(who.rows), np.nan) for name in values if column_of(name) not in shown}
        return super().alter(values | blanks, key, who, as_is)


def structure_of(data):
    named = {*data.roles.sensitive, *data.roles.id, *data.roles.group}
    groups = np.hstack([label.indicators() for label in data.sensitive]).astype(float)
    return find_structure(data, [name for name in data.typed.columns if name not in named], groups)


def untrained(data, structure, way):
    """Cell by cell, it breaks the gates that only a channel knows, and tries the mechanism's own rules hardest."""
    spec, names = structure.spec, [name for name in data.frame.columns if name in structure.variables]
    constant = [name for name in structure.alterable if name in spec.per_person]
    channels = []
    for altered in filter(None, (constant, [name for name in structure.alterable if name not in constant])):
        turns = [{"column": name, "partners": (), "rules": ()} for name in altered]
        layout, share = Layout(context=(), turns=turns, groups=(2,)), 1 if way == "made up" else 0.4
        channels.append(Donors(layout, structure.states, structure.drawable, share, together=way != "cell by cell"))
    spec = type(spec).model_validate_json(spec.model_dump_json())
    spec = spec.model_copy(update={"layouts": tuple(channel.layout for channel in channels)})
    schema = Schema(
        order=(*data.roles.id, *names),
        inputs={name: data.kinds[name] for name in names},
        whole=tuple(name for name in names if data.spellings.get(name) == WHOLE),
        ids=data.roles.id,
        person=data.roles.id if spec.persistent or spec.spans_rows else (),
        ids_repeat=bool(data.roles.id),
        clock=structure.clock,
    )
    mechanism = FromBlanks(spec, channels, makes_up=True) if way == "made up" else Mechanism(spec, channels)
    return Columns(schema, mechanism, Key.throw_away(0))


def releases(frame, roles, ways=WAYS):
    """The table's structure, and its rows as each way releases them."""
    data = prepared(frame, roles)
    shuffled = np.random.default_rng(0).permutation(frame.height)
    structure = structure_of(data.take(shuffled, replace(data.split, person=data.split.person[shuffled])))
    return structure, [untrained(data, structure, way).transform(data) for way in ways]
