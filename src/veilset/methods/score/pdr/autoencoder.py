"""Phase 2 of PDR, first half: an LSTM autoencoder of feature sets, trained jointly with two linear evaluators."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from veilset.methods.score.pdr.objective import Record
from veilset.methods.score.pdr.space import Space
from veilset.methods.score.pdr.tokens import PAD, FeatureSet, to_tokens
from veilset.progress import NO_BARS, Progress

State = tuple[torch.Tensor, torch.Tensor]


def padded(sets: Sequence[FeatureSet]) -> torch.Tensor:
    return pad_sequence([torch.tensor(to_tokens(features)) for features in sets], batch_first=True, padding_value=PAD)


def _shuffled(features: FeatureSet, rng: np.random.Generator) -> FeatureSet:
    return tuple(features[i] for i in rng.permutation(len(features)))


class Autoencoder(nn.Module):
    """`performance` and `privacy` are the evaluators. They predict a set's score and dependence, both standardised."""

    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(tokens, width // 2)
        self.encoder = nn.LSTM(width // 2, width, batch_first=True)
        self.normalise = nn.BatchNorm1d(width)  # sets share most of their tokens; this magnifies where they differ
        self.decoder = nn.LSTM(width // 2 + width, width, batch_first=True)
        self.next_token = nn.Linear(width, tokens)
        self.performance = nn.Linear(width, 1)
        self.privacy = nn.Linear(width, 1)

    def encode(self, tokens: torch.Tensor) -> torch.Tensor:
        """From (sets, tokens) to latent points, (sets, width)."""
        outputs = self.encoder(self.embedding(tokens))[0]
        return self.normalise((outputs * (tokens != PAD)[..., None]).sum(dim=1))

    def decode(
        self, latent: torch.Tensor, tokens: torch.Tensor, state: State | None = None
    ) -> tuple[torch.Tensor, State]:
        """Logits for the token that follows each of `tokens`."""
        inputs = torch.cat([self.embedding(tokens), latent[:, None].expand(-1, tokens.shape[1], -1)], dim=2)
        outputs, after = self.decoder(inputs, state)
        return self.next_token(outputs), after


def train(
    records: Sequence[Record], space: Space, rng: np.random.Generator, progress: Progress = NO_BARS
) -> Autoencoder:
    """The encoder reads a shuffled set, and the decoder writes it in its one sorted order."""
    config = space.config
    measured = torch.tensor([[record.score, record.dependence] for record in records], dtype=torch.float32)
    measured = (measured - measured.mean(dim=0)) / (measured.std(dim=0, correction=0) + 1e-9)
    model, steps = Autoencoder(space.vocabulary.size, config.width), config.autoencoder_steps
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, config.autoencoder_rate, steps, pct_start=0.1)
    for _ in progress.track(range(steps), "Learning the latent space"):
        drawn = rng.integers(len(records), size=config.batch)
        sets = [records[i].features for i in drawn]
        latent = model.encode(padded([_shuffled(features, rng) for features in sets]))
        goal = padded(sets)
        logits = model.decode(latent, goal[:, :-1])[0]
        losses = [
            nn.functional.cross_entropy(logits.flatten(0, 1), goal[:, 1:].flatten(), ignore_index=PAD),
            nn.functional.mse_loss(model.performance(latent)[:, 0], measured[drawn, 0]),
            nn.functional.mse_loss(model.privacy(latent)[:, 0], measured[drawn, 1]),
        ]
        optimiser.zero_grad()
        (torch.stack(losses) @ torch.tensor(config.loss_weights)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    return model.eval()
