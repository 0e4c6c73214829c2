"""The release of a table: named formulas, and the columns that pass through."""

import hashlib
from typing import Self

import polars as pl
from pydantic import model_validator

from veilset import limits
from veilset.data.kinds import Kind, Reader
from veilset.data.names import find_columns
from veilset.data.tables import Data, as_frame
from veilset.release.evaluate import Evaluator
from veilset.release.formula import Bins, Formula, Frozen, Leaf, Lookup, depth, walk


class Recipe(Frozen):
    inputs: dict[str, Kind]  # every column that a formula reads or that is kept
    outputs: dict[str, Formula]
    keep: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    needs_sensitive: tuple[str, ...] = ()  # sensitive columns among the inputs, by the user's choice

    @model_validator(mode="after")
    def _check(self) -> Self:
        nodes = [node for formula in self.outputs.values() for node in walk(formula)]
        if (
            len(nodes) > limits.FORMULA_NODES
            or max(map(depth, self.outputs.values()), default=0) > limits.FORMULA_DEPTH
        ):
            raise ValueError(f"formulas may nest {limits.FORMULA_DEPTH} deep and have {limits.FORMULA_NODES:,} nodes")
        for node in nodes:
            kinds = ("category", "boolean") if isinstance(node, Lookup) else ("number", "date")
            if isinstance(node, Leaf) and self.inputs.get(node.column) not in kinds:
                raise ValueError("a formula reads a column that is no input, or is of another kind")
        names = [*self.ids, *self.columns]
        if not self.outputs or len(set(names)) != len(names) or not set(self.keep) <= set(self.inputs):
            raise ValueError("there must be outputs, each with its own name, and kept columns must be inputs")
        return self

    @property
    def columns(self) -> list[str]:
        """The released columns, which the audit attacks."""
        return [*self.outputs, *self.keep]

    @property
    def needs(self) -> list[str]:
        return list(dict.fromkeys([*self.ids, *self.inputs]))

    def to_json(self) -> str:
        return self.model_dump_json()

    @property
    def hash(self) -> str:
        return hashlib.sha256(self.to_json().encode()).hexdigest()

    def apply(self, data: Data) -> pl.DataFrame:
        """The formulas alone, with no regard to the verdict. `veilset.apply` is the guarded way."""
        frame = self.select(as_frame(data))
        return self.release(frame, Reader().read(frame, self.inputs))

    def select(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The columns that are needed, under the recipe's names."""
        return pl.DataFrame(
            [frame[found].alias(name) for name, found in find_columns(self.needs, frame.columns).items()]
        )

    def release(self, frame: pl.DataFrame, typed: pl.DataFrame) -> pl.DataFrame:
        """`frame` holds the rows as they were given, and `typed` the same rows as a Reader read them."""
        evaluate = Evaluator(typed)
        outputs = [
            pl.Series(name, evaluate(formula)).cast(pl.Int32 if is_levels(formula) else pl.Float64)
            for name, formula in self.outputs.items()
        ]
        kept = [
            typed[name] if self.inputs[name] == "number" and frame[name].dtype == pl.String else frame[name]
            for name in self.keep
        ]
        return pl.DataFrame([*(frame[name] for name in self.ids), *outputs, *kept])


def is_levels(formula: Formula) -> bool:
    return isinstance(formula, Bins) and formula.is_levels
