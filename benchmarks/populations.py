"""Whether a columns PASS holds: twenty generated populations, each attacked with fifty times the fitted rows.

    python benchmarks/populations.py RESULTS.jsonl [--only 0 1 2]

They have 400 to 20,000 rows, 6 to 18 columns, and groups from even to one in ten. A second call goes on from RESULTS.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import polars as pl
from protocol import Results
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import veilset

POPULATIONS, TIMES, SCORED = 20, 50, 40_000
ROWS = np.geomspace(400, 20_000, POPULATIONS).round(-1).astype(int)
MINORITIES = (0.5, 0.1, 0.3, 0.2)  # the smaller group's share, in turn


def population(number: int, rows: int, seed: int) -> pl.DataFrame:
    """Amounts, scales and categories that share three hidden traits. The group moves the traits, means and spreads."""
    world, rng = np.random.default_rng([0, number]), np.random.default_rng([1, number, seed])
    is_member = rng.random(rows) < MINORITIES[number % len(MINORITIES)]
    strength = world.uniform(0.3, 0.9)
    traits = rng.normal(size=(rows, 3)) + np.outer(is_member, world.normal(0, strength, 3))

    def answer() -> np.ndarray:
        shift, spread = world.normal(0, strength) * (world.random() < 0.5), np.exp(world.normal(0, 0.2 * strength))
        noise = rng.normal(size=rows) * np.where(is_member, spread, 1)
        return traits @ world.normal(0, 0.5, 3) + shift * is_member + noise

    columns = {}
    for i in range(world.integers(6, 19)):
        if i % 3 == 0:
            columns[f"amount{i}"] = np.exp(4 + 0.4 * answer()).round().astype(int)
        elif i % 3 == 1:
            columns[f"scale{i}"] = np.digitize(answer(), np.sort(world.normal(0, 1.2, 4))) + 1
        else:
            choice = np.argmax([answer() for _ in range(world.integers(2, 8))], axis=0)
            columns[f"choice{i}"] = np.array(list("abcdefg"))[choice]
    return pl.DataFrame(columns | {"group": np.where(is_member, "minority", "majority")})


def attack(released: pl.DataFrame, is_member: np.ndarray) -> tuple[float, float]:
    """The AUC of boosted trees on the last SCORED rows, and its standard error."""
    x = released.with_columns(pl.col(pl.String).rank("dense")).to_numpy().astype(np.float32)
    model = HistGradientBoostingClassifier(
        max_iter=400,
        max_leaf_nodes=24,
        min_samples_leaf=100,
        categorical_features=[t == pl.String for t in released.dtypes],
    )
    model.set_params(early_stopping=True, n_iter_no_change=20, random_state=0).fit(x[:-SCORED], is_member[:-SCORED])
    truth = is_member[-SCORED:]
    error = np.sqrt((1 / truth.sum() + 1 / (~truth).sum()) / 12)
    return roc_auc_score(truth, model.predict_proba(x[-SCORED:])[:, 1]), float(error)


def measure(number: int) -> dict:
    table, start = population(number, ROWS[number], 0), time.process_time()
    run = veilset.fit(table, sensitive="group")
    seconds, leak = time.process_time() - start, run.audit.sensitive["group"]
    others = population(number, TIMES * table.height + SCORED, 1)
    # Each table is a small sample of its population, so the drift guard would speak. It is not what is measured here.
    released = veilset.apply(run, others.drop("group"), on_drift="warn", force=run.verdict != "PASS")
    auc, error = attack(released, (others["group"] == "minority").to_numpy())
    return {
        "rows": table.height,
        "columns": table.width - 1,
        "minority": MINORITIES[number % len(MINORITIES)],
        "verdict": run.verdict,
        "U": round(leak.bounds[0].without_stand_ins if leak.bounds else leak.interval[1] + leak.allowance, 3),
        "altered": run.release.alters,
        "stand-ins": round(run.audit.stand_ins, 3),
        "cells kept": round(1 - run.audit.fidelity.altered_far, 2),
        "attack": round(auc, 3),
        "error": round(error, 3),
        "CPU seconds": round(seconds),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--only", type=int, nargs="+", default=range(POPULATIONS))
    given = parser.parse_args()
    results = Results(given.results)
    for number in given.only:
        if not results.has(population=number):
            results.add([{"population": number} | measure(number)])
    table = pl.DataFrame(results.rows).sort("population")
    with pl.Config(
        tbl_formatting="MARKDOWN", tbl_rows=-1, tbl_cols=-1, tbl_width_chars=200, tbl_hide_column_data_types=True
    ):
        print(table)
    beaten = table.filter(pl.col("attack") > 0.6 + pl.col("error")).height
    print(f"{(table['verdict'] == 'PASS').sum()} of {table.height} pass. The attacker beats the limit on {beaten}.")


if __name__ == "__main__":
    main()
