"""The steward's job: a whole table is fitted and released. Do researchers get its findings?

    python benchmarks/columns.py TABLE --sensitive COL --run FOLDER [--joined COL]... [--id COL]
        [--picture PNG --regression OUTCOME COL...]

The release is measured beside synthetic rows and invariant PRAM, the usual ways of giving a table back. A run that is
already in FOLDER is used as it is. A --joined column is kept from veilset, and is predicted from each release, as by a
recipient who joins it later. The figures are those of docs/reference/fidelity.md, printed as a Markdown table.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
from outside import SCORED_SHARE, TASK_MODELS, aucs
from sklearn.model_selection import train_test_split

import veilset
from veilset.data.dataset import Dataset
from veilset.data.labels.roles import Roles
from veilset.data.sources.source import open_source
from veilset.methods.columns.fidelity.measure import fidelity_of
from veilset.methods.columns.peers import invariant_pram, synthetic_rows
from veilset.progress import NO_BARS
from veilset.settings import ReadOptions, Settings

PRAM_SHARE = 0.2  # of the cells. It alters about as many as veilset does on Adult
COMMON = 0.01  # a category with fewer of the rows gets no term in the pictured regression


def released_table(fitted: pl.DataFrame, args: argparse.Namespace) -> pl.DataFrame:
    """In the order of the fitted rows."""
    if not args.run.exists():
        veilset.fit(fitted, sensitive=args.sensitive, id=args.id, out=args.run)
    released = veilset.apply(args.run, fitted)
    if args.id is None:
        return released
    return fitted.select(args.id).join(released, on=args.id, how="left", maintain_order="left").drop(args.id)


def figures_of(release: pl.DataFrame, data: Dataset, outcomes: pl.DataFrame) -> dict[str, str]:
    """`outcomes` holds the sensitive and the joined columns. Each is predicted on 30% of the rows."""
    fidelity = fidelity_of(release, data)
    findings = fidelity.analyses
    figures = {
        "overlap": f"{findings.overlap:.3f}",
        "coverage": f"{findings.coverage:.1%}",
        "lost": f"{findings.lost or 0:.1%}",
        "invented": f"{findings.invented or 0:.1%}",
        "tell apart": f"{findings.tell_apart or np.nan:.2f}",
        "cells kept": f"{1 - fidelity.altered_far:.1%}",
    }
    train, test = train_test_split(np.arange(release.height), test_size=SCORED_SHARE, random_state=0)
    order = np.concatenate([train, test])
    for outcome in outcomes[order]:
        labels = outcome.rank("dense").fill_null(0).to_numpy()
        figures[f"AUC of {outcome.name}"] = f"{max(aucs(release[order], labels, len(train), TASK_MODELS).values()):.3f}"
    return figures


def terms_of(real: pl.DataFrame) -> list[pl.Expr]:
    """Each number, and each common category but the commonest."""
    terms = []
    for column in real:
        if column.dtype.is_numeric():
            terms.append(pl.col(column.name).fill_null(column.mean()))
            continue
        counts = column.drop_nulls().value_counts(sort=True).rows()[1:]
        common = [category for category, count in counts if count >= COMMON * len(column)]
        terms += [pl.col(column.name).eq_missing(category).alias(f"{category}") for category in common]
    return terms


def least_squares(table: pl.DataFrame, outcome: str, terms: list[pl.Expr]) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, and White's standard errors: the root of the diagonal of (XᵀX)⁻¹ Xᵀ diag(e²) X (XᵀX)⁻¹."""
    table = table.drop_nulls(outcome)
    design = np.column_stack([np.ones(table.height), table.select(terms).to_numpy().astype(float)])
    influence = np.linalg.pinv(design)
    coefficients = influence @ table[outcome].to_numpy()
    residuals = table[outcome].to_numpy() - design @ coefficients
    return coefficients[1:], np.linalg.norm(influence * residuals, axis=1)[1:]


def draw(real: pl.DataFrame, releases: dict[str, pl.DataFrame], regression: list[str], path: Path) -> None:
    """How far each coefficient of one regression lies from the real table's, in its standard errors."""
    outcome, *predictors = regression
    terms = terms_of(real[predictors])
    coefficients, errors = least_squares(real, outcome, terms)
    names = [term.meta.output_name() for term in terms]
    figure, panels = plt.subplots(1, len(releases), figsize=(8, 4), sharex=True, sharey=True, layout="constrained")
    for index, (panel, (name, release)) in enumerate(zip(panels, releases.items(), strict=True)):
        moved = (least_squares(release, outcome, terms)[0] - coefficients) / errors
        panel.axvspan(-1.96, 1.96, color="0.9")
        panel.hlines(names, 0, moved, color=f"C{index}", linewidth=1)
        panel.plot(moved, names, "o", color=f"C{index}", markersize=4)
        panel.set_title(name, fontsize=11)
        panel.tick_params(labelsize=8, left=False)
        panel.spines[["top", "right", "left"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.suptitle(f"{outcome} ~ {' + '.join(predictors)}", fontsize=11)
    figure.supxlabel("Distance from the real coefficient, in standard errors. Grey is its 95% interval.", fontsize=10)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path, help="a CSV or Parquet file")
    parser.add_argument("--sensitive", required=True)
    parser.add_argument("--run", type=Path, required=True)
    parser.add_argument("--joined", action="append", default=[])
    parser.add_argument("--id", help="a run that shuffles needs it")
    parser.add_argument("--picture", type=Path)
    parser.add_argument("--regression", nargs="+", metavar="COL", help="the picture's outcome, then its predictors")
    args = parser.parse_args()
    if bool(args.picture) != bool(args.regression):
        parser.error("--picture and --regression need each other")

    is_parquet = args.table.suffix == ".parquet"
    table = pl.read_parquet(args.table) if is_parquet else pl.read_csv(args.table, infer_schema_length=None)
    fitted = table.drop(args.joined)
    released = released_table(fitted, args)
    real, roles, rng = table[released.columns], Roles(sensitive=(args.sensitive,)), np.random.default_rng(0)
    source = open_source(real.with_columns(table[args.sensitive]), roles, ReadOptions())
    data = source.prepare(roles, Settings(), args.run, NO_BARS)
    if data.frame.height < table.height:
        parser.error("this script takes only as many rows as `fit` learns from")
    releases = {
        "veilset": released,
        "synthetic rows": synthetic_rows(real, data.typed[real.columns], rng),
        f"invariant PRAM of {PRAM_SHARE:.0%}": invariant_pram(real, PRAM_SHARE, rng),
    }
    if args.picture:
        draw(real, releases, args.regression, args.picture)
    outcomes = table[[args.sensitive, *args.joined]]
    for index, (name, release) in enumerate({"real table": real, **releases}.items()):
        figures = figures_of(release, data, outcomes)
        if index == 0:
            print("| release |", " | ".join(figures), "|\n|---|" + "---|" * len(figures))
        print(f"| {name} |", " | ".join(figures.values()), "|", flush=True)


if __name__ == "__main__":
    main()
