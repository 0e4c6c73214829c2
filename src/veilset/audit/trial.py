"""Attacks on a candidate release, on validation rows alone."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from veilset.audit import attack, attackers
from veilset.audit.attackers.informed import Informed, WhiteBox
from veilset.audit.features.readings import views_of
from veilset.audit.statistics.certificate import ROWS_A_VALUE
from veilset.audit.threats.exposure import rules
from veilset.audit.threats.projection import separations
from veilset.audit.threats.side_information import Known
from veilset.audit.utility import regress
from veilset.data.dataset import Dataset
from veilset.data.labels.label import Label, measurable
from veilset.data.labels.people import count_people
from veilset.data.labels.splits import Split
from veilset.store.protocol import Release
from veilset.trial import Separation, Trial, gain_of


def _aucs(guesses: Mapping[str, attack.Guesses], label: Label, split: Split) -> tuple[float, np.ndarray]:
    """The best attacker's mean AUC, and each group's best."""
    aucs = attack.validation_aucs(guesses, label, split)
    counted = measurable(label.count_people(split, split.validation))
    return float(aucs[:, counted].mean(axis=1).max()), aucs.max(axis=0)


def _quick_attackers(released: pl.DataFrame, detail: float, wanted: Sequence[str] | None) -> Sequence[str]:
    """With few distinct rows, looking each one up is the best attack there is, and takes no time."""
    if detail <= 1:
        return attackers.EXACT, attackers.LINEAR
    has_vectors = any(dtype.is_nested() for dtype in released.dtypes)
    return wanted or (attackers.DENSE if has_vectors else attackers.FAST)


def evaluate(
    released: pl.DataFrame,
    data: Dataset,
    *,
    seed: int,
    release: Release | None = None,
    thorough: bool = False,
    quick: Sequence[str] | None = None,
    informed: Informed | None = None,
) -> Trial:
    """`data.split` must have no audit rows. Unless it is `thorough`, the few attackers that suit the release serve."""
    assert not len(data.split.audit)
    split, people = data.split, count_people(data.split, data.split.validation)
    views, known = views_of(released, split, data.reading), Known.beside(released, data)
    detail = views.size / max(people / ROWS_A_VALUE, 16)
    few = _quick_attackers(released, detail, quick)
    names = attackers.ALL if thorough else few
    leaks, exposures, projected = [], [], list[Separation]()
    for label in data.sensitive:
        guesses = attack.guess(views, label, split, seed, names=names, unseen=names != attackers.FAST)
        if release and data.typed.width and attackers.gains_from_rows(views, count_people(split)):
            guesses |= WhiteBox(release, data, informed or Informed(seed)).guesses(
                released, label, data, thorough=False
            )
        mean, groups = _aucs(guesses, label, split)
        if known:
            added, by_group = known.on_validation(label, data, seed, attackers.ALL if thorough else attackers.FAST)
            mean, groups = max(mean, added), np.maximum(groups, by_group)
        leaks.append((mean, groups))
        exposures += [rule.ratio for rule in rules(guesses, label, split)]
        # Of the many columns of cells, the luckiest would always look near the limit.
        estimates = separations(views, label, split, is_fitted=True)
        projected += [separation for kind, _, separation in estimates if kind != "cells" or separation.is_significant]
    scores = [
        _aucs(attack.guess(views, label, split, seed, names=few), label, split)[0]
        if label.values is None
        else regress(views, label, split, seed).score
        for label in data.targets
    ]
    gains = [
        gain_of(score, continuous=target.values is not None) for score, target in zip(scores, data.targets, strict=True)
    ]
    return Trial(
        utility=float(np.mean(scores or 0)),
        gain=float(np.mean(gains or 0)),
        group_aucs=tuple(groups for _, groups in leaks),
        attack_aucs=tuple(mean for mean, _ in leaks),
        detail=detail,
        exposure=max(exposures),
        rows=people,
        separations=tuple(projected),
    )
