"""PDR's three uses: as published, as repaired, and as the short search that finds formulas for scorecards."""

from collections.abc import Sequence

import numpy as np

from veilset.methods.score.pdr import autoencoder, downstream, latent
from veilset.methods.score.pdr.config import PdrConfig
from veilset.methods.score.pdr.knowledge import explore
from veilset.methods.score.pdr.objective import Constrained, Record, Weighted, pareto_front
from veilset.methods.score.pdr.operands import Operands
from veilset.methods.score.pdr.rounded import RoundedSpace
from veilset.methods.score.pdr.simplify import simplified
from veilset.methods.score.pdr.space import Space
from veilset.methods.score.pdr.tokens import Feature, as_set
from veilset.methods.score.release.formula import Bins, Formula, Leaf
from veilset.progress import Progress
from veilset.search.repeatable import repeatable
from veilset.settings import Effort

Outputs = dict[str, Formula]

CEILING_STEP = 0.96  # from one candidate's advantage (AUC − 0.5) to the next safer one's, at most
PROMISING = 12  # formulas that are fitted in each round of the forward selection


def named(formulas: Sequence[Formula]) -> Outputs:
    """A column keeps its name, marked as recoded or rounded. Formulas are numbered."""
    outputs: Outputs = {}
    for number, formula in enumerate(formulas, 1):
        if isinstance(formula, Leaf):
            name = f"{formula.column}_value"
        elif isinstance(formula, Bins) and isinstance(formula.arg, Leaf):
            name = f"{formula.arg.column}_level"
        else:
            name = f"feature_{number}"
        outputs[f"{name}_{number}" if name in outputs else name] = formula
    return outputs


def outputs_of(space: Space, record: Record) -> Outputs:
    return named([space.released(feature) for feature in record.features])


def space_of(rows: Operands, config: PdrConfig, seed: int) -> Space:
    return (RoundedSpace if config.roundings else Space)(rows, config, seed)


def second_phase(space: Space, records: Sequence[Record], rng: np.random.Generator, progress: Progress) -> list[Record]:
    """The generated sets, or the known ones where nothing usable is decoded."""
    known = list(dict.fromkeys(records))
    return latent.generate(autoencoder.train(known, space, rng, progress), known, space) or known


def both_phases(space: Space, progress: Progress) -> tuple[list[Record], list[Record]]:
    """The knowledge base, and the sets that are generated from it."""
    if len(space.sample.data.inputs) > space.config.columns:
        progress.notice(f"The search keeps the {space.config.columns} columns that matter most to the target.")
    with repeatable(space.seed) as rng:
        known = explore(space, rng, progress)
        return known, second_phase(space, known, rng, progress)


def as_published(rows: Operands, effort: Effort, seed: int, progress: Progress) -> Outputs:
    """The best set that phase 2 generates, whatever it leaks."""
    space = space_of(rows, PdrConfig.of(effort), seed)
    _, generated = both_phases(space, progress)
    return outputs_of(space, max(generated, key=Weighted(space.config.privacy_weight).value))


def tightening(space: Space, records: Sequence[Record]) -> list[Record]:
    """The best set at each step of the constraint, simplified, from the safest to the most useful."""
    front = pareto_front(records)
    front = [record for record in front if record.dependence < 1] or front  # at 1, a set exposes some people
    steps, ceiling = [], 1.0
    for record in reversed(front):
        if record.dependence <= ceiling:
            steps.append(simplified(space, record, Constrained(max(record.dependence, 0.5 + 1e-9))))
            ceiling = 0.5 + CEILING_STEP * (record.dependence - 0.5)
    return pareto_front(steps)


def harvest(space: Space, records: Sequence[Record]) -> list[Formula]:
    """The generated features that add most to the original columns, by forward selection over all sets."""
    pool = as_set(feature for record in records for feature in record.features if len(feature) > 1)
    cells = {feature: downstream.octiles(space.values(feature).ranked) for feature in pool}
    chosen: list[Feature] = []
    score, residual = space.fit(space.original)
    while cells and len(chosen) < space.config.formulas:
        promising = sorted(cells, key=lambda feature: -downstream.evidence(cells[feature], residual))[:PROMISING]
        fits = {feature: space.fit((*space.original, *chosen, feature)) for feature in promising}
        chi_squared = max(1 - score, 0.01) / len(residual)  # one unit of it, in R². Each token must earn one
        best = max(promising, key=lambda feature: fits[feature][0] - len(feature) * chi_squared)
        if fits[best][0] - score < downstream.SIGNIFICANT * chi_squared:
            break
        chosen.append(best)
        del cells[best]
        score, residual = fits[best]
    return [space.formula(feature) for feature in chosen]


def formulas(rows: Operands, effort: Effort, seed: int, progress: Progress) -> list[Formula]:
    """Those that add to the columns, from phase 1 with hints."""
    with repeatable(seed) as rng:
        space = space_of(rows, PdrConfig.of(effort, guided=True), seed)
        return harvest(space, explore(space, rng, progress))
