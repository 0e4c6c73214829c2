"""The learner of the vector release: a path of maps that allow ever larger distances between the groups."""

from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from veilset.data.dataset import Dataset
from veilset.methods.vector.learn.features import MOST_INPUTS
from veilset.methods.vector.learn.freeze import freeze
from veilset.methods.vector.learn.problem import Problem, problem_of
from veilset.methods.vector.learn.width import MOST_CORRECTED, best_code
from veilset.methods.vector.release import VectorRelease
from veilset.progress import Progress
from veilset.search.protocol import Candidate, Config, Evaluate, Path
from veilset.search.repeatable import repeatable
from veilset.settings import Effort
from veilset.statistics import auc_at, squared_distance_at
from veilset.trial import Trial


class Work(NamedTuple):
    steps: int  # of training, for each candidate
    trials: int


WORK: dict[Effort, Work] = {"quick": Work(40, 2), "normal": Work(60, 3), "thorough": Work(200, 4)}
# On the path up to each limit's aim, evenly spaced in the distance between the groups. Tuned on FairFace: 40,000 photos
# pass the audit's projection at six sevenths of the aim, and not at the aim.
PLACES = 7
LEAST_AIM = 0.501  # a margin may leave no advantage at all, and training divides by the allowed distance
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
    """The path ends where the forecast alone makes a PASS as likely as not. The search starts one place before.

    `with_noise` is false where the map runs on a device, which can keep no key.
    """
    seed, work, split = config.settings.seed, WORK[config.settings.effort], data.split
    most_width = min(max(MOST_NUMBERS // len(split.person), MOST_CORRECTED), most_width)
    aims = [max(min(limit.aims()), LEAST_AIM) for limit in config.limits]
    ends = [squared_distance_at(aim) ** 0.5 for aim in aims]
    as_release = VectorRelease.maker(data, seed)

    @cache
    def problem(refit: bool) -> Problem:
        with repeatable(seed):
            return problem_of(data, np.concatenate([split.fit, split.validation]) if refit else split.fit)

    @cache
    def trained(distance: float, refit: bool) -> tuple[VectorRelease, list[float]]:
        """With its forecast AUCs. Noise costs more than a narrower code, so only the safer half of the path has any."""
        noise = round(max(1 - 2 * distance / min(ends), 0), 2) if with_noise else 0
        with repeatable(seed):
            code = best_code(problem(refit), distance**2, most_width, work.steps)
        forecasts = [float(auc_at(squared_distance / (1 + noise**2))) for squared_distance in code.forecasts]
        return as_release(freeze(problem(refit), code, noise)), forecasts

    def release(distance: float) -> VectorRelease:
        return trained(distance, config.may_refit)[0]

    @cache
    def trial(distance: float) -> Trial:
        """Validation rows are too few to show a leak that is spread over many moments, so the forecast counts too."""
        tried, forecasts = trained(distance, False)
        attacked = evaluate(tried.transform(data)[tried.columns], data, release=tried)
        return replace(attacked, attack_aucs=tuple(map(max, attacked.attack_aucs, forecasts)))

    for refit in progress.track(sorted({False, config.may_refit}), "Learning the groups"):
        problem(refit)
    distances = sorted({end * place / PLACES for end in ends for place in range(1, PLACES + 1)})
    candidates = [Candidate(partial(release, distance), partial(trial, distance)) for distance in distances]
    return Path(candidates, work.trials, start=len(candidates) - 2)
