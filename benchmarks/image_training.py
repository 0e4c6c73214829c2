"""Training speed of the default beside the paper's method, and the reconstruction attack without the filter."""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from veilset.audit.reconstruction import reconstruct
from veilset.data.image_sets import open_images
from veilset.data.roles import Roles
from veilset.images import plan as planning
from veilset.images.adversarial import train
from veilset.networks.training import BATCH, Trainer, fabric_for, seeded
from veilset.progress import NO_BARS, Progress
from veilset.report.gallery import SHOWN, gallery
from veilset.settings import ImageOptions, ReadOptions, Settings
from veilset.workflows.fit_images import REBUILDING
from veilset.workflows.learn_obfuscator import job_of
from veilset.workflows.prepare_images import prepare_images

WARM_UP = 2


class Stopwatch(Progress):
    def track(self, items, stage, total=None):
        self.times = []
        for item in items:
            self.times.append(time.monotonic())
            yield item


def job_for(data, method, steps, folder):
    settings, options, size = Settings(method=method), ImageOptions(), data.pixels.size
    waves = planning.waves_of(settings, options, size, NO_BARS)
    plan = planning.make_plan(
        settings, options, planning.encoder_of(settings, options), size, waves, data.seen.targets, BATCH, [0.58]
    )
    return job_of(data, replace(plan, steps=steps), folder / f"{method}-{steps}.ckpt")


def speed(data, fabric, folder):
    rates = {}
    for method, steps in (("auto", 40), ("paper", 12)):
        train(job_for(data, method, steps, folder), fabric, watch := Stopwatch())
        rates[method] = BATCH / np.diff(watch.times[WARM_UP:]).mean()
        print(f"{method}: {rates[method]:.1f} images a second at {data.pixels.size} px on {fabric.device}")
    print(f"ratio: {rates['auto'] / rates['paper']:.1f}")


def descend(optimiser, loss):
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


def unfiltered(data, fabric, folder, steps, out):
    """The paper's encoder, trained against its adversary with the filter taken out."""
    job = job_for(data, "paper", steps, folder)
    with seeded(0):
        sender, adversary = job.players()
        sender.encoder.backbone.body[-1] = torch.nn.Identity()
        sender.filter.render = lambda images: images
        sending, attacking = sender.optimiser(), torch.optim.Adam(adversary.parameters(), adversary.rate)
        for batch in np.random.default_rng(0).integers(len(job.rows), size=(steps, BATCH)):
            sent, loss = sender(data.images(job.rows[batch]), sender.heads.truth[batch])
            private = adversary.heads.truth[batch]
            descend(sending, loss + adversary.penalty(sent, private))
            descend(attacking, adversary(sent.detach(), private))
        encoder = sender.encoder.eval().requires_grad_(False)
        rebuilt = reconstruct(
            data.images,
            lambda rows: encoder(data.images(rows)),
            None,
            data.question.split,
            Trainer(fabric, 0, NO_BARS),
            REBUILDING["normal"],
        )
    psnr, rows = rebuilt.record.metrics["PSNR"], rebuilt.rows[:SHOWN]
    print(f"without the filter: PSNR {psnr.attack:.2f} dB; the mean image {psnr.mean_image:.2f} dB")
    shown = (data.images(rows), encoder(data.images(rows)), rebuilt.images[:SHOWN])
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(gallery([(images * 255).byte().permute(0, 2, 3, 1).numpy() for images in shown]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "unfiltered"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--target", default="gender")
    parser.add_argument("--sensitive", default="race")
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--steps", type=int, default=30, help="of the unfiltered encoder's training")
    parser.add_argument("--gallery", type=Path, default=Path("build/unfiltered.png"))
    args = parser.parse_args()
    roles, reading = Roles((args.target,), (args.sensitive,)), ReadOptions()
    with tempfile.TemporaryDirectory() as name:
        folder, source = Path(name), open_images(args.data, roles, reading)
        data = prepare_images(
            source, roles, Settings(), reading, args.size, folder / "pixels", NO_BARS, skip_broken=False
        )
        if args.part == "speed":
            speed(data, fabric_for(args.device), folder)
        else:
            unfiltered(data, fabric_for(args.device), folder, args.steps, args.gallery)


if __name__ == "__main__":
    main()
