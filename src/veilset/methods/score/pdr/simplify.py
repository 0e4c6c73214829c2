"""Shorter sets that are worth as much.

Every token costs score, so no rule of algebra is needed: a part that changes no level, such as x − x or a logarithm
around the whole formula, is not worth its tokens, and neither is a feature that the others make needless.
"""

from collections.abc import Iterator

from veilset.methods.score.pdr.objective import Objective, Record
from veilset.methods.score.pdr.space import Space
from veilset.methods.score.pdr.tokens import Feature, FeatureSet, Vocabulary, as_set


def _shorter_bodies(body: Feature, vocabulary: Vocabulary) -> Iterator[Feature]:
    """The formula with one subformula replaced by one of its own subformulas."""
    starts = [vocabulary.start_of(body, end) for end in range(len(body))]
    for end, start in enumerate(starts):
        for inner_end in range(start, end):
            yield body[:start] + body[starts[inner_end] : inner_end + 1] + body[end + 1 :]


def _shorter_forms(space: Space, features: FeatureSet, feature: Feature) -> Iterator[FeatureSet]:
    """The set without the feature, and with each shorter form of it."""
    others = tuple(other for other in features if other != feature)
    if others:
        yield others
    for body in _shorter_bodies(space.vocabulary.body(feature), space.vocabulary):
        shorter = space.vocabulary.rounded(body, like=feature)
        if space.is_usable(shorter):
            yield as_set((*others, shorter))


def simplified(space: Space, record: Record, objective: Objective) -> Record:
    """Shortens features, the longest first, until none can be shortened or dropped without loss."""
    for feature in reversed(record.features):
        shorter = map(space.measure, _shorter_forms(space, record.features, feature))
        best = max(shorter, key=objective.value, default=None)
        if best is not None and objective.value(best) >= objective.value(record):
            return simplified(space, best, objective)
    return record
