"""Attacks that put the main one in context. One has a known right result, without which there is no PASS."""

from dataclasses import replace

import numpy as np

from veilset.audit import attack, attackers
from veilset.audit.features.views import Views
from veilset.audit.record import SHUFFLED, TARGET_ALONE, WITH_TARGET, Estimate
from veilset.audit.verdict import SHUFFLED_MOST
from veilset.data.dataset import Dataset
from veilset.data.labels.label import Label
from veilset.data.labels.splits import Split
from veilset.settings import Settings


def shuffled(views: Views, label: Label, split: Split, seed: int) -> Estimate:
    """Each person gets another person's label, in all their rows. No sound attack can recover that.

    A split that has a person on both sides lets attackers recognise them, and so recover even this label. That shows
    under any shuffle, and an alarm by chance under one only. So after an alarm, the middle one of three stands.
    """
    _, first_row, person = np.unique(split.person, return_index=True, return_inverse=True)
    rng = np.random.default_rng(seed + 1)

    def attack_on_a_shuffle() -> Estimate:
        codes = rng.permutation(label.codes[first_row])[person]
        return attack.attack(views, replace(label, codes=codes), split, seed, attackers.STRONG).estimate

    first = attack_on_a_shuffle()
    if first.interval[0] <= SHUFFLED_MOST:
        return first
    return sorted([first, attack_on_a_shuffle(), attack_on_a_shuffle()], key=lambda estimate: estimate.interval[0])[1]


def measure(views: Views, label: Label, data: Dataset, settings: Settings) -> dict[str, Estimate]:
    split, seed = data.split, settings.seed
    controls = {SHUFFLED: shuffled(views, label, split, seed)}
    if data.targets:
        targets = data.target_frame()
        joint = Views(views.frame[views.row_of], [((), column) for column in targets])
        for name, seen in ((TARGET_ALONE, Views(targets)), (WITH_TARGET, joint)):
            controls[name] = attack.attack(seen, label, split.plain(), seed, attackers.STRONG).estimate
    return controls
