"""Scores and vectors of generated populations, attacked with twenty times the rows that they were fitted on.

python benchmarks/whole_fits.py RESULTS.jsonl [--rows 6000] [--seeds 3] [--kinds score vector]

populations.py does the same for a table's own columns.
"""

import argparse
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
from protocol import Results

import veilset
from veilset.audit import attack, attackers
from veilset.audit.features.readings import views_of
from veilset.data import generated
from veilset.data.labels.label import Label
from veilset.data.labels.splits import Shares, split_rows

TIMES = 20  # the attacker's rows, as a multiple of the fitted ones
SCORED = 30_000
ATTACKERS = (attackers.TREES, attackers.EXACT, attackers.QUADRATIC, attackers.SCREENED, "network on ranks")


def embeddings(rows: int, seed: int) -> pl.DataFrame:
    """64 numbers from 24 hidden ones, whose means and spreads differ by `sex`."""
    world, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    male = rng.random((rows, 1)) < 0.5
    hidden = rng.normal(male * world.normal(0, 0.5, 24), np.exp(male * world.normal(0, 0.15, 24)))
    vectors = np.tanh(hidden @ world.normal(0, 0.25, (24, 64))) + rng.normal(0, 0.1, (rows, 64))
    return pl.DataFrame({"embedding": vectors.astype(np.float32), "sex": np.where(male[:, 0], "male", "female")})


KINDS = {"score": (generated.loans, {"target": "repaid"}), "vector": (embeddings, {})}


def measure(kind: str, rows: int, seed: int) -> dict:
    population, roles = KINDS[kind]
    run = veilset.fit(population(rows, seed), sensitive="sex", seed=seed, **roles)
    count = TIMES * rows + SCORED
    others = population(count, seed + 1000)
    split = split_rows(np.arange(count), Shares(TIMES * rows / count, SCORED / 5 / count), 0)
    label = Label("sex", ("female", "male"), (others["sex"] == "male").cast(int).to_numpy())
    views = views_of(veilset.apply(run, others.drop("sex"), force=True), split)
    with (  # the audit's attackers would stop at fewer rows
        patch("veilset.audit.attackers.task.MOST_ROWS", count),
        patch("veilset.audit.attackers.moments.MOST_ROWS", count),
    ):
        outcome = attack.attack(views, label, split, 0, ATTACKERS)
    audited = run.audit.sensitive["sex"].attack_auc
    return {
        "verdict": run.verdict,
        "audit": round(audited, 3),
        "more rows": round(max(attacker.auc for attacker in outcome.attackers), 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--rows", type=int, default=6_000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    given = parser.parse_args()
    results = Results(given.results)
    for seed in range(given.seeds):
        for kind in given.kinds:
            key = {"kind": kind, "rows": given.rows, "seed": seed}
            if not results.has(**key):
                results.add([key | measure(kind, given.rows, seed)])
    with pl.Config(tbl_formatting="MARKDOWN", tbl_rows=-1, tbl_hide_column_data_types=True):
        print(pl.DataFrame(results.rows).sort("kind", "seed"))


if __name__ == "__main__":
    main()
