"""What a trained encoder could send, from the safest payload to the most useful."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import takewhile

import numpy as np
import polars as pl
import torch
from torch import nn

from veilset.data.dataset import Dataset
from veilset.methods.image.learn import freeze
from veilset.methods.image.learn.adversarial import COLLAPSED, TrainingStopped
from veilset.methods.image.learn.embedding import with_vectors
from veilset.methods.image.learn.equalise import equalised, membership
from veilset.methods.image.learn.models import Sender
from veilset.methods.image.learn.plan import EncoderPlan
from veilset.methods.image.learn.published import PublishedSender
from veilset.methods.image.networks.training import Trainer, images_of, seeded
from veilset.search.protocol import Evaluate
from veilset.store.protocol import Release
from veilset.trial import Trial, is_useful

ATTACKED_ROWS = 8_000  # fitting images that the attackers of the candidates learn from
WORTH_MORE_BITS = 0.003  # of utility. For less the coarser payload serves, as its certificate is tighter


@dataclass(frozen=True)
class Payload:
    """A candidate: the first `count` outputs of a last layer, at `bits` each, with its trial on a sample of images."""

    layer: nn.Module  # the encoder's last
    count: int
    bits: int
    sample: Dataset
    features: Callable[[], torch.Tensor]  # of the sample, as `layer` reads them
    evaluate: Evaluate
    trained_server: freeze.ServerNetwork | None = None  # where one was trained with the encoder

    @property
    def head(self) -> freeze.Codes:
        return freeze.Codes(self.layer, self.count, self.bits)

    @property
    def is_one_byte(self) -> bool:
        return self.count * self.bits <= 8

    @cached_property
    def codes(self) -> torch.Tensor:
        return self.head(self.features()).detach()

    @cached_property
    def trial(self) -> Trial:
        frame = pl.DataFrame(self.codes.numpy(), [f"code_{i}" for i in range(self.count)], orient="row")
        kept = [self.sample.frame[name].alias(f"kept {name}") for name in self.sample.roles.keep]
        return self.evaluate(frame.hstack(kept), self.sample)

    def tried(self, release: Release) -> Trial:
        data = with_vectors(self.sample, self.features().numpy())
        return self.evaluate(release.transform(data)[list(release.columns)], data, release=release)

    def server(self) -> freeze.ServerNetwork:
        targets, rows = self.sample.targets, self.sample.split.validation
        if self.trained_server is not None:
            return self.trained_server
        with seeded(0):
            return freeze.calibrated_server(self.codes[rows], self.bits, [label.take(rows) for label in targets])


def _safer(payload: Payload) -> list[Payload]:
    """Its last layer, moved by steps for as long as the codes tell the groups apart less and stay useful."""
    assert isinstance(payload.layer, nn.Linear)
    split, groups = payload.sample.split, membership(payload.sample.sensitive)

    def unit_codes(candidate: Payload) -> torch.Tensor:
        """Its validation codes, centred and of length 1, so that an inner product of two is their correlation."""
        codes = candidate.codes[split.validation].double()
        return nn.functional.normalize((codes - codes.mean(dim=0)).flatten(), dim=0).view_as(codes)

    unmoved = unit_codes(payload)

    def stays_useful(candidate: Payload) -> bool:
        correlation = float((unit_codes(candidate) * unmoved).sum())
        return is_useful(correlation, 1)

    layers = equalised(payload.layer, payload.features()[split.fit], groups[split.fit])
    moved = (replace(payload, layer=layer) for layer in layers)
    steps = [payload, *takewhile(stays_useful, moved)]
    unit_groups = nn.functional.normalize(groups[split.validation], dim=0)
    variance_between_groups = [float((unit_groups.T @ unit_codes(step)).square().sum()) for step in steps]
    safest = np.argmin(variance_between_groups)
    return steps[safest:0:-1]  # safest first, and without the unmoved payload


def payloads(
    data: Dataset, plan: EncoderPlan, sender: PublishedSender | Sender, evaluate: Evaluate, trainer: Trainer
) -> tuple[nn.Module, list[Payload]]:
    """The part of the encoder that they share, and the payloads.

    They grow by bits and then by coefficients, so each holds all that the one before tells.
    """
    body, last = sender.encoder.parts()  # type: ignore[operator]
    sample = data.sample(ATTACKED_ROWS)

    @cache
    def features() -> torch.Tensor:
        with seeded(0):
            return trainer.predict(body, images_of(sample.pixel_file), np.arange(len(sample.positions)))

    smallest = Payload(last.cpu(), plan.counts[0], plan.bits[0], sample, features, evaluate)
    if isinstance(sender, PublishedSender):
        server = freeze.ServerNetwork(sender.task, [label.take(data.split.fit) for label in data.targets])
        return body, [replace(smallest, trained_server=server)]
    growing = [replace(smallest, bits=bits) for bits in plan.bits]
    growing += [replace(growing[-1], count=count) for count in plan.counts[1:]]
    improving: list[Payload] = []
    for payload in trainer.progress.track(growing, "Trying payloads"):
        utility_to_beat = improving[-1].trial.utility + WORTH_MORE_BITS if improving else -np.inf
        codes_vary = (payload.codes != payload.codes[0]).any()
        if codes_vary and payload.trial.utility > utility_to_beat:
            improving.append(payload)
    if not improving:
        raise TrainingStopped(COLLAPSED)
    best_gain = improving[-1].trial.gain
    useful = [payload for payload in improving if is_useful(payload.trial.gain, best_gain)] or improving
    return body, [*_safer(useful[0]), *useful]
