"""Finding the columns that sum up a battery of items, by whatever rule."""

from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from veilset import limits
from veilset.methods.columns.learn.arithmetic import MOST_TERMS, Excluded
from veilset.methods.columns.learn.support import TYPING_ERRORS
from veilset.methods.columns.learn.variables import people_in
from veilset.methods.columns.release.relations import scored
from veilset.methods.columns.release.states import Arrays, Variable
from veilset.methods.columns.release.summaries import Node, Summary, tallies

SCREENED_ROWS = 2_000
FEWEST_ITEMS = 3
MOST_ANSWERS = 11  # of an item, as on a scale from 0 to 10
MOST_VALUES = 200  # of a summary
KNOWN_SHARE = 0.95  # of the rows must fall into leaves whose rows agree, since altered rows can land in no others


def _items_that_decide(outcome: np.ndarray, codes: Sequence[np.ndarray]) -> int:
    """How many of the first items it takes until rows with the same answers, in any order, agree. Or else 0."""
    by_chance = 1 - ((np.bincount(outcome) / len(outcome)) ** 2).sum()
    histogram = np.zeros(len(outcome), np.uint64)  # with a digit for each answer, in base 32
    for count, item in enumerate(codes, start=1):
        histogram += np.uint64(32) ** item.astype(np.uint64)
        order = np.argsort(histogram, kind="stable")
        disagreements = np.diff(outcome[order])[np.diff(histogram[order]) == 0] != 0
        expected = by_chance * len(disagreements)
        if expected < limits.FEWEST_ROWS:
            return 0
        if disagreements.sum() <= TYPING_ERRORS * expected:
            return count
    return 0


def _tree(counts: np.ndarray, values: np.ndarray, person: np.ndarray, variable: Variable) -> tuple[Node, ...]:
    """Or no nodes, where it does not give enough of the rows back."""
    distinct, outcome = np.unique(values, return_inverse=True)
    classifier = DecisionTreeClassifier(criterion="entropy", min_samples_leaf=limits.FEWEST_IN_BIN, random_state=0)
    tree, leaf_of_row = classifier.fit(counts, outcome).tree_, classifier.apply(counts)
    people = people_in(leaf_of_row, person, tree.node_count)
    usual = distinct[tree.value[:, 0].argmax(axis=1)]
    is_known = (tree.value[:, 0].max(axis=1) >= 1 - TYPING_ERRORS) & (people >= limits.FEWEST_IN_BIN) & ~np.isinf(usual)
    if variable.is_category:
        is_known &= usual != len(variable.keys)
    if is_known[leaf_of_row].mean() < KNOWN_SHARE:
        return ()
    return tuple(
        Node(tally=tree.feature[i], threshold=tree.threshold[i], children=(left, right))
        if left >= 0
        else Node(value=usual[i] if is_known[i] and not np.isnan(usual[i]) else None, is_known=bool(is_known[i]))
        for i, (left, right) in enumerate(zip(tree.children_left, tree.children_right, strict=True))
    )


def find_summaries(
    values: Arrays,
    variables: dict[str, Variable],
    scores: dict[str, tuple[float, ...]],
    ties: dict[str, list[str]],
    person: np.ndarray,
    excluded: Excluded,
) -> Iterator[Summary]:
    """A column's items are those that are most closely tied to it, among the columns with one range of answers."""
    items = {name: scored(values[name], scores[name]) for name in scores}
    items |= {name: column for name, column in values.items() if not variables[name].is_category}
    answers = {name: np.unique(column[~np.isnan(column)]) for name, column in items.items()}
    answers = {name: given for name, given in answers.items() if 1 < len(given) <= MOST_ANSWERS}
    for name, column in values.items():
        taken = excluded(name)
        tied = [other for other in ties[name][:MOST_TERMS] if other in answers and other not in taken]
        if not tied or len(np.unique(column)) > MOST_VALUES or variables[name].code_states > 1:
            continue
        battery_answers = max((answers[other] for other in tied[:FEWEST_ITEMS]), key=len)
        battery = [other for other in tied if np.isin(answers[other], battery_answers).all()]
        codes = [np.searchsorted(battery_answers, items[other][:SCREENED_ROWS]) for other in battery]
        parents = battery[: _items_that_decide(np.unique(column[:SCREENED_ROWS], return_inverse=True)[1], codes)]
        if len(parents) < FEWEST_ITEMS or not np.isfinite(battery_answers).all():
            continue
        counts = tallies(np.column_stack([items[parent] for parent in parents]), battery_answers.tolist())
        if nodes := _tree(counts, column, person, variables[name]):
            yield Summary(
                column=name,
                parents=tuple(parents),
                scores={parent: scores[parent] for parent in parents if parent in scores},
                answers=tuple(battery_answers),
                nodes=nodes,
            )
