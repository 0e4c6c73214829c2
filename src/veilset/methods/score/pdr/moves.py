"""What the three agents may choose from, and the set that their choices lead to."""

from veilset.methods.score.pdr.space import Space
from veilset.methods.score.pdr.tokens import PAD, Feature, FeatureSet, as_set

REMOVE = PAD  # an action that no operator or rounding has as its token


class Moves:
    """From one set. A move is a head, an action and, where the action takes two operands, a tail.

    As published, the action is an operator, and its result joins the set. Where features may leave, the result takes
    the place of those of its operands that are in the set. Every bare column is then an operand too, so that it can
    come back, and an action may also remove the head or round it anew. That search often returns to a set, so it is
    not offered the same move twice.
    """

    def __init__(self, space: Space, features: FeatureSet) -> None:
        self.space, self.vocabulary, self.features = space, space.vocabulary, features
        self.may_remove = space.config.may_remove
        self.operands = as_set(features + space.bare) if self.may_remove else features + space.only_inside
        self.taken: set[tuple[Feature | int, ...]] = set()

    def actions(self, head: Feature) -> list[int]:
        actions = [*self.vocabulary.operators, *self.vocabulary.roundings]
        if self.may_remove and head in self.features and len(self.features) > 1:
            actions.append(REMOVE)
        return [action for action in actions if self.takes_tail(action) or self._is_new(head, action)]

    def takes_tail(self, action: int) -> bool:
        return self.vocabulary.arity(action) == 2

    def tails(self, head: Feature, action: int) -> list[int]:
        """Their places among the operands: those that give something new, or else all."""
        places = range(len(self.operands))
        return [place for place in places if self._is_new(head, action, self.operands[place])] or list(places)

    def _is_new(self, head: Feature, action: int, *tail: Feature) -> bool:
        if (head, action, *tail) in self.taken:
            return False
        return action == REMOVE or self._made(head, action, *tail) not in self.features

    def _made(self, head: Feature, action: int, *tail: Feature) -> Feature:
        vocabulary = self.vocabulary
        if action in vocabulary.roundings:
            return (*vocabulary.body(head), action)
        return vocabulary.rounded(vocabulary.applied(action, *map(vocabulary.body, (head, *tail))), like=head)

    def take(self, head: Feature, action: int, *tail: Feature) -> FeatureSet:
        """The set after the move. It is the same where the new feature is not usable."""
        staying = self.features
        if self.may_remove:
            self.taken.add((head, action, *tail))
            staying = tuple(feature for feature in self.features if feature not in (head, *tail))
        if action == REMOVE:
            return staying
        made = self._made(head, action, *tail)
        return as_set([*staying, made]) if self.space.is_usable(made) else self.features
