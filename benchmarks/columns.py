"""The columns release: its findings, what it keeps for questions that it was never told of, and the README's picture.

    python benchmarks/columns.py DATA --runs FOLDER [--picture docs/pictures/finding.png]

veilset gets 70% of the rows, and all rows are released. A run that is already in FOLDER is not fitted again.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
from protocol import read
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import veilset
from veilset.data.labels.roles import Roles
from veilset.data.sources.source import open_source
from veilset.methods.columns.fidelity.measure import fidelity_of
from veilset.methods.columns.peers import invariant_pram, synthetic_rows
from veilset.progress import NO_BARS
from veilset.settings import ReadOptions, Settings

CASES = {  # the sensitive column, and the later questions
    "adult": ("sex", ("income",)),
    "census-2018": ("race", ("high_income", "owns_home", "walking_difficulty")),
}


def auc(table: pl.DataFrame, answers: pl.Series, fitted: int) -> float:
    x = table.with_columns(pl.col(pl.String).rank("dense")).to_numpy().astype(float)
    model = HistGradientBoostingClassifier(
        categorical_features=[one == pl.String for one in table.dtypes], random_state=0
    )
    return roc_auc_score(answers[fitted:], model.fit(x[:fitted], answers[:fitted]).predict_proba(x[fitted:])[:, 1])


def measure(folder: Path, case: str, out: Path) -> dict[str, pl.DataFrame]:
    (sensitive, questions), frame, rng = CASES[case], read(folder, case), np.random.default_rng(0)
    train, test = train_test_split(np.arange(frame.height), test_size=0.3, random_state=0)
    frame, roles = frame[np.r_[train, test]], Roles(sensitive=(sensitive,))
    given, inputs = frame.drop(questions), frame.drop(sensitive, *questions)
    run = veilset.load(out) if out.exists() else veilset.fit(given.head(len(train)), sensitive=sensitive, out=out)
    leak = run.audit.sensitive[sensitive]
    print(f"{case}: {run.verdict}, attack AUC {leak.attack_auc:.3f}, at most {leak.interval[1]:.3f}")
    data = open_source(given, roles, ReadOptions()).prepare(roles, Settings(), out, NO_BARS)
    tables = {
        "real table": inputs,
        "release": veilset.apply(run, inputs, force=True),
        "synthetic rows": synthetic_rows(inputs, data.typed[inputs.columns], rng),
        "invariant PRAM, 20%": invariant_pram(inputs, 0.2, rng),
    }
    for name, table in tables.items():
        found = fidelity_of(table, data)
        figures = found.analyses.model_dump(include={"overlap", "lost", "invented", "tell_apart"})
        figures |= {"cells kept": 1 - found.altered_far} | {
            one: auc(table, frame[one], len(train)) for one in questions
        }
        print(f"  {name}:", ", ".join(f"{key} {value:.3f}" for key, value in figures.items()), flush=True)
    return tables


def draw(tables: dict[str, pl.DataFrame], path: Path) -> None:
    """Adult's working hours by age."""
    figure, axes = plt.subplots(figsize=(6, 3), layout="constrained")
    styles = {"real table": ("0.7", "-", 5), "release": ("C0", "-", 1.5), "invariant PRAM, 20%": ("C1", "--", 1.5)}
    for name, (colour, line, width) in styles.items():
        means = (
            tables[name]["age", "hours_per_week"].group_by(pl.col("age").clip(upper_bound=78) // 3).mean().sort("age")
        )
        axes.plot(means["age"] * 3 + 1, means["hours_per_week"], color=colour, ls=line, lw=width, label=name)
    axes.set(xlabel="age", ylabel="mean hours a week", title="One finding in Adult, before and after sex is hidden")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower center")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds adult.csv and census-2018.csv")
    parser.add_argument("--runs", type=Path, required=True)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    parser.add_argument("--picture", type=Path)
    args = parser.parse_args()
    for case in args.cases:
        tables = measure(args.data, case, args.runs / case)
        if args.picture and case == "adult":
            draw(tables, args.picture)


if __name__ == "__main__":
    main()
