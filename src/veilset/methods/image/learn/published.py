"""The two sides of adversarial training as published: the paper's method, and the methods that it is compared with."""

from collections.abc import Sequence
from itertools import product

import torch
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score
from torch import nn

from veilset.data.labels.label import Label
from veilset.methods.image.learn.encoders import Encoder
from veilset.methods.image.learn.plan import EncoderPlan
from veilset.methods.image.learn.unlearned import HighPass
from veilset.methods.image.networks import backbones
from veilset.methods.image.networks.filters import Render
from veilset.methods.image.networks.heads import Heads
from veilset.methods.image.networks.training import adam
from veilset.methods.image.networks.unet import UNet

PRUNED = 0.65  # the share of its channels that DISCO withholds


def task_weight(targets: Sequence[Label], sensitive: Sequence[Label]) -> float:
    """The weight w in the encoder's loss w · l_t − l_p, where the paper has 1.

    Against the best readers of a release z, l_t is the entropy H(t | z) and l_p is H(p | z). So sending the target t
    in place of nothing lowers l_t by H(t), but also lowers l_p by the mutual information I(t; p). Where p determines
    t, as CIFAR-10's class does `living`, the two cancel, and l_t − l_p gives no reason to send the target at all.

        w = 1 + I(t; p) / H(t)

    makes the target worth H(t) again. Several labels are summed over, as their losses are. The weight is rounded to a
    tenth, so that labels that are nearly independent get exactly the paper's loss.
    """
    shared_information = 0.0
    for target, attribute in product(targets, sensitive):
        known = target.known & attribute.known
        if known.any():
            shared_information += mutual_info_score(target.codes[known], attribute.codes[known])
    target_entropy = sum(entropy(target.counts()) for target in targets)
    return round(1 + float(shared_information / target_entropy), 1) if target_entropy > 0 else 1.0


class Pruning(nn.Module):
    """DISCO's client: the front of a ResNet-18, and the back of another, which scores each image's channels."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.front, self.pruned = backbones.resnet18_front(size), PRUNED
        self.filter = nn.Sequential(backbones.resnet18_back(64, size), nn.Unflatten(1, (-1, 1, 1)))

    def parts(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The feature maps, and a mask of ones and zeros through which gradients pass straight to the scores."""
        maps = self.front(images).float()
        scores = self.filter(maps.detach()).float().sigmoid()
        kept = scores.topk(round((1 - self.pruned) * scores.shape[1]), dim=1).indices
        return maps, torch.zeros_like(scores).scatter(1, kept, 1) + (scores - scores.detach())

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.mul(*self.parts(images))


def client_of(plan: EncoderPlan) -> nn.Module:
    """From an image to what is sent."""
    if plan.method == "disco":
        return Pruning(plan.size)
    if plan.method == "paper":
        return Encoder(plan)
    unet = backbones.Backbone(nn.Sequential(UNet(), nn.Sigmoid()), plan.size, 1e-4)
    return unet if plan.high_pass is None else nn.Sequential(unet, HighPass(plan.size, plan.high_pass))


def _reader(plan: EncoderPlan, outputs: int) -> nn.Module:
    """A ResNet-18 on what is sent, or as much of one as DISCO's client has left over."""
    if plan.method == "disco":
        return backbones.resnet18_back(outputs, plan.size)
    network = backbones.resnet18(outputs, plan.size)
    return nn.Sequential(Render(plan.size, plan.size, plan.waves), network) if plan.method == "paper" else network


class PublishedSender(nn.Module):
    def __init__(self, plan: EncoderPlan, targets: Sequence[Label]) -> None:
        super().__init__()
        self.heads = Heads(targets, numbers=True)
        self.encoder, self.task = client_of(plan), _reader(plan, self.heads.outputs)

    def optimiser(self) -> torch.optim.Optimizer:
        optimiser = adam(self.encoder.parameters(), 1e-3 if isinstance(self.encoder, Pruning) else 1e-4)
        optimiser.add_param_group({"params": self.task.parameters(), "lr": 1e-3})
        return optimiser

    def forward(self, images: torch.Tensor, truth: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """What is sent, and the task's loss. In DISCO only the filter learns from the adversary."""
        if isinstance(self.encoder, Pruning):
            maps, mask = self.encoder.parts(images)
            return maps.detach() * mask, self.heads.loss(self.task(maps * mask), truth)
        sent = self.encoder(images)
        return sent, self.heads.loss(self.task(sent), truth)


class PublishedAdversary(nn.Module):
    rate = 1e-3

    def __init__(self, plan: EncoderPlan, sensitive: Sequence[Label]) -> None:
        super().__init__()
        self.heads = Heads(sensitive, numbers=False)
        self.network = _reader(plan, self.heads.outputs)

    def forward(self, sent: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
        """l_p. Its gradient reaches the sender reversed, so one pass serves this side's l_p and that side's −l_p."""
        gradient_reversed = sent.detach() - (sent - sent.detach())  # the values of `sent`, with a derivative of −1
        return self.heads.loss(self.network(gradient_reversed), truth)
