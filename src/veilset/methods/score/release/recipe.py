"""The release of a table: named formulas, and the columns that pass through."""

import hashlib
from typing import ClassVar, Self

import polars as pl
from pydantic import model_validator

from veilset import limits
from veilset.data.dataset import Batch
from veilset.data.formats.tables import Data, as_frame
from veilset.data.names import selected
from veilset.data.types.kinds import Kind, Reader
from veilset.methods.score.release.evaluate import Evaluator
from veilset.methods.score.release.formula import Bins, Formula, Leaf, Lookup, depth, walk
from veilset.methods.score.release.notation import written
from veilset.store import run_folder
from veilset.store.description import Description, passed_through
from veilset.store.frozen import Frozen


class Recipe(Frozen):
    """The release of a table as scores or features: named formulas over its columns.

    Get one as `run.recipe`. It is frozen, and holds no rows.

    Example:
        import veilset

        recipe = veilset.load("run").recipe
        print(recipe.needs, "give", recipe.columns)
        assert veilset.Recipe.model_validate_json(recipe.to_json()) == recipe
    """

    file_names: ClassVar[tuple[str, ...]] = (run_folder.RECIPE,)
    image_size: ClassVar[None] = None
    together: ClassVar[tuple[str, ...]] = ()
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

    @classmethod
    def load(cls, stored: run_folder.Stored) -> Self:
        return stored.parse(run_folder.RECIPE, cls)

    def files(self) -> dict[str, bytes]:
        return {run_folder.RECIPE: self.to_json().encode()}

    def strays(self, batch: Batch) -> dict[str, int]:
        nodes = (node for formula in self.outputs.values() for node in walk(formula))
        known = {node.column: [key for key, _ in node.table] for node in nodes if isinstance(node, Lookup)}
        return {name: int((~batch.typed[name].is_in(keys)).sum()) for name, keys in known.items()}

    def redrawn(self, seed: int) -> Self:
        return self

    def describe(self) -> Description:
        notes = passed_through(self.keep, self.ids)
        if self.needs_sensitive:
            notes.append(f"Applying this recipe needs the sensitive column {', '.join(self.needs_sensitive)}.")
        return written(self.outputs, self.inputs, notes)

    @property
    def columns(self) -> list[str]:
        """The released columns, which the audit attacks."""
        return [*self.outputs, *self.keep]

    @property
    def needs(self) -> list[str]:
        """The columns that new data must have."""
        return list(dict.fromkeys([*self.ids, *self.inputs]))

    def to_json(self) -> str:
        """The content of recipe.json."""
        return self.model_dump_json()

    @property
    def hash(self) -> str:
        """The SHA-256 of that content, by which an audit names its release."""
        return hashlib.sha256(self.to_json().encode()).hexdigest()

    def apply(self, data: Data) -> pl.DataFrame:
        """The formulas alone, with no regard to the verdict. `veilset.apply` is the guarded way."""
        frame = selected(as_frame(data), self.needs)
        return self.release(frame, Reader().read(frame, self.inputs))

    def transform(self, batch: Batch) -> pl.DataFrame:
        return self.release(batch.frame, batch.typed)

    def release(self, frame: pl.DataFrame, typed: pl.DataFrame) -> pl.DataFrame:
        # `frame` holds the rows as they were given, and `typed` the same rows as a Reader read them.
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
