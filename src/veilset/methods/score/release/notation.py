"""Formulas in words and signs."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from itertools import pairwise
from string import ascii_lowercase

from veilset.data.types.kinds import Kind
from veilset.methods.score.release.formula import Bins, Call, Column, Formula, Lookup, Missing, Scale, Sum
from veilset.methods.score.release.operators import OPERATORS
from veilset.store.description import Description, Listing


def number(value: float) -> str:
    return f"{value:.12g}".replace("-", "−", value < 0)


def _date(days: float) -> str:
    if abs(days) > 500_000:
        return f"day {number(days)}"
    return (datetime(1970, 1, 1) + timedelta(days=days)).isoformat(" ", "seconds").removesuffix(" 00:00:00")


def _letters(index: int) -> str:
    """a to z, then aa. A number in a table's name would read as its count of bins or levels."""
    return (_letters(index // 26 - 1) if index >= 26 else "") + ascii_lowercase[index % 26]


class _Writer:
    def __init__(self, inputs: Mapping[str, Kind]) -> None:
        self.inputs = inputs
        self.tables: dict[Formula, Listing] = {}
        self.fills: dict[str, str] = {}

    def text(self, node: Formula) -> str:
        if isinstance(node, Column):
            self.fills[node.column] = self._value(node, node.fill)
            return node.column if node.column.isidentifier() else f"`{node.column}`"
        if isinstance(node, Missing):
            return f"is_missing({node.column})"
        if isinstance(node, Lookup | Bins):
            return self._condition(node) or self._table(node)
        if isinstance(node, Scale):
            sign = "+" if node.shift < 0 else "−"
            return f"({self._operand(node.arg)} {sign} {number(abs(node.shift))}) × {number(node.factor)}"
        if isinstance(node, Call):
            pattern = OPERATORS[node.name].text
            return pattern.format(*map(self._in_line if pattern.endswith(")") else self._operand, node.args))
        return self._sum(node, "\n")

    def _sum(self, node: Sum, separator: str) -> str:
        return separator.join(self._term(*term) for term in node.terms).removeprefix("+ ")

    def _term(self, weight: float, term: Formula) -> str:
        text = self.text(term) if isinstance(term, Call) and term.name == "multiply" else self._operand(term)
        return f"{'−' if weight < 0 else '+'} {text if abs(weight) == 1 else f'{number(abs(weight))} × {text}'}"

    def _operand(self, node: Formula) -> str:
        is_open = isinstance(node, Scale | Sum) or (isinstance(node, Call) and OPERATORS[node.name].text[-1] != ")")
        return f"({self._in_line(node)})" if is_open else self.text(node)

    def _in_line(self, node: Formula) -> str:
        """A sum has a line for each term only where nothing but its rounding stands around it."""
        return self._sum(node, " ") if isinstance(node, Sum) else self.text(node)

    def _value(self, of: Formula, value: float) -> str:
        return _date(value) if isinstance(of, Column) and self.inputs[of.column] == "date" else number(value)

    def _condition(self, node: Lookup | Bins) -> str | None:
        """A table of ones and zeros, in words."""
        if isinstance(node, Bins):
            sign = {(0.0, 1.0): "≥", (1.0, 0.0): "<"}.get(node.values)  # type: ignore[arg-type]
            return sign and f"[{self._in_line(node.arg)} {sign} {self._value(node.arg, node.edges[0])}]"
        entries = [*node.table, ("(missing)", node.missing)]
        if {node.other, *(value for _, value in entries)} != {0, 1}:
            return None
        keys = ", ".join(key for key, value in entries if value != node.other)
        return f"[{node.column} {'not in' if node.other else 'in'} {{{keys}}}]"

    def _table(self, node: Lookup | Bins) -> str:
        if isinstance(node, Lookup):
            kind, of = "map", node.column
            rows = [*node.table, ("(any other)", node.other), ("(missing)", node.missing)]
        else:
            kind, of = "levels" if node.is_levels else "bins", self.text(node.arg)
            edges = [self._value(node.arg, edge) for edge in node.edges]
            ranges = [f"under {edges[0]}", *(f"{a} to under {b}" for a, b in pairwise(edges)), f"{edges[-1]} or more"]
            rows = list(zip(ranges, node.values, strict=True))
        if node not in self.tables:
            name = f"{kind}_{_letters(len(self.tables))}"
            title = "the sum" if isinstance(node, Bins) and isinstance(node.arg, Sum) else of
            self.tables[node] = Listing(name=name, of=title, rows=[(key, number(value)) for key, value in rows])
        return f"{self.tables[node].name}(\n{of})" if "\n" in of else f"{self.tables[node].name}({of})"


def written(outputs: Mapping[str, Formula], inputs: Mapping[str, Kind], remarks: list[str]) -> Description:
    writer = _Writer(inputs)
    formulas = [(name, writer.text(formula)) for name, formula in outputs.items()]
    notes = []
    if writer.fills:
        fills = ", ".join(f"{column} = {value}" for column, value in writer.fills.items())
        notes.append(f"Missing values count as: {fills}.")
    if any("[" in text for _, text in formulas):
        notes.append("A condition in [brackets] counts 1 where it holds, and otherwise 0.")
    if any(" / " in text for _, text in formulas):
        notes.append("Division by zero gives 0.")
    return Description(formulas=formulas, tables=list(writer.tables.values()), notes=notes + remarks)
