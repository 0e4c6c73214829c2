"""What each stage of the table learner adds. Each of the three searches may measure 220 feature sets."""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from protocol import TABLES, Results, Task, markdown, read

from veilset.progress import NO_BARS
from veilset.settings import Settings
from veilset.tables import learn
from veilset.tables.knowledge import Exploration, explore
from veilset.workflows.learn_recipe import Contest, fitting_rows, learn_as_published, learn_recipes, recipe_of

PLAN = learn.PLANS["normal"]
EPISODES = PLAN.episodes + PLAN.decoded_sets // Exploration().steps


def products(rows: int = 8000) -> pl.DataFrame:
    """The target depends on two products and a ratio, and on one of three proxies."""
    rng = np.random.default_rng(0)
    s = rng.integers(2, size=rows)
    x = rng.normal(size=(12, rows))
    x[4:6] = np.exp(x[4:6] / 2)
    x[6:9] += s
    odds = 1.5 * x[0] * x[1] - x[2] * x[3] + 2 * np.tanh(x[4] / x[5] - 1) + 0.7 * x[6]
    return pl.DataFrame(
        {f"x{i}": column.round(3) for i, column in enumerate(x)} | {"s": s, "y": rng.logistic(size=rows) < odds}
    )


def explored(table, settings, plan):
    with learn.repeatable(settings.seed) as rng:
        space = learn.search_space(fitting_rows(table, settings), PLAN, settings.seed)
        return recipe_of(learn.best_set(space, explore(space, plan, rng)), table)


def without_pdr(table, settings):
    with learn.repeatable(settings.seed):
        contest = Contest(table, settings, [settings.max_attack_auc], NO_BARS)
        contest.enter([], [])
        return contest.winners()[0][0]


STAGES = {
    "random formula search": lambda table, settings: explored(table, settings, Exploration(EPISODES, random=True)),
    "phase 1 alone": lambda table, settings: explored(table, settings, Exploration(EPISODES)),
    "phases 1 and 2": lambda table, settings: learn_as_published(table, settings, NO_BARS),
    "phase 1 with hints and drops": lambda table, settings: explored(
        table, settings, Exploration(EPISODES, extended=True)
    ),
    "default": lambda table, settings: learn_recipes(table, settings, [settings.max_attack_auc], NO_BARS)[0][0],
    "default without PDR": without_pdr,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds adult.csv and the other tables")
    parser.add_argument("--out", type=Path, default=Path("build/ablation"))
    parser.add_argument("--tables", nargs="+", default=["products", "adult"], choices=["products", *TABLES])
    parser.add_argument("--splits", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()

    results = Results(args.out / "results.jsonl")
    for split in args.splits:
        for name in args.tables:
            task = (
                Task.of(products(), "y", "s", split)
                if name == "products"
                else Task.of(read(args.data, name), *TABLES[name], split)
            )
            settings = Settings(seed=split)
            table = task.prepared(settings)
            for stage, recipe in STAGES.items():
                if not results.has(**(key := {"table": name, "method": stage, "split": split, "setting": ""})):
                    print(key, flush=True)
                    results.add([key | task.score(recipe(table, settings).apply(task.frame))])
    print(markdown(results.summary()))


if __name__ == "__main__":
    main()
