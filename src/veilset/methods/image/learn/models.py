"""The two sides of adversarial training, for the default method. docs/methods/images.md derives their losses.

No tuning is on record for the constants here. They steer training only: the audit decides what may be released.
"""

from collections.abc import Sequence

import torch
from torch import nn

from veilset import limits
from veilset.data.labels.label import Label
from veilset.methods.image.learn.encoders import Encoder, centred, levels
from veilset.methods.image.learn.plan import EncoderPlan, scores_for
from veilset.methods.image.networks.heads import Heads, small_head
from veilset.methods.image.networks.training import adam

MEMORY = 1024  # images whose codes the small adversary remembers
MOST_MULTIPLIER = 20.0  # of the adversary's penalty. Its inverse is the least
SMALL_GROUP = 50  # remembered images. Among many smaller groups, one always stands out by chance
HEAD_LOSS_WEIGHT = 0.3  # of the task head's loss, beside that of the coefficients read as predictions
LOGIT_PER_DEVIATION = 1.7  # sigmoid(1.7 x) is close to the normal distribution function, so levels fill evenly


class Sender(nn.Module):
    """Trains every candidate payload at once: all counts of coefficients, and a random number of bits each step."""

    masks: torch.Tensor  # counts × coefficients: ones for the coefficients that each candidate sends

    def __init__(self, plan: EncoderPlan, targets: Sequence[Label]) -> None:
        super().__init__()
        self.bits = plan.bits
        self.score_widths = [scores_for(label) for label in targets]
        self.heads = Heads(targets, numbers=True)
        self.encoder = Encoder(plan)
        self.task = small_head(len(plan.waves), self.heads.outputs)
        self.register_buffer("masks", (torch.arange(len(plan.waves)) < torch.tensor(plan.counts)[:, None]).float())

    def optimiser(self) -> torch.optim.Optimizer:
        optimiser = adam(self.encoder.parameters(), self.encoder.backbone.rate, decay=0.05)
        optimiser.add_param_group({"params": self.task.parameters(), "lr": 3e-3})
        return optimiser

    def _as_predictions(self, logits: torch.Tensor) -> torch.Tensor:
        """The first coefficients are taught to be the predictions themselves, so that their levels are calibrated."""
        scores = logits[:, : sum(self.score_widths)].split(self.score_widths, dim=1)
        predictions = []
        for score, is_number in zip(scores, self.heads.is_number, strict=True):
            if is_number:
                predictions.append(score / LOGIT_PER_DEVIATION)
            elif score.shape[1] == 1:  # the log-odds of the second of two classes
                predictions.append(torch.cat([torch.zeros_like(score), score], dim=1))
            else:
                predictions.append(score)
        return torch.cat(predictions, dim=1)

    def forward(self, images: torch.Tensor, truth: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """What is sent, as images × counts × coefficients, and the task's loss."""
        logits = self.encoder(images)
        bits = self.bits[int(torch.randint(len(self.bits), ()))]
        smooth = 2 * logits.sigmoid() - 1
        rounded = smooth + (centred(levels(logits, bits), bits) - smooth).detach()  # gradients pass straight through
        sent = rounded[:, None] * self.masks
        loss = self.heads.loss(self.task(sent.flatten(0, 1)), truth.repeat_interleave(len(self.masks), dim=0))
        if sum(self.score_widths) <= logits.shape[1]:
            loss = HEAD_LOSS_WEIGHT * loss + self.heads.loss(self._as_predictions(logits), truth)
        return sent, loss


class Adversary(nn.Module):
    """A small head on the recent codes, and a Lagrange multiplier λ for each count of coefficients and attribute.

    Each step takes λ ← λ · exp(step size · violation), so the penalty gains weight while the adversary beats the limit.
    """

    rate, rounds = 3e-3, 2  # its learning rate, and its steps for each step of the sender
    prices: torch.Tensor  # λ, as counts × attributes. Checkpoints hold it under this name
    prior: torch.Tensor  # each group's share of the rows, for one attribute after another

    def __init__(self, plan: EncoderPlan, sensitive: Sequence[Label]) -> None:
        super().__init__()
        self.heads = Heads(sensitive, numbers=False)
        self.aims, self.limit = plan.aims, plan.limit
        self.dual_step = max(200 / plan.steps, 0.5)  # so that a short training can reach a high multiplier too
        count = len(plan.waves)
        self.network = nn.Sequential(
            nn.BatchNorm1d(count, track_running_stats=False), small_head(count, self.heads.outputs)
        )
        # Not buffers: DDP would overwrite them with the first process's, and no other's images would be learned from.
        self.codes = torch.zeros(0, len(plan.counts), count)
        self.truth = torch.zeros(0, len(sensitive))
        self.guesses = torch.zeros(0, len(plan.counts), self.heads.outputs)
        self.register_buffer("prices", torch.full((len(plan.counts), len(sensitive)), 1 / MOST_MULTIPLIER))
        shares = [torch.tensor(label.counts() / label.counts().sum(), dtype=torch.float32) for label in sensitive]
        self.register_buffer("prior", torch.cat(shares))

    def get_extra_state(self) -> list[torch.Tensor]:
        return [self.codes, self.truth, self.guesses]

    def set_extra_state(self, state: list[torch.Tensor]) -> None:
        self.codes, self.truth, self.guesses = state

    def _guess(self, sent: torch.Tensor) -> torch.Tensor:
        """Log-probabilities, as images × counts × groups."""
        parts = self.heads.split(self.network(sent.flatten(0, 1)))
        return torch.cat([part.log_softmax(dim=1) for part in parts], dim=1).unflatten(0, sent.shape[:2])

    def penalty(self, sent: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
        """Σ λ · H(π, q) / √counts: the cross-entropy of its guesses q against the groups' shares π.

        Unlike −l_p this is bounded below, at q = π, where the adversary knows nothing. The call also remembers the
        batch and updates λ.
        """
        guesses = self._guess(sent)
        self.codes = _newest_first(sent, self.codes)
        self.truth = _newest_first(truth, self.truth)
        self.guesses = _newest_first(guesses, self.guesses)
        if len(self.truth) >= MEMORY // 4:
            factor = (self.dual_step * self.violation()).exp()
            self.prices = (self.prices * factor).clamp(1 / MOST_MULTIPLIER, MOST_MULTIPLIER)
        by_group = -(guesses * self.prior).mean(dim=0)
        cross_entropy = torch.stack([part.sum(dim=1) for part in by_group.split(self.heads.widths, dim=1)], dim=1)
        return (cross_entropy * self.prices).sum() / len(cross_entropy) ** 0.5

    def violation(self) -> torch.Tensor:
        """max(mean AUC − aim, the worst group's AUC − limit), as counts × attributes.

        The guesses were made before the adversary had learned from those images. A group of n images against m others
        has the Mann-Whitney AUC (mean rank − (n − 1) / 2) / m, with ranks from 0. Without signal its standard error is
        about √((1/n + 1/m) / 12). The worst group is taken half a standard error lower, or three if it is small.
        """
        ranks = self.guesses.argsort(dim=0, stable=True).argsort(dim=0).float()
        by_attribute = zip(ranks.split(self.heads.widths, dim=2), self.truth.T, self.aims, strict=True)
        violations = []
        for group_ranks, groups, aim in by_attribute:
            member = (groups[:, None] == torch.arange(group_ranks.shape[2], device=groups.device)).float()
            inside, outside = member.sum(dim=0), (1 - member).sum(dim=0)
            mean_ranks = (group_ranks * member[:, None]).sum(dim=0) / inside
            aucs = (mean_ranks - (inside - 1) / 2) / outside
            smaller_side = torch.minimum(inside, outside)
            is_measurable = smaller_side >= limits.FEWEST_NAMED
            standard_errors = ((1 / inside + 1 / outside) / 12).sqrt()
            lower_bounds = aucs - standard_errors * torch.where(smaller_side < SMALL_GROUP, 3.0, 0.5)
            mean_auc = aucs[:, is_measurable].nanmean(dim=1).nan_to_num(0.5)
            worst_auc = torch.where(is_measurable, lower_bounds, 0).amax(dim=1)
            violations.append(torch.maximum(mean_auc - aim, worst_auc - self.limit))
        return torch.stack(violations, dim=1)

    def forward(self, sent: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
        """Its loss on the newest images that it remembers, which begin with these."""
        codes, truth = self.codes[: 4 * len(sent)], self.truth[: 4 * len(sent)]
        return self.heads.loss(self._guess(codes).flatten(0, 1), truth.repeat_interleave(codes.shape[1], dim=0))


def _newest_first(batch: torch.Tensor, remembered: torch.Tensor) -> torch.Tensor:
    return torch.cat([batch.detach().float(), remembered.to(batch.device)])[:MEMORY]
