"""The sets that the knowledge base holds before the agents begin."""

from collections.abc import Iterator

from veilset.methods.score.pdr.fitted import WEIGHTED_SUMS
from veilset.methods.score.pdr.objective import Record
from veilset.methods.score.pdr.space import Space
from veilset.methods.score.pdr.tokens import Feature, as_set


def _best_columns(space: Space, blend: int) -> list[Feature]:
    """As many as a formula can hold, by forward selection for the target."""
    vocabulary = space.vocabulary
    left, chosen = [vocabulary.body(feature) for feature in space.original], list[Feature]()

    def score_with(column: Feature) -> float:
        feature = vocabulary.rounded(_summed([*chosen, column], blend))
        return space.measure((feature,)).score if space.is_usable(feature) else -float("inf")

    while left and 2 * len(chosen) + 1 <= space.config.longest_feature:
        chosen.append(max(left, key=score_with))
        left.remove(chosen[-1])
    return chosen


def _summed(columns: list[Feature], operator: int) -> Feature:
    return (*columns[0], *(token for column in columns[1:] for token in (*column, operator)))


def _sums(space: Space) -> Iterator[Feature]:
    """Each weighted sum of the best two columns, of the best three and so on, at each rounding."""
    tokens = {name: token for token, name in space.vocabulary.operators.items() if name in WEIGHTED_SUMS}
    columns = _best_columns(space, tokens["blend"]) if tokens else []
    prefixes = [columns[:count] for count in range(1, len(columns) + 1)]
    for terms in prefixes + [[*prefix, *space.only_inside] for prefix in prefixes]:
        for operator in tokens.values():
            yield from ((*_summed(terms, operator), rounding) for rounding in space.vocabulary.roundings)


def starting_sets(space: Space) -> list[Record]:
    """The original set. Under a constraint, which that set rarely meets, also sets of one feature.

    Those are the columns, and sums of the best ones. Proxies cancel only in a sum of several columns, and each part of
    it leaks too much, so single steps seldom get there.
    """
    records = [space.measure(space.original)]
    if space.config.aims:
        features = as_set([*space.original, *filter(space.is_usable, _sums(space))])
        records += [space.measure((feature,)) for feature in features]
    return records
