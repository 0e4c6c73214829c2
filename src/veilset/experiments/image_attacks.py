"""The attack that every method of a comparison on images meets."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from veilset.audit import attack
from veilset.audit.features.views import Views
from veilset.data.dataset import Dataset
from veilset.data.labels.label import Label
from veilset.data.labels.splits import Split
from veilset.experiments.comparison_record import Attacked, Leak
from veilset.methods.image.attacks import networks
from veilset.methods.image.attacks.networks import RESNET, Training
from veilset.methods.image.networks.training import Inputs


def _attacked(guesses: Mapping[str, attack.Guesses], label: Label, split: Split) -> Attacked:
    outcome = attack.score(guesses, label, split)
    return Attacked(
        accuracy=outcome.accuracy, auc=outcome.chosen.auc, interval=outcome.interval, attacker=outcome.chosen.name
    )


def attack_release(
    shown: Inputs, codes: np.ndarray | None, data: Dataset, network: str, training: Training
) -> tuple[dict[str, Leak], dict[str, np.ndarray]]:
    """By sensitive column: the leak, and the audit rows that the most accurate attacker got right.

    `shown` is the release as an image or as feature maps. A release without `codes` meets one more network, and the
    attackers of tables read its principal components.
    """
    split, sensitive = data.split, data.sensitive
    by_networks = {RESNET: networks.by_resnet(shown, sensitive, training)}
    if codes is None:
        guesses = networks.by_standardising(shown, sensitive, network, training)
        by_networks["convolutional network on standardised values"] = guesses
        codes = networks.principal_components(shown, split)
    names = [f"code {i}" for i in range(codes.shape[1])]
    views = Views(
        pl.DataFrame(codes, names, orient="row").hstack(
            [data.frame[name].alias(f"kept {name}") for name in data.roles.keep]
        )
    )

    leaks, recognised = {}, {}
    for i, label in training.trainer.progress.track(list(enumerate(sensitive)), "Attacking the numbers"):
        by_attacker = {name: by_label[i] for name, by_label in by_networks.items()}
        by_attacker |= attack.guess(views, label, split, training.trainer.seed)
        leaks[label.name] = Leak(
            best=_attacked(by_attacker, label, split),
            resnet=_attacked({RESNET: by_attacker[RESNET]}, label, split),
            own=_attacked({name: guess for name, guess in by_attacker.items() if name != RESNET}, label, split),
        )
        best = max(by_attacker.values(), key=lambda guess: attack.accuracy(guess.validation, label, split.validation))
        recognised[label.name] = split.audit[best.audit.argmax(axis=1) == label.codes[split.audit]]
    return leaks, recognised
