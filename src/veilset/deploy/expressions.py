"""Formulas as SQL expressions that give the values of `release.evaluate`.

A value that several comparisons read is named in an earlier step, so the SQL grows no faster than the recipe.
"""

import re
from collections.abc import Callable, Iterable
from functools import reduce

import sqlglot
from sqlglot import exp

from veilset.data.dates import MICROSECONDS_A_DAY
from veilset.data.text import FALSE, MISSING, SPACES, TRUE
from veilset.deploy.dialects import Dialect
from veilset.release import operators
from veilset.release.formula import Bins, Call, Column, Formula, Lookup, Missing, Scale, walk
from veilset.release.recipe import Recipe, is_levels

Sql = exp.Expr


def _call(name: str, *args: Sql) -> Sql:
    """By its plain name, since sqlglot would wrap some functions in handling for NULLs that cannot occur here."""
    return exp.Anonymous(this=name, expressions=list(args))


def _number(value: float) -> Sql:
    """With an exponent, or DuckDB and Spark would read a decimal and round it differently."""
    text = repr(float(value))
    return exp.Literal.number(
        int(value) if value == int(value) and abs(value) < 1e9 else text if "e" in text else f"{text}e0"
    )


def _double(value: Sql) -> Sql:
    return exp.Cast(this=value, to=exp.DataType.build("DOUBLE"))


def _case(branches: Iterable[tuple[Sql, float]], default: float) -> Sql:
    return _double(
        exp.Case(ifs=[exp.If(this=test, true=_number(value)) for test, value in branches], default=_number(default))
    )


def _among(value: Sql, keys: Iterable[str]) -> Sql:
    return exp.In(this=value.copy(), expressions=[exp.Literal.string(key) for key in keys])


def _divide(a: Sql, b: Sql) -> Sql:
    return _call("COALESCE", exp.Div(this=exp.paren(a), expression=_call("NULLIF", b, _number(0))), _number(0))


class Steps:
    """`steps` hold named values, each reading only earlier steps. `outputs` read them all.

    Users' names stay out of all this: each column that the recipe needs is expected under its name in `sources`.
    """

    def __init__(self, recipe: Recipe, dialect: Dialect) -> None:
        self.recipe, self.dialect = recipe, dialect
        self.steps: list[dict[str, Sql]] = [{}]
        self._step_of: dict[str, int] = {}
        self._named: dict[Formula, Sql] = {}
        self._inputs: dict[str, Sql] = {}
        self.sources = {name: f"input_{i}" for i, name in enumerate(recipe.needs)}
        self.outputs: dict[str, Sql] = {name: exp.column(self.sources[name]) for name in recipe.ids}
        for name, formula in recipe.outputs.items():
            self.outputs[name] = exp.cast(self._sql(formula), "INT") if is_levels(formula) else self._sql(formula)
        self.outputs |= {name: exp.column(self.sources[name]) for name in recipe.keep}

    def _name(self, value: Sql) -> Sql:
        step = 1 + max(self._step_of.get(column.name, -1) for column in value.find_all(exp.Column))
        self.steps += [{} for _ in range(step + 1 - len(self.steps))]
        name = f"value_{len(self._step_of)}"
        self.steps[step][name], self._step_of[name] = value, step
        return exp.column(name)

    def _fill(self, template: str, operand: Sql) -> Sql:
        parsed = sqlglot.parse_one(template, self.dialect.name)
        return parsed.transform(
            lambda node: operand.copy() if isinstance(node, exp.Column) and node.name == "x" else node
        )

    def _input(self, column: str) -> Sql:
        """As a `data.kinds.Reader` would read it."""
        if column not in self._inputs:
            source, kind = exp.column(self.sources[column]), self.recipe.inputs[column]
            if kind == "number":
                value = self._fill(self.dialect.without_nan, _double(source.copy()))
            elif kind == "date":
                value = _double(self._fill(self.dialect.microseconds, source)) / _number(MICROSECONDS_A_DAY)
            else:
                value = self._key(column, source)
            self._inputs[column] = self._name(value)
        return self._inputs[column].copy()

    def _key(self, column: str, source: Sql) -> Sql:
        text = self._fill(self.dialect.composed, exp.cast(source, "TEXT"))
        swaps = {"\xa0": " "}
        if self.dialect.lowers_only_ascii:
            nodes = (node for formula in self.recipe.outputs.values() for node in walk(formula))
            keys = "".join(
                key for node in nodes if isinstance(node, Lookup) and node.column == column for key, _ in node.table
            )
            swaps |= {
                c.upper(): c for c in sorted(set(keys)) if not c.isascii() and c.upper() != c == c.upper().lower()
            }
        for i, (old, new) in enumerate(swaps.items()):
            text = _call("REPLACE", text, exp.Literal.string(old), exp.Literal.string(new))
            if i % 12 == 11:  # SQLite's parser allows only so much nesting
                text = self._name(text)
        return _call("LOWER", exp.Trim(this=text, expression=exp.Literal.string(SPACES)))

    def _clip(self, value: Sql, most: float) -> Sql:
        return _call(self.dialect.least, _call(self.dialect.greatest, value, _number(-most)), _number(most))

    def _bounded(self, value: Sql) -> Sql:
        return exp.paren(self._clip(value, operators.LARGEST) + _number(operators.TINY) - _number(operators.TINY))

    def _operator(self, name: str, *args: Sql) -> Sql:
        one = _number(1)
        table: dict[str, Callable[..., Sql]] = {
            "sqrt": lambda x: _call("SQRT", _call("ABS", x)),
            "square": lambda x: x * x,
            "cube": lambda x: x * x * x,
            "sin": lambda x: _call("SIN", self._clip(x, operators.LARGEST_ANGLE)),
            "cos": lambda x: _call("COS", self._clip(x, operators.LARGEST_ANGLE)),
            "tanh": lambda x: _call("TANH", x),
            "sigmoid": lambda x: _divide(one, one + _call("EXP", self._clip(-x, operators.LARGEST_EXPONENT))),
            "log": lambda x: _call("LN", one + _call("ABS", x)),
            "exp": lambda x: _call("EXP", self._clip(x, operators.LARGEST_EXPONENT)),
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
            return self._bounded(_call("COALESCE", self._input(node.column), _number(node.fill)))
        if isinstance(node, Missing):
            return _case([(self._input(node.column).is_(exp.null()), 1)], 0)
        if isinstance(node, Lookup):
            key = self._input(node.column)
            branches: list[tuple[Sql, float]] = [(exp.or_(key.is_(exp.null()), _among(key, MISSING)), node.missing)]
            branches += [(_among(key, self._spellings(node.column, name)), value) for name, value in node.table]
            return _case(branches, node.other)
        if isinstance(node, Call):
            return self._bounded(self._operator(node.name, *map(self._value, node.args)))
        if isinstance(node, Scale):
            return self._bounded((self._value(node.arg) - _number(node.shift)) * _number(node.factor))
        if isinstance(node, Bins):
            value = self._value(node.arg)
            return _case(
                [(value < _number(edge), points) for edge, points in zip(node.edges, node.values, strict=False)],
                node.values[-1],
            )
        terms = (
            self._value(term) if weight == 1 else _number(weight) * self._value(term) for weight, term in node.terms
        )
        return self._bounded(reduce(lambda total, term: exp.Add(this=total, expression=term), terms))

    def _spellings(self, column: str, key: str) -> list[str]:
        keys = {"true": TRUE, "false": FALSE}.get(key, (key,)) if self.recipe.inputs[column] == "boolean" else (key,)
        return [*keys, *(f"{one}.0" for one in keys if re.fullmatch(r"-?[0-9]+", one))]
