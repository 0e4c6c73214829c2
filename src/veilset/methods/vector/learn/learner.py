"""The learner of the vector release: a path of maps that allow ever larger gaps between the groups."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from veilset.data.dataset import Dataset
from veilset.methods.vector.learn.distances import auc_at, distance_at
from veilset.methods.vector.learn.features import MOST_INPUTS
from veilset.methods.vector.learn.freeze import freeze
from veilset.methods.vector.learn.problem import Problem, problem_of
from veilset.methods.vector.learn.width import MOST_CORRECTED, best_code
from veilset.methods.vector.release import VectorRelease
from veilset.progress import Progress
from veilset.search.protocol import Candidate, Config, Evaluate, Path
from veilset.search.repeatable import repeatable
from veilset.settings import Effort
from veilset.trial import Trial

EFFORTS: dict[Effort, tuple[int, int]] = {"quick": (40, 2), "normal": (70, 3), "thorough": (200, 6)}  # steps, trials
PLACES = 20  # on the path up to the limit, evenly spaced in the distance between the groups
MOST_NUMBERS = 8_000_000  # released for the fitting and validation rows. An attack holds some hundred bytes for each


def learn(
    data: Dataset,
    config: Config,
    evaluate: Evaluate,
    progress: Progress,
    *,
    most_width: int = MOST_INPUTS,
    with_noise: bool = True,
) -> Path:
    """`with_noise` is false where the map runs on a device, which can keep no key."""
    seed, (steps, trials), split = config.settings.seed, EFFORTS[config.settings.effort], data.split
    most_width = min(max(MOST_NUMBERS // len(split.person), MOST_CORRECTED), most_width)
    distances = [distance_at(limit.auc) for limit in config.limits]
    as_release = VectorRelease.maker(data, seed)

    @cache
    def problem(refit: bool) -> Problem:
        with repeatable(seed):
            return problem_of(data, np.concatenate([split.fit, split.validation]) if refit else split.fit)

    @cache
    def made(place: int, refit: bool) -> tuple[VectorRelease, list[float]]:
        """Noise costs more than a narrower code, so only the safer half of the path has any."""
        noise = round(max(1 - 2 * place / PLACES, 0), 2) * with_noise
        with repeatable(seed):
            code = best_code(problem(refit), (min(distances) * place / PLACES) ** 2, most_width, steps)
        return as_release(freeze(problem(refit), code, noise)), [auc_at(gap / (1 + noise**2)) for gap in code.forecasts]

    def release(place: int) -> VectorRelease:
        return made(place, config.may_refit)[0]

    @cache
    def trial(place: int) -> Trial:
        """Validation rows are too few to show a leak that is spread over many moments, so the forecast counts too."""
        one, forecasts = made(place, False)
        found = evaluate(one.transform(data)[one.columns], data, release=one)
        return replace(found, attack_aucs=tuple(map(max, found.attack_aucs, forecasts)))

    for refit in progress.track(sorted({False, config.may_refit}), "Learning the groups"):
        problem(refit)
    places = range(2, round(PLACES * max(distances) / min(distances)) + 1)
    trials += (len(places) // PLACES).bit_length()  # several limits make a longer path, which takes more halvings
    return Path([Candidate(partial(release, one), partial(trial, one)) for one in places], trials, PLACES * 2 // 3)
