"""Training a sender against its adversary, on one device or several, with a checkpoint to resume from."""

import hashlib
import io
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
import torch
from lightning_fabric import Fabric
from torch import nn
from torch.optim.swa_utils import update_bn

from veilset.data.dataset import Dataset
from veilset.data.formats.pixels import PixelFile
from veilset.data.labels.label import Label
from veilset.errors import InputError
from veilset.files import write_whole
from veilset.methods.image.learn.models import Adversary, Sender
from veilset.methods.image.learn.plan import EncoderPlan
from veilset.methods.image.learn.published import PublishedAdversary, PublishedSender, task_weight
from veilset.methods.image.networks.training import adam, as_images, augment, batches, rise_and_fall, seeded
from veilset.progress import NO_BARS, Progress

CHECKPOINT_SECONDS = 60
COLLAPSE_STEPS = 150  # in a row, in which every image was sent as the same code
COLLAPSED = (
    "Training stopped, as the code has collapsed: every image gets the same one. Check that the images differ, raise "
    "--max-attack-auc, or try another --seed or --encoder."
)


class TrainingStopped(InputError):
    """The same images, settings and seed would stop it again."""


@dataclass(frozen=True)
class Job:
    plan: EncoderPlan
    pixels: PixelFile
    rows: np.ndarray  # of `pixels`; the labels are those of these rows
    targets: Sequence[Label]
    sensitive: Sequence[Label]
    checkpoint: Path
    content: bytes  # a digest of the images
    task_weight: float  # of l_t against l_p, in the published methods

    def fingerprint(self) -> str:
        """The published methods' learning rates are constant, so a longer training continues a shorter one."""
        labels = b"".join(label.standardised().tobytes() for label in (*self.targets, *self.sensitive))
        plan = self.plan if self.plan.method == "auto" else replace(self.plan, steps=0)
        return hashlib.sha256(repr(plan).encode() + labels + self.content).hexdigest()

    def networks(self) -> tuple[PublishedSender | Sender, PublishedAdversary | Adversary]:
        with seeded(self.plan.seed):
            if self.plan.method != "auto":
                return PublishedSender(self.plan, self.targets), PublishedAdversary(self.plan, self.sensitive)
            return Sender(self.plan, self.targets), Adversary(self.plan, self.sensitive)

    def save(self, state: dict[str, Any], step: int) -> None:
        content = io.BytesIO()  # torch's own writer would turn a full disk into an obscure RuntimeError
        torch.save({**state, "step": step, "fingerprint": self.fingerprint()}, content)
        write_whole(self.checkpoint, content.getbuffer())

    def saved(self) -> dict[str, Any] | None:
        """The checkpoint, if it is whole and was made from the same images and settings."""
        try:
            state = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        except (FileNotFoundError, RuntimeError, EOFError, UnpicklingError):
            return None
        return state if state.get("fingerprint") == self.fingerprint() and state["step"] <= self.plan.steps else None


def job_of(data: Dataset, plan: EncoderPlan, checkpoint: Path) -> Job:
    fit, pixels = data.split.fit, data.pixel_file
    targets, sensitive = ([label.take(fit) for label in labels] for labels in (data.targets, data.sensitive))
    content = hashlib.sha256(b"".join(pixels.digests(fit))).digest()
    return Job(plan, pixels, fit, targets, sensitive, checkpoint, content, task_weight(targets, sensitive))


def train(job: Job, fabric: Fabric, progress: Progress) -> PublishedSender | Sender:
    """Trains from the checkpoint, if there is one, to the plan's last step."""
    if (state := job.saved()) is not None:
        progress.notice(
            "Training resumed from its checkpoint.", private=f"at step {state['step']:,} of {job.plan.steps:,}"
        )
    with seeded(job.plan.seed):
        if failure := fabric.launch(partial(_loop, job=job, progress=progress)):  # Fabric refuses frozen arguments
            job.checkpoint.unlink(missing_ok=True)
            raise TrainingStopped(failure)
    sender, state = job.networks()[0], job.saved()
    assert state is not None
    sender.load_state_dict(state["sender"])
    if isinstance(sender, PublishedSender):
        # Its learning rate never falls, so batch normalisation's running statistics lag behind the weights.
        sample = (
            torch.from_numpy(job.pixels[rows]) for _, rows in batches(job.rows, 8, job.plan.seed, 0, job.plan.batch)
        )
        update_bn(map(as_images, sample), nn.Sequential(sender.encoder, sender.task).to(fabric.device), fabric.device)
    return sender.cpu().eval()


def _loop(fabric: Fabric, job: Job, progress: Progress) -> str | None:
    """Runs in each process, and returns why it had to stop, if it had to."""
    plan = job.plan
    sender, adversary = job.networks()
    for network in (sender, adversary):
        network.to(fabric.device).to(memory_format=torch.channels_last)
    sender_optimiser = sender.optimiser()
    adversary_optimiser = adam(adversary.parameters(), adversary.rate)
    rates = [group["lr"] for group in sender_optimiser.param_groups]
    checkpointed: dict[str, Any] = {
        "sender": sender,
        "adversary": adversary,
        "sending": sender_optimiser,
        "attacking": adversary_optimiser,
    }
    start, collapsed_steps, saved_at = 0, 0, time.monotonic()
    if (state := job.saved()) is not None:
        start = state["step"]
        for name, part in checkpointed.items():
            part.load_state_dict(state[name])
    # Only the wrapped networks share gradients between processes.
    shared_sender, shared_adversary = fabric.setup_module(sender), fabric.setup_module(adversary)

    steps = batches(np.arange(len(job.rows)), plan.steps, plan.seed, start, plan.batch)
    bars = progress if fabric.is_global_zero else NO_BARS
    for step, batch in bars.track(steps, "Training the encoder", plan.steps - start):
        torch.manual_seed(plan.seed * 1_000_003 + step)
        batch = batch[: len(batch) - len(batch) % fabric.world_size][fabric.global_rank :: fabric.world_size]
        images = as_images(torch.from_numpy(job.pixels[job.rows[batch]]).to(fabric.device))
        targets = sender.heads.truth[batch].to(fabric.device)
        private = adversary.heads.truth[batch].to(fabric.device)
        if plan.method == "auto":
            images = augment(images)
            for group, rate in zip(sender_optimiser.param_groups, rates, strict=True):
                group["lr"] = rate * rise_and_fall(step, plan.steps)

        sent, task_loss = shared_sender(images, targets)
        sender_optimiser.zero_grad()
        if isinstance(adversary, PublishedAdversary):
            adversary_optimiser.zero_grad()
            # The adversary reverses the gradient that it passes back, so the encoder descends w · l_t − l_p.
            loss = job.task_weight * task_loss + shared_adversary(sent, private)
            fabric.backward(loss, model=shared_sender)
            adversary_optimiser.step()
        else:
            adversary.requires_grad_(False)
            with fabric.autocast():
                loss = task_loss + adversary.penalty(sent, private)
            fabric.backward(loss, model=shared_sender)
            adversary.requires_grad_(True)
            for _ in range(adversary.rounds):
                adversary_optimiser.zero_grad()
                fabric.backward(shared_adversary(sent.detach(), private), model=shared_adversary)
                adversary_optimiser.step()
        sender_optimiser.step()

        health = torch.stack([loss.detach(), (sent.detach() - sent.detach()[:1]).abs().max()])
        loss_everywhere, spread = torch.as_tensor(fabric.all_reduce(health)).tolist()
        if not np.isfinite(loss_everywhere):
            return f"Training stopped at step {step + 1}, as the loss is not a number. Try another --seed or --encoder."
        collapsed_steps = collapsed_steps + 1 if spread < 1e-6 else 0
        if collapsed_steps == COLLAPSE_STEPS:
            return COLLAPSED
        if fabric.is_global_zero and (time.monotonic() - saved_at >= CHECKPOINT_SECONDS or step + 1 == plan.steps):
            job.save({name: part.state_dict() for name, part in checkpointed.items()}, step + 1)
            saved_at = time.monotonic()
    return None
