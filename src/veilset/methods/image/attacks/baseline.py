"""What the raw images are good for, and what they give away."""

from torch import nn

from veilset.audit import alternatives, attack
from veilset.audit.baseline import Baseline
from veilset.audit.record import Utility
from veilset.audit.statistics.intervals import r_squared
from veilset.audit.utility import of_outcome
from veilset.data.dataset import Dataset
from veilset.data.labels.label import Label
from veilset.methods.image.attacks.networks import Training
from veilset.methods.image.networks import backbones
from veilset.methods.image.networks.heads import Heads
from veilset.methods.image.networks.training import Trainer, augment, fabric_for, images_of, images_to_train_on, seeded
from veilset.progress import Progress
from veilset.settings import Settings

RAW_SHARE = 2 / 3  # of the encoder's training, for a classifier on images


def training_for(data: Dataset, settings: Settings, progress: Progress, network: str | None = None) -> Training:
    images = images_to_train_on(settings.effort, len(data.split.fit), settings.images.epochs, network)
    trainer = Trainer(fabric_for(settings.images.device), settings.seed, progress)
    return Training(data.split, trainer, round(images * RAW_SHARE))


def measure(data: Dataset, settings: Settings, progress: Progress) -> Baseline:
    """By one classifier with a head for every label."""
    split, inputs = data.split, images_of(data.pixel_file)
    network = backbones.classifier_like(settings.images.encoder or backbones.DEFAULT)
    sensitive_as_classes = [Label(label.name, label.groups, label.codes) for label in data.sensitive]
    heads = Heads([*data.targets, *sensitive_as_classes], numbers=True)
    with seeded(settings.seed):
        body = backbones.for_photos(network, data.pixel_file.size)
        model = nn.Sequential(body, nn.Linear(body.features, heads.outputs))
        guesses = training_for(data, settings, progress, network).guesses(
            model, heads, inputs, body.rate, "Attacking the raw images", lambda rows: augment(inputs(rows))
        )
    utilities = {}
    for label, guess in zip(data.targets, guesses, strict=False):
        if label.values is None:
            utilities[label.name] = of_outcome(attack.score({network: guess}, label, split))
        else:
            known = label.known[split.audit]
            score, interval = r_squared(label.standardised()[split.audit][known, 0], guess.audit[known, 0])
            utilities[label.name] = Utility(metric="R²", score=score, interval=interval)
    pairs = zip(data.sensitive, guesses[len(data.targets) :], strict=True)
    outcomes = {label.name: attack.score({network: guess}, label, split) for label, guess in pairs}
    photo = [alternatives.point("send the photo", [*utilities.values()], [*outcomes.values()])] if utilities else []
    return Baseline({name: outcome.estimate for name, outcome in outcomes.items()}, utilities, alternatives=photo)
