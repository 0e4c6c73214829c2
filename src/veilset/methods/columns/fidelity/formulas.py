"""Reading an `--analysis`. A formula may come from a file, so it is data and must never run as a program.

formulaic hands whatever stands inside a call or in braces to Python's `eval`. So it never gets the user's text for
that. Each such expression is parsed, and a new one is built from the allowed parts alone: columns, numbers,
arithmetic, comparisons and a few functions. Column names and quoted text are replaced by names of our own, which
leaves nothing that formulaic's reading and Python's could disagree about.
"""

import ast
import math
import re
from collections.abc import Sequence
from typing import Any

import polars as pl
from formulaic import Formula
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Factor, Term

from veilset import limits
from veilset.data.names import listed
from veilset.errors import InputError

FUNCTIONS = ("C", "I", "log", "exp", "center", "scale", "poly", "bs", "np.log", "np.log1p", "np.sqrt", "np.exp")
CONTRASTS = ("Treatment", "contr.treatment")  # they name the category that the others are compared with
OPTIONS = (
    "degree", "df", "knots", "raw", "levels", "base", "reference", "center", "scale", "ddof",
    "include_intercept", "lower_bound", "upper_bound", "extrapolation",
)  # fmt: skip
ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.BitAnd, ast.BitOr, ast.BitXor)
COMPARISONS = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE)

# Limits that keep a short formula from standing for millions of terms.
MOST_CHARACTERS, MOST_EXPANSIONS, MOST_DEGREES = 2_000, 200_000, 30

# Quoted text, or a name in backticks, whichever opens first.
_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`([^`]*)`""")


class CheckedFormula:
    """`formula` is safe to evaluate, on a frame with the names in `columns` and with `texts` as its context."""

    def __init__(self, text: str, available: Sequence[str]) -> None:
        self.available = available
        self.columns: dict[str, str] = {}  # our name for each column that is used
        self.texts: dict[str, str] = {}  # the quoted text behind each of our names
        self._as_written: dict[str, str] = {}  # by rebuilt factor
        _check_operators(text)
        parsed = Formula(text)
        if not hasattr(parsed, "lhs"):
            raise InputError("write it like 'y ~ a + b'")
        sides = {side: [self._term(term) for term in getattr(parsed, side)] for side in ("lhs", "rhs")}
        self.formula = Formula(**sides)

    def as_written(self, name: str) -> str:
        """The name of a model matrix's column, in the user's words."""
        factors = sorted(self._as_written, key=len, reverse=True)
        if not factors:
            return name
        return re.sub("|".join(map(re.escape, factors)), lambda match: self._as_written[match[0]], name)

    def largest_term(self, cells: pl.DataFrame) -> int:
        """The most combinations of categories in one term, from the cells alone, before any matrix is made."""
        categories = {}  # by the start of a factor
        for name, alias in self.columns.items():
            categories[f"C({alias}"] = cells[name].n_unique()
            if not cells[name].dtype.is_float():
                categories[alias] = cells[name].n_unique()
        terms = [*self.formula.lhs, *self.formula.rhs]
        starts = [[re.split("[,)]", factor.expr)[0] for factor in term.factors] for term in terms]
        return max((math.prod(categories.get(start, 1) for start in term) for term in starts), default=1)

    def _term(self, term: Term) -> Term:
        return Term([self._factor(factor) for factor in term.factors])

    def _factor(self, factor: Factor) -> Factor:
        method = factor.eval_method.value
        if method == "literal":  # the parser lets only numbers through here, such as the intercept's 1
            return factor
        rebuilt = self._column(factor.expr) if method == "lookup" else self._python(factor.expr)
        self._as_written[rebuilt] = factor.expr
        return Factor(rebuilt, eval_method=method)

    def _column(self, name: str) -> str:
        if name not in self.available:
            raise InputError(f"the release has no column {listed([name])}. Put a name with spaces in `backticks`")
        return self.columns.setdefault(name, f"_column{len(self.columns)}_")

    def _python(self, source: str) -> str:
        source = _QUOTED.sub(lambda match: match[0] if match[1] is None else f" {self._column(match[1])} ", source)
        return ast.unparse(self._expression(ast.parse(source.strip(), mode="eval").body))

    def _expression(self, node: ast.expr) -> ast.expr:
        """A value for each row. Numbers become floats, with which no power or product takes long."""
        match node:
            case ast.Name(id=name) if name in self.columns.values():
                return ast.Name(name)
            case ast.Name(id=name):
                return ast.Name(self._column(name))
            case ast.Attribute() if ast.unparse(node) in self.available:  # a name with dots, as R writes them
                return ast.Name(self._column(ast.unparse(node)))
            case ast.Constant(value=bool(truth)):
                return ast.Constant(truth)
            case ast.Constant(value=int(number) | float(number)):
                return ast.Constant(float(number))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() | ast.Invert()):
                return ast.UnaryOp(node.op, self._expression(node.operand))
            case ast.BinOp() if isinstance(node.op, ARITHMETIC):
                return ast.BinOp(self._expression(node.left), node.op, self._expression(node.right))
            case ast.Compare(ops=[comparison], comparators=[right]) if isinstance(comparison, COMPARISONS):
                return ast.Compare(self._compared(node.left), [comparison], [self._compared(right)])
            case ast.Call(args=[values, *options]) if ast.unparse(node.func) in FUNCTIONS:
                _check_degrees(node)
                arguments = [self._expression(values), *map(self._option, options)]
                keywords = self._keywords(node)
                if ast.unparse(node.func) == "bs" and all(keyword.arg != "extrapolation" for keyword in keywords):
                    keywords.append(ast.keyword("extrapolation", self._option(ast.Constant("clip"))))  # and not raise
                return ast.Call(node.func, arguments, keywords)
        raise InputError(
            f"it may hold only columns, numbers, arithmetic and comparisons, and its functions can be "
            f"{', '.join(FUNCTIONS)}"
        )

    def _compared(self, node: ast.expr) -> ast.expr:
        is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
        return self._option(node) if is_text else self._expression(node)

    def _keywords(self, call: ast.Call) -> list[ast.keyword]:
        if any(keyword.arg not in OPTIONS for keyword in call.keywords):
            raise InputError(f"the options of its functions can be {', '.join(OPTIONS)}")
        return [ast.keyword(keyword.arg, self._option(keyword.value)) for keyword in call.keywords]

    def _option(self, node: ast.expr) -> ast.expr:
        """What a function takes beside its column: a plain value, a list of them, or a contrast."""
        match node:
            case ast.Constant(value=str(text)):
                names = {text: name for name, text in self.texts.items()}
                name = names.get(text, f"_text{len(self.texts)}_")
                self.texts[name] = text
                return ast.Name(name)
            case ast.Constant(value=int(number) | float(number)):
                return ast.Constant(number)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number) | float(number))):
                return ast.Constant(-number)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return ast.List([self._option(item) for item in items])
            case ast.Call() if ast.unparse(node.func) in CONTRASTS:
                return ast.Call(node.func, [self._option(option) for option in node.args], self._keywords(node))
        raise InputError("beside its column, a function takes only plain numbers, quoted text and lists of them")


def _check_operators(text: str) -> None:
    """The parser multiplies `a * b` and `(a + b) ** 2` out, so their cost is bounded before it starts."""
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"it has more than {MOST_CHARACTERS:,} characters")
    tokens = list(tokenize(text))
    operators = [token.token for token in tokens if token.kind.value == "operator"]
    if any("|" in operator for operator in operators):
        raise InputError("'|' is not supported, so there are no random effects or instruments. Write 'y ~ a + C(b)'")
    operands = sum(token.kind.value in ("name", "python") for token in tokens)
    power = 1
    if any("**" in operator or "^" in operator for operator in operators):
        for token in tokens:
            power *= max(int(token.token), 1) if token.token.isdecimal() else 1
    products = sum(operator.count("*") for operator in operators if "**" not in operator)
    if power > MOST_DEGREES or max(operands**power, 2**products) > MOST_EXPANSIONS:
        raise InputError(f"it has too many interactions. A model can have {limits.COEFFICIENTS} coefficients")


def _check_degrees(call: ast.Call) -> None:
    if ast.unparse(call.func) in ("poly", "bs"):
        sizes: list[Any] = [*call.args[1:], *(word.value for word in call.keywords if word.arg in ("degree", "df"))]
        if any(isinstance(getattr(size, "value", None), int | float) and size.value > MOST_DEGREES for size in sizes):
            raise InputError(f"a polynomial or spline can have {MOST_DEGREES} degrees of freedom")
