"""Devices, batches and a plain training loop."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins import MixedPrecision
from lightning_fabric.plugins.environments import LightningEnvironment
from torch import nn

from veilset.data.formats.pixels import PixelFile
from veilset.errors import InputError
from veilset.methods.image.networks import backbones
from veilset.progress import Progress
from veilset.settings import Device, Effort

BATCH = 64
REMEMBERED_BYTES = 1_000_000_000

# Images to train on, and the fewest and most epochs that this may come to.
WORK: dict[Effort, tuple[int, int, int]] = {
    "quick": (25_000, 1, 8),
    "normal": (120_000, 2, 25),
    "thorough": (600_000, 10, 80),
}
PARTLY_FROZEN_SHARE = 0.55  # of normal effort, for the default network. It keeps a fit to half a thawed one's time

Inputs = Callable[[np.ndarray], torch.Tensor]  # from row numbers to a batch


class _ThisMachine(LightningEnvironment):
    """Processes start here and meet here, whatever SLURM, MPI or torchrun have put into the environment."""

    creates_processes_externally = False
    main_address = "127.0.0.1"

    def node_rank(self) -> int:
        return 0


class _ExactInputs(MixedPrecision):
    """Fabric would round a network's inputs to bfloat16, in which 0.5 and 0.5015 are one number."""

    def convert_input(self, data: Any) -> Any:
        return data


def has_bfloat16(device: str) -> bool:
    """In hardware. Where it is emulated, it is far slower than single precision."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "cpu" and torch.cpu._is_avx512_bf16_supported()


def fabric_for(device: Device, processes: int = 1) -> Fabric:
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": processes}
    name = next(name for name, count in counts.items() if count) if device == "auto" else device
    if counts[name] < processes:
        raise InputError(
            f"This machine has {counts[name]} {name} devices, and {processes} are needed. Try --device cpu."
        )
    if processes > 1 and (hasattr(sys, "ps1") or sys.flags.interactive):
        raise InputError("Several processes cannot be started from a notebook or prompt. Use one, or run a script.")
    plugins: list[Any] = [_ThisMachine(), *([_ExactInputs("bf16-mixed", name)] if has_bfloat16(name) else [])]
    strategy = "ddp_spawn" if processes > 1 else "auto"
    return Fabric(accelerator=name, strategy=strategy, devices=processes, plugins=plugins)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Leaves the caller's random state as it was. TF32, in which CUDA convolves by default, has half precision."""
    with torch.random.fork_rng(), torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        torch.manual_seed(seed)
        yield


def as_images(squares: torch.Tensor) -> torch.Tensor:
    """From rows × size × size × 3 bytes to channels first, from 0 to 1."""
    return squares.permute(0, 3, 1, 2).float() / 255


def images_of(pixels: PixelFile) -> Inputs:
    return lambda rows: as_images(torch.from_numpy(pixels[rows]))


def as_squares(images: torch.Tensor) -> np.ndarray:
    return (images.clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1).numpy()


def augment(images: torch.Tensor) -> torch.Tensor:
    """A mirror image half of the time, and a small shift."""
    size, pad = images.shape[2], max(images.shape[2] // 16, 1)
    images = torch.where((torch.rand(len(images), 1, 1, 1) < 0.5).to(images.device), images, images.flip(3))
    top, left = torch.randint(2 * pad + 1, (2,)).tolist()
    shifted = nn.functional.pad(images, (pad,) * 4, "reflect")[:, :, top : top + size, left : left + size]
    return shifted.contiguous(memory_format=torch.channels_last)


def remembered(inputs: Inputs, count: int) -> Inputs:
    """Computes each of `count` rows once, if memory can hold them all. Otherwise it computes them each time."""
    example = inputs(np.arange(1))
    if count * example.nbytes > REMEMBERED_BYTES:
        return inputs
    values, known = example.new_empty((count, *example.shape[1:])), np.zeros(count, bool)

    def recall(rows: np.ndarray) -> torch.Tensor:
        new = rows[~known[rows]]
        if len(new):
            values[new], known[new] = inputs(new), True
        return values[rows]

    return recall


def batches(
    rows: np.ndarray, steps: int, seed: int, start: int = 0, size: int = BATCH
) -> Iterator[tuple[int, np.ndarray]]:
    """Full batches, shuffled anew each epoch. A step's batch depends on its number alone, so training can resume."""
    size = min(size, len(rows))
    per_epoch = len(rows) // size
    for step in range(start, steps):
        epoch, place = divmod(step, per_epoch)
        if step == start or not place:
            order = np.random.default_rng([seed, epoch]).permutation(rows)
        yield step, order[place * size : (place + 1) * size]


def images_to_train_on(effort: Effort, rows: int, epochs: int | None, network: str | None = None) -> int:
    if epochs:
        return rows * epochs
    images, fewest, most = WORK[effort]
    share = PARTLY_FROZEN_SHARE if (network, effort) == (backbones.DEFAULT, "normal") else 1
    return round(share * min(max(images, fewest * rows), most * rows))


def rise_and_fall(step: int, steps: int) -> float:
    """The share of the full learning rate: up in a line over the first tenth of the steps, then down to 0."""
    return min((step + 1) / (0.1 * steps + 1), (steps - step) / (0.9 * steps), 1)


def adam(parameters: Iterable[nn.Parameter], rate: float, decay: float = 0.0) -> torch.optim.Optimizer:
    return torch.optim.AdamW(parameters, rate, weight_decay=decay, fused=True)


@dataclass(frozen=True)
class Trainer:
    fabric: Fabric
    seed: int
    progress: Progress

    def fit(
        self,
        model: nn.Module,
        inputs: Inputs,
        loss: Callable[[torch.Tensor, np.ndarray], torch.Tensor],
        rows: np.ndarray,
        *,
        images: int,
        rate: float,
        stage: str,
    ) -> None:
        """Show `model` about `images` of `rows`. `loss` takes its outputs and their row numbers."""
        steps = max(images // min(BATCH, len(rows)), 1)
        model.to(self.fabric.device).to(memory_format=torch.channels_last).train()
        optimiser = adam(model.parameters(), rate, 0.05)
        for step, batch in self.progress.track(batches(rows, steps, self.seed), stage, steps):
            optimiser.param_groups[0]["lr"] = rate * rise_and_fall(step, steps)
            with self.fabric.autocast():
                outputs = model(inputs(batch).to(self.fabric.device))
            value = loss(outputs.float(), batch)
            if not value.isfinite():
                raise InputError(f"{stage} stopped, as its loss is not a number. Try another --seed or --device cpu.")
            optimiser.zero_grad()
            value.backward()
            optimiser.step()

    @torch.no_grad()
    def predict(self, model: nn.Module, inputs: Inputs, rows: np.ndarray) -> torch.Tensor:
        model.to(self.fabric.device).eval()
        parts = (rows[start : start + BATCH] for start in range(0, len(rows), BATCH))
        return torch.cat([model(inputs(part).to(self.fabric.device)).float().cpu() for part in parts])
