"""One method of the image paper, trained and then attacked, to a plateau or for a fixed number of epochs.

The figures go to OUT/METHOD.json as they come, and a second call goes on from there. `plateau_report.py` shows them.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import numpy as np
import polars as pl
import torch
from torch import nn
from torch.optim.swa_utils import update_bn

from veilset.audit import attack
from veilset.audit.features.views import Views
from veilset.data.labels.roles import Roles
from veilset.data.labels.splits import Split
from veilset.data.sources.source import open_source
from veilset.experiments.comparison_folder import Folder, Protocol
from veilset.experiments.image_methods import Variant, methods_of, noise_variance
from veilset.experiments.method_runner import MethodRunner
from veilset.methods.image.attacks.networks import principal_components, resnet_for
from veilset.methods.image.attacks.reconstruction import reconstruct
from veilset.methods.image.learn.adversarial import job_of, train
from veilset.methods.image.networks.filters import Render
from veilset.methods.image.networks.training import adam, batches, seeded
from veilset.progress import NO_BARS
from veilset.settings import ImageOptions, ReadOptions, Settings

CHOOSING = 0.3  # of the test images choose epochs and attackers, and the rest are scored
RATE = 1e-3  # the paper's, for every ResNet-18


def runner_for(args, folder):
    parts = [pl.read_parquet(args.train, n_rows=args.train_images), pl.read_parquet(args.test, n_rows=args.test_images)]
    roles, reading = Roles((args.target,), (args.sensitive,)), ReadOptions()
    source = open_source(pl.concat(parts), roles, reading)
    data = source.prepare(roles, Settings(images=ImageOptions(size=args.size)), folder, NO_BARS)
    rows = np.arange(len(data.positions))
    test = np.random.default_rng(0).permutation(rows[parts[0].height :])
    data = replace(data, split=Split(rows[: parts[0].height], *np.split(test, [int(CHOOSING * len(test))]), rows))
    protocol = Protocol(
        columns=roles, reading=reading, skip_broken=False, image_size=args.size, rows=None, encoder="", seed=args.seed
    )
    return MethodRunner(data, protocol, Folder(args.out), NO_BARS, args.device)


class Experiment:
    def __init__(self, args, runner):
        self.args, self.runner, self.split, self.fabric = args, runner, runner.data.split, runner.trainer.fabric
        settings = {"variance": noise_variance(args.size), "papers": args.coefficients, "limits": [], "bits": None}
        (self.method,) = methods_of([args.method], **settings) or [Variant("high-pass", radius=args.high_pass)]
        self.path = args.out / f"{self.method.name}.json"
        self.record = json.loads(self.path.read_text()) if self.path.exists() else {"title": str(self.method)}
        self.images = runner.images(np.arange(len(self.split.person))).to(self.fabric.device)

    def note(self, **figures):
        self.record |= figures
        self.path.write_text(json.dumps(self.record))

    @torch.no_grad()
    def outputs(self, model, inputs):
        return torch.cat([model.to(inputs.device).eval()(part) for part in inputs.split(500)])

    def accuracies(self, epoch, model, inputs, label):
        point = {"epoch": epoch}
        for name, rows in (("choosing", self.split.validation), ("scored", self.split.audit)):
            point[name] = attack.accuracy(self.outputs(model, inputs[rows]).cpu().numpy(), label, rows)
        return point

    def resnet_epochs(self, inputs, label):
        """A fresh ResNet-18's accuracies after each epoch, and its optimiser's settings."""
        fit, size = self.split.fit, self.args.batch
        torch.manual_seed(self.args.seed)
        model = resnet_for(inputs, len(label.groups)).to(inputs.device, memory_format=torch.channels_last)
        optimiser, truth = adam(model.parameters(), RATE), torch.tensor(label.codes, device=inputs.device)
        for epoch in count(1):
            model.train()
            shuffled = np.stack([rows for _, rows in batches(fit, len(fit) // size, epoch - 1, size=size)])
            for rows in torch.tensor(shuffled, device=inputs.device):
                optimiser.zero_grad()
                with self.fabric.autocast():
                    loss = nn.functional.cross_entropy(model(inputs[rows]), truth[rows])
                loss.backward()
                optimiser.step()
            update_bn((inputs[rows] for _, rows in batches(fit, 8, 0, size=size)), model)
            yield self.accuracies(epoch, model, inputs, label), optimiser.param_groups[0]

    def attack_until_plateau(self, inputs, label):
        """When `patience` epochs bring no gain, the learning rate falls to a tenth. The second time, training ends."""
        best, idle = 0, 0
        for point, settings in self.resnet_epochs(inputs, label):
            yield point
            idle = 0 if point["choosing"] > best else idle + 1
            best = max(best, point["choosing"])
            if idle == self.args.patience:
                if settings["lr"] < RATE:
                    return
                settings["lr"], idle = RATE / 10, 0

    def attack_for_fixed_epochs(self, inputs, label):
        """The last epoch runs at a tenth of the learning rate."""
        epochs = self.args.attack_epochs
        for point, settings in islice(self.resnet_epochs(inputs, label), epochs):
            yield point
            if point["epoch"] == epochs - 1:
                settings["lr"] = RATE / 10

    def chosen(self):
        """The most useful of the epochs that are multiples of --every, in the later half of training."""
        points = [point for point in self.record["utility"] if point["epoch"] % self.args.every == 0]
        return max(points[len(points) // 2 :], key=lambda point: point["choosing"])

    @torch.no_grad()
    def as_in_training(self, job):
        """The checkpoint on the choosing images, with each batch's own statistics and in training's precision.

        If accuracy here differs from `choosing`, the fault lies in evaluation. `spread` is the root mean square
        distance of a release from the mean release, where pixels run from 0 to 1.
        """
        (target,), (sensitive,), rows = self.runner.data.targets, self.runner.data.sensitive, self.split.validation
        state, device = job.saved(), self.fabric.device
        sender, adversary = job.networks()
        for name, network in (("sender", sender), ("adversary", adversary)):
            network.load_state_dict(state[name])
            network.to(device, memory_format=torch.channels_last).train()
        with self.fabric.autocast():
            sent = [sender.encoder(part) for part in self.images[rows].tensor_split(len(rows) // self.args.batch)]
            task_logits = torch.cat([sender.task(part) for part in sent]).float().cpu()
            adversary_logits = torch.cat([adversary.network(part) for part in sent]).float().cpu()
        return {
            "with batch statistics": attack.accuracy(task_logits.numpy(), target, rows),
            "l_t": float(nn.functional.cross_entropy(task_logits, torch.tensor(target.codes[rows]).long())),
            "l_p": float(nn.functional.cross_entropy(adversary_logits, torch.tensor(sensitive.codes[rows]).long())),
            "spread": float(torch.cat(sent).float().var(dim=0).mean().sqrt()),
        }

    def trained_client(self):
        args, runner, points = self.args, self.runner, self.record.get("utility", [])
        plan = replace(runner.plan(self.method), batch=args.batch)
        job = job_of(runner.data, plan, self.path.with_suffix(".ckpt"))
        if args.task_weight:
            job = replace(job, task_weight=args.task_weight)
        for epoch in range(args.every * (len(points) + 1), args.epochs + 1, args.every):
            steps = epoch * (len(job.rows) // args.batch)
            job = replace(job, plan=replace(plan, steps=steps))
            sender = train(job, self.fabric, NO_BARS)
            runner.folder.save_weights(self.method, f"epoch{epoch}", sender.encoder)
            model = nn.Sequential(sender.encoder, sender.task)
            point = self.accuracies(epoch, model, self.images, runner.data.targets[0])
            points.append(point | self.as_in_training(job))
            self.record = {"title": self.record["title"]}  # attacks on an earlier epoch are void
            self.note(utility=points)
        client = runner.client(self.method)
        runner.folder.load_weights(self.method, f"epoch{self.chosen()['epoch']}", client)
        return client

    def run(self):
        args, runner, method = self.args, self.runner, self.method
        (target,), (sensitive,) = runner.data.targets, runner.data.sensitive
        sent = self.outputs(self.trained_client() if method.is_learned else runner.client(method), self.images)
        has_codes = sent.ndim == 2
        shown = self.outputs(Render(args.size, args.size, runner.plan(method).waves), sent) if has_codes else sent
        if not method.is_learned and len(self.record.get("utility", [])) < args.epochs:
            self.note(utility=[point for point, _ in islice(self.resnet_epochs(shown, target), args.epochs)])
        self.note(chosen=self.chosen())
        if not self.record.get("levelled off"):
            points = []
            attacker = self.attack_for_fixed_epochs if args.attack_epochs else self.attack_until_plateau
            for point in attacker(shown, sensitive):
                points.append(point)
                self.note(attack=points)
            self.note(**{"levelled off": True})
        if "audit" not in self.record and method.kind != "raw":
            codes = sent.cpu().numpy() if has_codes else principal_components(lambda rows: sent[rows].cpu(), self.split)
            outcome = attack.attack(Views(pl.DataFrame(codes, orient="row")), sensitive, self.split, args.seed)
            self.note(audit={"accuracy": outcome.accuracy, "auc": outcome.chosen.auc, "attacker": outcome.chosen.name})
        if args.rebuild and "reconstruction" not in self.record:
            codes = (lambda rows: sent[rows]) if has_codes else None
            rebuilt = reconstruct(
                runner.images, lambda rows: shown[rows], codes, self.split, runner.trainer, args.rebuild
            )
            self.note(reconstruction=rebuilt.record.model_dump()["metrics"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument(
        "--method", choices=["raw", "noise", "lp", "unet", "disco", "paper", "high-pass"], required=True
    )
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--target", default="living")
    parser.add_argument("--sensitive", default="label")
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--coefficients", type=int, default=15, help="the paper keeps 15 of CIFAR-10, and 27 of faces")
    parser.add_argument("--high-pass", type=float, default=0.95)
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--every", type=int, default=5, help="epochs between two measurements of utility")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--patience", type=int, default=4, help="epochs without a gain that the attacker sits out")
    parser.add_argument("--attack-epochs", type=int, help="train the attacker so long, in place of --patience")
    parser.add_argument("--train-images", type=int, help="use only the first so many")
    parser.add_argument("--task-weight", type=float, help="of l_t against l_p; the paper's is 1")
    parser.add_argument("--test-images", type=int, help="use only the first so many")
    parser.add_argument("--rebuild", type=int, default=0, help="images that the reconstruction attack trains on")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, seeded(args.seed):
        Experiment(args, runner_for(args, Path(folder))).run()


if __name__ == "__main__":
    main()
