"""From a table to a path of feature sets, by the repaired PDR."""

from functools import cache

import numpy as np

from veilset.data.dataset import Dataset
from veilset.errors import InputError
from veilset.methods.score.learn import learner
from veilset.methods.score.learn.candidates import MOST_VALIDATION_ROWS, recipe_of
from veilset.methods.score.learn.efforts import WORK
from veilset.methods.score.pdr import reprogramming
from veilset.methods.score.pdr.config import PdrConfig
from veilset.methods.score.pdr.objective import Record
from veilset.methods.score.pdr.operands import Operands
from veilset.progress import Progress
from veilset.search.protocol import Candidate, Config, Evaluate, Path
from veilset.trial import LEAST_SHARE_OF_GAIN

# A score goes with the square of the gain over chance. The audit asks for a share of the raw data's gain, and the
# safest candidate keeps half as much again, since the search's figure is only an estimate.
LEAST_SHARE_OF_SCORE = (1.5 * LEAST_SHARE_OF_GAIN) ** 2


def learn(data: Dataset, config: Config, evaluate: Evaluate, progress: Progress) -> Path:
    """The search reads the fitting rows alone, so a trial on the validation rows is not flattered by it."""
    settings = config.settings
    if settings.method == "paper":
        return learner.learn(data, config, evaluate, progress)
    data = data.sample(WORK[settings.effort].rows, MOST_VALIDATION_ROWS)
    rows = Operands(data, len(data.split.fit))
    aims = [min(limit.aims()) for limit in config.limits]
    exposure = max(limit.settings.exposure_limit for limit in config.limits)
    search = PdrConfig.repaired(settings.effort, aims, len(np.unique(rows.person)), exposure)
    space = reprogramming.space_of(rows, search, settings.seed)
    if not space.original:
        raise InputError("No input column varies among enough people to make a feature of it. Give more rows.")
    known, generated = reprogramming.both_phases(space, progress)
    steps = reprogramming.tightening(space, known + generated)
    useful = [record for record in steps if record.score >= LEAST_SHARE_OF_SCORE * steps[-1].score] or steps

    def candidate(record: Record) -> Candidate:
        recipe = recipe_of(reprogramming.outputs_of(space, record), data)
        return Candidate(lambda: recipe, cache(lambda: evaluate(recipe.transform(data)[recipe.columns], data)))

    return Path([candidate(record) for record in useful])
