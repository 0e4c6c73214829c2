"""Which columns a release gives back, and which say whose row it is."""

import polars as pl

from veilset.data.dataset import Dataset
from veilset.data.types.kinds import WHOLE
from veilset.methods.columns.release.clock import Clock
from veilset.methods.columns.release.columns import Schema


def released_columns(data: Dataset) -> list[str]:
    """The inputs, and what passes through. A constant column is no input, but it belongs to the table."""
    roles = data.roles
    fitting, free = data.typed[data.split.fit], [name for name in data.kinds if name not in roles.named]
    constant = [name for name in free if fitting[name].n_unique() == 1]
    design = [name for name in (*roles.stratum, *roles.cluster) if name in free]
    names = {*data.inputs, *constant, *design, *roles.keep, *roles.weight} - set(roles.ignore)
    return [name for name in data.frame.columns if name in names]


def _person_columns(data: Dataset) -> tuple[str, ...]:
    """Those that name a row's person, if anybody has several rows: the groups, or else the id that parts them least."""
    person = pl.Series(data.split.person)
    if person.n_unique() == len(person):
        return ()
    pairs = {name: pl.DataFrame({"person": person, "id": data.frame[name]}) for name in data.roles.id}
    return data.roles.group or tuple(sorted(pairs, key=lambda name: pairs[name].n_unique())[:1])


def schema_of(data: Dataset, clock: Clock) -> Schema:
    ids, released = data.roles.id, released_columns(data)
    whole = [name for name in released if data.kinds[name] == "number" and data.spellings.get(name) == WHOLE]
    return Schema(
        order=tuple(name for name in data.frame.columns if name in released or name in ids),
        inputs={name: data.kinds[name] for name in released},
        whole=tuple(name for name in whole if (data.typed[name].abs() < 2.0**63).all()),
        ids=ids,
        person=_person_columns(data),
        clock=clock,
        ids_repeat=bool(ids) and bool(data.frame[list(ids)].drop_nulls().is_duplicated().any()),
    )
