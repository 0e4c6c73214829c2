"""Training, attacking and rebuilding one method of a comparison on images."""

import time
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import nn

from veilset.audit import trial
from veilset.audit.attack import accuracy
from veilset.data.dataset import Dataset
from veilset.experiments import migrations
from veilset.experiments.comparison_folder import Folder, Protocol, Saved
from veilset.experiments.comparison_record import Measured
from veilset.experiments.image_attacks import attack_release
from veilset.experiments.image_methods import Variant
from veilset.methods.image.attacks import networks
from veilset.methods.image.attacks.reconstruction import DECODER, Rebuilder, reconstruct
from veilset.methods.image.learn import plan as planning
from veilset.methods.image.learn.adversarial import TrainingStopped, job_of, train
from veilset.methods.image.learn.encoders import Encoder
from veilset.methods.image.learn.freeze import Codes
from veilset.methods.image.learn.learner import path_of
from veilset.methods.image.learn.payloads import payloads
from veilset.methods.image.learn.published import client_of
from veilset.methods.image.learn.unlearned import Noise
from veilset.methods.image.networks import backbones
from veilset.methods.image.networks.filters import LowPass, Render
from veilset.methods.image.networks.heads import Heads
from veilset.methods.image.networks.training import (
    BATCH,
    Inputs,
    Trainer,
    as_squares,
    fabric_for,
    images_of,
    remembered,
    seeded,
)
from veilset.methods.image.release import payload, spectrum
from veilset.progress import Notices, Progress
from veilset.search.limit import Limit
from veilset.search.sequence import likely
from veilset.settings import Device, ImageOptions, Settings

REBUILDING_SHARE = 0.25  # of the training images, for the U-Net that rebuilds


@dataclass(frozen=True)
class Sent:
    sent: Inputs  # codes, an image or feature maps
    shown: Inputs  # the same, but with codes rendered as their image

    @property
    def codes(self) -> Inputs | None:
        return None if self.sent is self.shown else self.sent


@dataclass(frozen=True)
class MethodRunner:
    """The data and the protocol that every method is put to."""

    data: Dataset
    protocol: Protocol
    folder: Folder
    progress: Progress
    device: Device = "auto"
    processes: int = 1

    @cached_property
    def trainer(self) -> Trainer:
        return Trainer(fabric_for(self.device), self.protocol.seed, self.progress)

    @cached_property
    def seen(self) -> Dataset:
        return self.data.sample(len(self.data.positions))

    @property
    def images(self) -> Inputs:
        return images_of(self.data.pixel_file)

    def limit(self, method: Variant) -> Limit:
        return Limit.of(self.seen, len(self.data.split.audit), Settings(method.limit or 1))

    def plan(self, method: Variant) -> planning.EncoderPlan:
        """That of `fit` with these settings. The paper's baselines differ from its method only in their networks."""
        size, rows, is_default = self.protocol.image_size, len(self.seen.split.fit), method.kind == "auto"
        plan = planning.make_plan(
            Settings(method="auto" if is_default else "paper", seed=self.protocol.seed),
            ImageOptions(bits=method.bits),
            self.protocol.encoder if is_default else backbones.UNET,
            size,
            spectrum.lowest(size, size, method.coefficients) if method.coefficients else None,
            self.seen.targets,
            rows,
            self.limit(method).aims(),
            self.limit(method).auc,
        )
        plan = replace(plan, steps=max(self.protocol.training_images // min(BATCH, rows), 1), high_pass=method.radius)
        if method.kind in ("unet", "high-pass", "disco"):
            return replace(plan, method="disco" if method.kind == "disco" else "unet")
        return plan

    def client(self, method: Variant, numbers: int = 0, bits: int = 0) -> nn.Module:
        """Untrained. `numbers` and `bits` are those that the default has chosen."""
        size = self.protocol.image_size
        match method.kind:
            case "raw":
                return nn.Identity()
            case "noise":
                return Noise(method.variance or 0)
            case "lp":
                return LowPass(size, size, self.plan(method).waves)
            case "auto":
                return Codes(Encoder(self.plan(method)), numbers, bits)
        return client_of(self.plan(method))

    def _release(self, client: nn.Module, bits: int) -> Sent:
        size, count = self.protocol.image_size, len(self.data.positions)
        sent = remembered(lambda rows: self.trainer.predict(client, self.images, rows), count)
        example = sent(np.arange(1))
        if example.ndim > 2:  # an image or feature maps, which need no rendering
            return Sent(sent, sent)
        render = Render(size, size, spectrum.lowest(size, size, example.shape[1]))
        return Sent(sent, lambda rows: render(torch.from_numpy(payload.coefficients(sent(rows).numpy(), bits))))

    def saved_client(self, saved: Saved) -> nn.Module:
        client = self.client(saved.method, saved.measured.numbers, saved.measured.bits)
        migrations.reshape(client, saved, self.protocol)
        if saved.method.is_learned:
            self.folder.load_weights(saved.method, "client", client)
        return client

    def _restored(self, saved: Saved) -> Sent:
        return self._release(self.saved_client(saved), saved.measured.bits)

    def _learn(self, method: Variant, progress: Progress) -> tuple[nn.Module, int, nn.Module]:
        """The client, the bits of its numbers, and the task's model."""
        job = job_of(self.seen, self.plan(method), self.folder.file(method, "ckpt"))
        sender = train(job, fabric_for(self.device, self.processes), self.progress)
        if method.kind != "auto":
            return sender.encoder, payload.FLOAT_BITS, sender.task
        evaluate, trainer = partial(trial.evaluate, seed=self.protocol.seed), replace(self.trainer, progress=progress)
        body, offered = payloads(self.seen, job.plan, sender, evaluate, trainer)
        path, limit = path_of(job.plan, sender, body, offered, trainer), self.limit(method)
        releases = [candidate.release for candidate in path.candidates]
        chosen = offered[releases.index(likely(path, limit, progress).release)]
        if limit.excess(chosen.trial) > 0:
            progress.notice("No useful payload stayed under the limit by the room that an audit's interval takes.")
        assert isinstance(sender.encoder, Encoder)
        sender.encoder.parts()[1].load_state_dict(chosen.layer.state_dict())
        return Codes(sender.encoder, chosen.count, chosen.bits), chosen.bits, chosen.server()

    def measure(self, method: Variant) -> Saved:
        """Train it, freeze it, and score its task model and fresh attackers on rows that neither has seen."""
        start, notices = time.monotonic(), Notices(self.progress)
        data, split = self.data, self.data.split
        training = networks.Training(split, self.trainer, self.protocol.training_images)
        with seeded(self.protocol.seed):
            if method.is_learned:
                try:
                    client, bits, task = self._learn(method, notices)
                except TrainingStopped as error:
                    stopped = Measured(name=method.name, title=method.title, stopped=str(error))
                    return Saved(method=method, measured=stopped)
                self.folder.save_weights(method, "client", client)
            else:
                client, task = self.client(method), None
                bits = 8 if method.kind == "raw" else payload.FLOAT_BITS

            release = self._release(client, bits)
            if task is None:
                guesses = networks.by_resnet(release.shown, data.targets, training, "Training the task's model")
                probabilities = [guess.audit for guess in guesses]
            else:
                outputs = self.trainer.predict(task, release.sent, split.audit)
                probabilities = [part.numpy() for part in Heads(data.targets, numbers=False).split(outputs)]
            codes = release.codes and release.codes(np.arange(len(split.person))).numpy()
            network = backbones.classifier_like(self.protocol.encoder)
            leakage, recognised = attack_release(release.shown, codes, data, network, training)
        measured = Measured(
            name=method.name,
            title=method.title,
            numbers=release.sent(np.arange(1)).numel(),
            bits=bits,
            accuracy={
                label.name: accuracy(predicted, label, split.audit)
                for label, predicted in zip(data.targets, probabilities, strict=True)
            },
            leakage=leakage,
            seconds=time.monotonic() - start,
            notices=notices.texts,
        )
        rows = {name: right.tolist() for name, right in recognised.items()} if method.kind == "raw" else {}
        return Saved(method=method, measured=measured, recognised=rows, is_plain=False)

    def attack_by_rebuilding(self, saved: Saved) -> Saved:
        """Adds the reconstruction attack, on the client as it was saved."""
        start, split = time.monotonic(), self.data.split
        images = round(self.protocol.training_images * REBUILDING_SHARE)
        with seeded(self.protocol.seed):
            release = self._restored(saved)
            rebuilt = reconstruct(self.images, release.shown, release.codes, split, self.trainer, images)
        self.folder.save_weights(saved.method, "rebuilder", rebuilt.rebuilder)
        seconds = saved.measured.seconds + time.monotonic() - start
        measured = saved.measured.model_copy(update={"reconstruction": rebuilt.record, "seconds": seconds})
        return saved.model_copy(update={"measured": measured})

    def rebuilt(self, saved: Saved, rows: np.ndarray) -> np.ndarray:
        """What the saved reconstruction attack makes of these images' releases, as bytes."""
        if saved.measured.reconstruction is None:
            return self.data.pixel_file[rows]
        attacker, size = saved.measured.reconstruction.attacker, self.protocol.image_size
        with seeded(self.protocol.seed):
            release = self._restored(saved)
            inputs = release.sent if attacker == DECODER else release.shown
            rebuilder = Rebuilder(attacker, inputs(rows[:1]).shape[1], torch.zeros(3, size, size))
            self.folder.load_weights(saved.method, "rebuilder", rebuilder)
            return as_squares(self.trainer.predict(rebuilder, inputs, rows))
