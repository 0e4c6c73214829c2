"""The steps in which columns are drawn, each with its partners and its rules."""

from collections.abc import Sequence

from veilset.methods.columns.learn.structure import Structure
from veilset.methods.columns.learn.support import find_rules
from veilset.methods.columns.learn.ties import partners_among
from veilset.methods.columns.release.layout import Step


def step_for(structure: Structure, name: str, earlier: Sequence[str]) -> Step:
    derived = {relation.column for relation in (*structure.spec.relations, *structure.spec.parts)}
    orders = [order for order in structure.spec.orders if not derived & {order.first, order.second}]
    partners = partners_among(structure.ties.get(name, ()), earlier)
    rules = find_rules(name, partners, structure.states, structure.variables, orders)
    return Step(column=name, partners=tuple(partners), rules=rules)
