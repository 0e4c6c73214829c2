"""Formulas as SQL expressions that give the values of `release.evaluate`.

A value that several comparisons read is named in an earlier step, so the SQL grows no faster than the recipe.
"""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import polars as pl
from sqlglot import exp

from veilset.data.names import unescaped
from veilset.data.types import dates, numbers
from veilset.data.types.kinds import NAMES, WHOLE, Reader
from veilset.data.types.missing import values_for
from veilset.data.types.text import FALSE, TRUE, category_keys
from veilset.methods.score.release import operators
from veilset.methods.score.release.formula import Bins, Call, Column, Formula, Lookup, Missing, Scale, walk
from veilset.methods.score.release.recipe import Recipe, is_levels
from veilset.methods.score.sql.categories import Categories
from veilset.methods.score.sql.dialects import Dialect
from veilset.methods.score.sql.syntax import Sql, call, double, fill, number


def _case(branches: Iterable[tuple[Sql, float]], default: float) -> Sql:
    return double(
        exp.Case(ifs=[exp.If(this=test, true=number(value)) for test, value in branches], default=number(default))
    )


def _divide(a: Sql, b: Sql) -> Sql:
    return call("COALESCE", exp.Div(this=exp.paren(a), expression=call("NULLIF", b, number(0))), number(0))


def _equals(value: Sql, code: float) -> Sql:
    if math.isinf(code):  # engines share no way to write it
        return value > number(sys.float_info.max) if code > 0 else value < number(-sys.float_info.max)
    return value.eq(number(code))


class Steps:
    """`steps` hold named values, each reading only earlier steps. `outputs` read them all.

    Users' names stay out of all this: each column that the recipe needs is expected under its name in `sources`.
    `reader` is the one that `apply` would use. It holds the values of --missing, and how the fitted file spelled them.
    """

    def __init__(self, recipe: Recipe, dialect: Dialect, reader: Reader | None = None) -> None:
        self.recipe, self.dialect, self.reader = recipe, dialect, reader or Reader()
        self.steps: list[dict[str, Sql]] = [{}]
        self._step_of: dict[str, int] = {}
        self._named: dict[Formula, Sql] = {}
        self._inputs: dict[str, Sql] = {}
        self._categories: dict[str, Categories] = {}
        self.sources = {name: f"input_{i}" for i, name in enumerate(recipe.needs)}
        outputs: dict[str, Sql] = {name: exp.column(self.sources[name]) for name in recipe.ids}
        for name, formula in recipe.outputs.items():
            outputs[name] = exp.cast(self._sql(formula), "INT") if is_levels(formula) else self._sql(formula)
        outputs |= {name: exp.column(self.sources[name]) for name in recipe.keep}
        self.outputs = {unescaped(name): value for name, value in outputs.items()}

    def _name(self, value: Sql) -> Sql:
        step = 1 + max(self._step_of.get(column.name, -1) for column in value.find_all(exp.Column))
        self.steps += [{} for _ in range(step + 1 - len(self.steps))]
        name = f"value_{len(self._step_of)}"
        self.steps[step][name], self._step_of[name] = value, step
        return exp.column(name)

    def _missing_in(self, column: str) -> pl.Series:
        return values_for(column, self.reader.options.missing)

    def _missing_codes(self, column: str) -> list[float]:
        """As a typed column holds them: 01/01/1900 is a date there, and 999,9 a number."""
        named, spelling = self._missing_in(column), self.reader.spellings.get(column, WHOLE)
        if self.recipe.inputs[column] == "date":
            spellings = [dates.DAYS[0], *([] if spelling in (NAMES, WHOLE) else [spelling])]
            codes = pl.concat([dates.parse(named, pattern) for pattern in spellings])
        else:
            spelled = numbers.parse(numbers.without_unit(named)[0], "," if spelling == "," else ".")
            codes = pl.concat([named.cast(pl.Float64, strict=False), spelled])
            codes = codes.append(codes.cast(pl.Float32).cast(pl.Float64))  # 99.9 in a column of single precision
        return codes.drop_nulls().drop_nans().unique(maintain_order=True).to_list()

    def _without_words(self, column: str) -> Sql:
        """A column of numbers that holds a word such as Refused is text in a warehouse, and would fail its cast."""
        source, named = exp.column(self.sources[column]), self._missing_in(column)
        words = category_keys(named.filter(named.cast(pl.Float64, strict=False).is_null())).drop_nulls().to_list()
        if not words:
            return source
        cells = Categories(source, [], words, self.dialect, self._name)
        return self._name(exp.case().when(exp.not_(cells.is_missing()), source))

    def _input(self, column: str) -> Sql:
        """A number or a date, as a `data.kinds.Reader` would read it."""
        if column not in self._inputs:
            source, dialect = exp.column(self.sources[column]), self.dialect
            if self.recipe.inputs[column] == "date":
                value: Sql = double(fill(dialect.microseconds, source, dialect)) / number(dates.MICROSECONDS_A_DAY)
            else:
                value = fill(dialect.without_nan, fill(dialect.number, self._without_words(column), dialect), dialect)
            value = self._name(value)
            if tests := [_equals(value, code) for code in self._missing_codes(column)]:
                value = self._name(exp.case().when(exp.not_(exp.or_(*tests)), value))
            self._inputs[column] = value
        return self._inputs[column].copy()

    def _synonyms(self, column: str, key: str) -> Sequence[str]:
        return {"true": TRUE, "false": FALSE}.get(key, (key,)) if self.recipe.inputs[column] == "boolean" else (key,)

    def _categories_of(self, column: str) -> Categories:
        if column not in self._categories:
            nodes = (node for formula in self.recipe.outputs.values() for node in walk(formula))
            tables = (node.table for node in nodes if isinstance(node, Lookup) and node.column == column)
            keys = [word for table in tables for key, _ in table for word in self._synonyms(column, key)]
            missing = category_keys(self._missing_in(column)).drop_nulls().to_list()
            source = exp.column(self.sources[column])
            self._categories[column] = Categories(source, keys, missing, self.dialect, self._name)
        return self._categories[column]

    def _clip(self, value: Sql, most: float) -> Sql:
        return call(self.dialect.least, call(self.dialect.greatest, value, number(-most)), number(most))

    def _bounded(self, value: Sql) -> Sql:
        return exp.paren(self._clip(value, operators.LARGEST) + number(operators.TINY) - number(operators.TINY))

    def _operator(self, name: str, *args: Sql) -> Sql:
        one = number(1)
        table: dict[str, Callable[..., Sql]] = {
            "sqrt": lambda x: call("SQRT", call("ABS", x)),
            "square": lambda x: x * x,
            "cube": lambda x: x * x * x,
            "sin": lambda x: call("SIN", self._clip(x, operators.LARGEST_ANGLE)),
            "cos": lambda x: call("COS", self._clip(x, operators.LARGEST_ANGLE)),
            "tanh": lambda x: call("TANH", x),
            "sigmoid": lambda x: _divide(one, one + call("EXP", self._clip(-x, operators.LARGEST_EXPONENT))),
            "log": lambda x: call("LN", one + call("ABS", x)),
            "exp": lambda x: call("EXP", self._clip(x, operators.LARGEST_EXPONENT)),
            "reciprocal": lambda x: _divide(one, x),
            "add": lambda x, y: x + y,
            "subtract": lambda x, y: x - y,
            "multiply": lambda x, y: x * y,
            "divide": _divide,
        }
        return table[name](*args)

    def _value(self, node: Formula) -> Sql:
        """The name of a node's value."""
        if node not in self._named:
            self._named[node] = self._name(self._sql(node))
        return self._named[node].copy()

    def _sql(self, node: Formula) -> Sql:
        if isinstance(node, Column):
            return self._bounded(call("COALESCE", self._input(node.column), number(node.fill)))
        if isinstance(node, Missing):
            return _case([(self._input(node.column).is_(exp.null()), 1)], 0)
        if isinstance(node, Lookup):
            cells = self._categories_of(node.column)
            branches = [(cells.has_any(self._synonyms(node.column, key)), value) for key, value in node.table]
            return _case([(cells.is_missing(), node.missing), *branches], node.other)
        if isinstance(node, Call):
            return self._bounded(self._operator(node.name, *map(self._value, node.args)))
        if isinstance(node, Scale):
            return self._bounded((self._value(node.arg) - number(node.shift)) * number(node.factor))
        if isinstance(node, Bins):
            value = self._value(node.arg)
            return _case(
                [(value < number(edge), points) for edge, points in zip(node.edges, node.values, strict=False)],
                node.values[-1],
            )
        terms = (
            self._value(term) if weight == 1 else number(weight) * self._value(term) for weight, term in node.terms
        )
        return self._bounded(reduce(lambda total, term: exp.Add(this=total, expression=term), terms))
