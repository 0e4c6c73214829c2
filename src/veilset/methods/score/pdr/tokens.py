"""A feature is a formula in postfix tokens. A set of them is written SOS feature SEP feature … EOS."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from veilset.methods.score.pdr.fitted import SCALERS, WEIGHTED_SUMS
from veilset.methods.score.release.operators import OPERATORS

Feature = tuple[int, ...]
FeatureSet = tuple[Feature, ...]

PAD, SOS, SEP, EOS = range(4)
ARITIES = {name: operator.arity for name, operator in OPERATORS.items()}
ARITIES |= dict.fromkeys(SCALERS, 1) | dict.fromkeys(WEIGHTED_SUMS, 2)


class Rounding(NamedTuple):
    levels: int
    is_fitted: bool = False  # whether the edges lie where the target steps, or else at even steps of the ranks


class Vocabulary:
    """The tokens of one search, in this order: markers, operators, columns, roundings.

    A rounding cuts a formula into a number of levels. Where there are roundings, each feature ends with exactly one,
    and what stands before it is the feature's *body*.
    """

    def __init__(self, operators: Sequence[str], columns: int, roundings: Sequence[Rounding] = ()) -> None:
        self.operators = dict(enumerate(operators, EOS + 1))
        first_column = max(self.operators) + 1
        self.columns = range(first_column, first_column + columns)
        self.roundings = dict(enumerate(roundings, self.columns.stop))
        self.size = self.columns.stop + len(roundings)

    def arity(self, token: int) -> int:
        """How many operands the token takes. A column takes none."""
        if token in self.operators:
            return ARITIES[self.operators[token]]
        return 1 if token in self.roundings else 0

    def applied(self, operator: int, *operands: Feature) -> Feature:
        """a + b and b + a are one feature."""
        ordered = sorted(operands) if self.operators[operator] in ("add", "multiply") else operands
        return (*(token for operand in ordered for token in operand), operator)

    def body(self, feature: Feature) -> Feature:
        return tuple(token for token in feature if token not in self.roundings)

    def rounded(self, feature: Feature, like: Feature = ()) -> Feature:
        """With one rounding at its end: its own, or else that of `like`, or else the first."""
        if not self.roundings:
            return feature
        rounding = next(token for token in (feature[-1], *like[-1:], *self.roundings) if token in self.roundings)
        return (*self.body(feature), rounding)

    def start_of(self, feature: Feature, end: int) -> int:
        """Where the subformula begins whose last token is `feature[end]`."""
        start, missing_operands = end, self.arity(feature[end])
        while missing_operands:
            start -= 1
            missing_operands += self.arity(feature[start]) - 1
        return start

    def operands(self, feature: Feature) -> list[Feature]:
        """Those of the last token."""
        arity = self.arity(feature[-1])
        if arity < 2:
            return [feature[:-1]] if arity else []
        second = self.start_of(feature, len(feature) - 2)
        return [feature[:second], feature[second:-1]]


def as_set(features: Iterable[Feature]) -> FeatureSet:
    return tuple(sorted(set(features), key=lambda feature: (len(feature), feature)))


def to_tokens(features: Sequence[Feature]) -> list[int]:
    separated = [token for feature in features for token in (*feature, SEP)]
    return [SOS, *separated[:-1], EOS]


def from_tokens(tokens: Sequence[int]) -> FeatureSet:
    runs = groupby(tokens[1 : tokens.index(EOS)], lambda token: token == SEP)
    return as_set(tuple(run) for is_separator, run in runs if not is_separator)
