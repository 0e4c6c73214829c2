"""Random recipes, and awkward rows to apply them to."""

from datetime import date

import numpy as np
import polars as pl
from hypothesis import strategies as st

from veilset.release.formula import Bins, Call, Column, Lookup, Missing, Scale, Sum
from veilset.release.operators import OPERATORS
from veilset.release.recipe import Recipe

NUMBERS = ["x", 'the "y"; --']
TEXT, FLAG, DAY = "it's `kind` ${a}", "flag", "day"
KEYS = ["a", "o'hara", 'say "hi"', "back\\slash", "münchen", "none", "7", "${env:home}", "50%_"]
EDGES = [-2.5, -1.0, 0.0, 0.1, 1.0, 3.0, 19000.0, 1e20]
INPUTS = {**dict.fromkeys(NUMBERS, "number"), TEXT: "category", FLAG: "boolean", DAY: "date"}

constants = st.sampled_from([*EDGES, 0.37, -1e-7, 1e30])


@st.composite
def bins(draw, operands):
    edges = sorted(draw(st.sets(st.sampled_from(EDGES), min_size=1, max_size=4)))
    values = draw(
        st.just(range(len(edges) + 1)) | st.lists(constants, min_size=len(edges) + 1, max_size=len(edges) + 1)
    )
    return Bins(arg=draw(operands), edges=tuple(edges), values=tuple(values))


def lookups(column, keys):
    tables = st.dictionaries(st.sampled_from(keys), constants).map(lambda table: tuple(table.items()))
    return st.builds(Lookup, column=st.just(column), table=tables, other=constants, missing=constants)


def calls(operands):
    return st.sampled_from(sorted(OPERATORS)).flatmap(
        lambda name: st.builds(Call, name=st.just(name), args=st.tuples(*[operands] * OPERATORS[name].arity))
    )


numeric = st.sampled_from([*NUMBERS, DAY])
leaves = (
    st.builds(Column, column=numeric, fill=constants)
    | st.builds(Missing, column=numeric)
    | lookups(TEXT, KEYS)
    | lookups(FLAG, ["true", "false"])
)
formulas = st.recursive(
    leaves,
    lambda operands: (
        calls(operands)
        | bins(operands)
        | st.builds(Scale, arg=operands, shift=constants, factor=constants)
        | st.builds(Sum, terms=st.lists(st.tuples(constants, operands), min_size=1, max_size=3).map(tuple))
    ),
    max_leaves=5,
)
recipes = st.lists(formulas, min_size=1, max_size=4).map(
    lambda some: Recipe(inputs=INPUTS, outputs={f"out \"{i}'": one for i, one in enumerate(some)}, ids=("id",))
)


def every_operator():
    operands = tuple(Column(column=name, fill=0.1) for name in NUMBERS)
    outputs = {name: Call(name=name, args=operands[: operator.arity]) for name, operator in OPERATORS.items()}
    outputs["map"] = Lookup(column=TEXT, table=tuple(zip(KEYS, range(len(KEYS)), strict=True)), other=-1, missing=-2)
    outputs["flagged"] = Lookup(column=FLAG, table=(("true", 1), ("false", 2)), other=3, missing=4)
    outputs["days"] = Column(column=DAY, fill=5)
    return Recipe(inputs=INPUTS, outputs=outputs, ids=("id",))


def awkward_rows(count=120):
    rng = np.random.default_rng(0)

    def drawn(values):
        return [values[i % len(values)] for i in rng.permutation(count)]

    numbers = [*EDGES, None, float("nan"), float("inf"), -1e300, 1e-300, 1e-40, -7.25, 123456.789]
    texts = [*KEYS, None, "", "?", "NA", " A ", "MÜNCHEN", "never seen", "7.0", "None"]
    return pl.DataFrame(
        {
            "id": range(count),
            **{name: drawn(numbers) for name in NUMBERS},
            TEXT: drawn(texts),
            FLAG: drawn([True, False, None]),
            DAY: drawn([date(2022, 1, 8), date(1969, 12, 31), date(2030, 6, 1), None]),
        }
    )


def assert_same(rows, expected):
    """`rows` are tuples that begin with the id. Engines may differ in the last bits of a sine or a logarithm."""
    np.testing.assert_allclose(np.array(sorted(rows), float), expected.to_numpy().astype(float), rtol=1e-9, atol=1e-12)
