"""Phase 2 of PDR, second half: climb in the latent space under a tightening privacy constraint, and decode."""

from collections.abc import Sequence

import numpy as np
import torch

from veilset.methods.score.pdr.autoencoder import Autoencoder, State, padded
from veilset.methods.score.pdr.objective import Record, objectives
from veilset.methods.score.pdr.space import Space
from veilset.methods.score.pdr.tokens import EOS, PAD, SEP, SOS, FeatureSet, as_set, from_tokens


@torch.no_grad()
def ascend(model: Autoencoder, latent: torch.Tensor, ceilings: Sequence[float]) -> list[torch.Tensor]:
    """Projected gradient ascent from the points `latent`, (points, width): the start, and a step for each ceiling.

    Both evaluators are linear. So a step adds the unit vector along the performance's weights, and the constraint is a
    half-space: the predicted dependence may exceed neither its lowest value so far nor the step's ceiling.
    """
    gain, leak = model.performance.weight[0], model.privacy.weight[0]
    path, bound = [latent], latent @ leak
    for ceiling in ceilings:
        bound = bound.clamp(max=ceiling - float(model.privacy.bias))
        latent = latent + gain / gain.norm()  # each coordinate has about unit variance
        latent = latent - ((latent @ leak - bound).clamp(min=0) / (leak @ leak))[:, None] * leak
        bound = torch.minimum(bound, latent @ leak)
        path.append(latent)
    return path


@torch.no_grad()
def beam_search(model: Autoencoder, latent: torch.Tensor, most_features: int, space: Space) -> list[list[FeatureSet]]:
    """For each point, its likeliest sets. Only tokens that can still end in valid postfix are on offer.

    Each of the points × beam hypotheses tracks the values on its stack, the length of its feature so far, and the
    features that it has written.
    """
    points, beam, size = len(latent), space.config.beam, space.vocabulary.size
    longest = space.config.longest_feature + bool(space.vocabulary.roundings)
    arities = torch.tensor([space.vocabulary.arity(token) for token in range(size)])
    is_formula = torch.arange(size) > EOS
    latent = latent.repeat_interleave(beam, dim=0)
    tokens = torch.full((points * beam, 1), SOS)
    stack, length, written = (torch.zeros(points * beam, dtype=torch.long) for _ in range(3))
    done = torch.zeros(points * beam, dtype=torch.bool)
    log_likelihoods = torch.where(torch.arange(points * beam) % beam == 0, 0.0, -1e6)  # a beam starts as one hypothesis
    state: State | None = None
    while not done.all():
        logits, state = model.decode(latent, tokens[:, -1:], state)
        stack_after = stack[:, None] + 1 - arities
        allowed = is_formula & (stack[:, None] >= arities) & (length[:, None] + stack_after <= longest)
        allowed[:, EOS] = stack == 1
        allowed[:, SEP] = (stack == 1) & (written + 1 < most_features)
        allowed[done] = torch.arange(size) == PAD
        extended = log_likelihoods[:, None] + logits[:, 0].masked_fill(~allowed, -torch.inf).log_softmax(dim=1)
        best = extended.view(points, -1).topk(beam)
        log_likelihoods, token = best.values.flatten(), best.indices.flatten() % size
        parent = (best.indices // size + torch.arange(points)[:, None] * beam).flatten()
        tokens = torch.cat([tokens[parent], token[:, None]], dim=1)
        state = state[0][:, parent], state[1][:, parent]
        stack = torch.where(is_formula[token], stack_after[parent, token], 0)
        length = torch.where(is_formula[token], length[parent] + 1, 0)
        written, done = written[parent] + (token == SEP), done[parent] | (token == EOS)
    sets = [from_tokens(row) for row in tokens.tolist()]
    return [sets[point * beam : (point + 1) * beam] for point in range(points)]


def _best(records: Sequence[Record], space: Space) -> list[Record]:
    """The sets to climb from. Under a constraint, each is the best one left at its own ceiling."""
    left, chosen = list(records), []
    for objective in objectives(space.config, min(space.config.starts, len(records))):
        chosen.append(max(left, key=objective.value))
        left.remove(chosen[-1])
    return chosen


def _ceilings(records: Sequence[Record], space: Space) -> list[float]:
    """Of each step of the climb, in the standard deviations that the privacy evaluator predicts."""
    config = space.config
    if not config.aims:
        return [np.inf] * config.ascent_steps
    dependences = np.array([record.dependence for record in records])
    tightening = np.linspace(config.ceilings(1)[0], min(config.aims), config.ascent_steps)
    return ((tightening - dependences.mean()) / (dependences.std() + 1e-9)).tolist()


def generate(model: Autoencoder, records: Sequence[Record], space: Space) -> list[Record]:
    """The sets that are decoded along the climbs from the best records, each measured on real rows."""
    config = space.config
    with torch.no_grad():
        starts = model.encode(padded([record.features for record in _best(records, space)]))
    path = ascend(model, starts, _ceilings(records, space))
    beams = beam_search(model, torch.cat(path[1:]), max(len(record.features) for record in records), space)
    decoded = (map(space.vocabulary.rounded, beam[rank]) for rank in range(config.beam) for beam in beams)
    usable = (as_set(filter(space.is_usable, features)) for features in decoded)
    distinct = [features for features in dict.fromkeys(usable) if features]
    return [space.measure(features) for features in distinct[: config.decoded_sets]]
