"""What a `columns` release stores about its table: the variables, and the rules among them."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from veilset.methods.columns.release.blocks import Block
from veilset.methods.columns.release.layout import Layout
from veilset.methods.columns.release.panels import Monotone, Unique
from veilset.methods.columns.release.relations import Arithmetic, Line, Order, Parts, Recode, with_mismatches
from veilset.methods.columns.release.states import Arrays, Variable
from veilset.methods.columns.release.summaries import Summary
from veilset.store.frozen import Frozen

Relation: TypeAlias = Recode | Summary | Arithmetic | Line


class Spec(Frozen):
    """A variable is what a channel alters: a column, a part of one, its mismatch, or the unit of a block."""

    format: Literal[3, 4] = 3  # a run of format 3 does not state it
    variables: dict[str, Variable]
    relations: tuple[Annotated[Relation, Field(discriminator="form")], ...] = ()  # each after its parents'
    orders: tuple[Order, ...] = ()
    parts: tuple[Parts, ...] = ()
    blocks: tuple[Block, ...] = ()
    uniques: tuple[Unique, ...] = ()
    monotones: tuple[Monotone, ...] = ()
    layouts: tuple[Layout, ...] = ()
    kept: tuple[str, ...] = ()  # columns that leave exactly as they came
    waves: tuple[str, ...] = ()  # columns that number or count a person's rows, and are never drawn
    per_person: tuple[str, ...] = ()  # variables that do not vary within a person
    persistent: tuple[str, ...] = ()  # those in which a person's rows are alike, and which they draw alike

    @model_validator(mode="after")
    def _check(self) -> Self:
        over_rows: list[Unique | Monotone] = [*self.uniques, *self.monotones]
        used = {name for rule in over_rows for name in rule.columns}
        used |= {name for block in self.blocks for name in (block.unit, block.anchor, *block.members) if name}
        used |= {rule.spare for rule in self.relations if isinstance(rule, Arithmetic) and rule.has_spare}
        if not used <= set(self.variables):
            raise ValueError("a rule names a column that is not among the variables")
        return self

    @property
    def sizes(self) -> dict[str, int]:
        """How many states each variable has."""
        return {name: variable.size for name, variable in self.variables.items()}

    @property
    def followers(self) -> set[str]:
        """The columns that have no states of their own to alter: recodes, summaries, and the members of blocks."""
        looked_up = {relation.column for relation in self.relations if isinstance(relation, Recode | Summary)}
        return looked_up | {name for block in self.blocks for name in block.members}

    @property
    def spans_rows(self) -> bool:
        """Whether a rule can only be kept where all of a person's rows are altered together."""
        has_total = any(isinstance(relation, Arithmetic) and relation.spans_rows for relation in self.relations)
        scopes = [self.scope(order.columns) for order in self.orders if self.format > 3]
        return has_total or bool(self.uniques or self.monotones) or "both" in scopes

    def sources(self, columns: Iterable[str]) -> set[str]:
        """These columns, and all that they follow from."""
        names = set(columns)
        for relation in reversed(self.relations):
            if relation.column in names:
                names.update(relation.parents)
        return names

    def scope(self, columns: Iterable[str]) -> Literal["row", "person", "both"]:
        """Whose draws decide these columns: a row's, its person's, or both."""
        is_constant = {name in self.per_person for name in self.sources(columns)}
        return "both" if len(is_constant) == 2 else "person" if True in is_constant else "row"

    def confined(self, values: Arrays) -> tuple[Arrays, Arrays]:
        """From the columns: the variables as the channels read them, and the cells that must not leave as they came."""
        units = {block.unit: block.units(values) for block in self.blocks if block.unit not in values}
        variables, stray = with_mismatches(values | units, self.relations), {}
        for parts in self.parts:
            variables |= parts.split(variables[parts.column])
        for name, variable in self.variables.items():
            variables[name], stray[name] = variable.confined(variables[name])
        return variables, stray
