"""PDR on its authors' protocol. A run that was stopped goes on where it was.

The first column is sensitive. A random forest with five shuffled folds gives both utility and attack, as weighted F1,
or as 1 − relative absolute error for numbers. The search gets one half of the rows, and the forests the other.
"""

import argparse
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from protocol import Results, read
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import f1_score
from sklearn.model_selection import KFold, cross_val_predict

import veilset
from veilset.data.labels.roles import Roles
from veilset.data.sources.source import open_source
from veilset.methods.score.pdr import downstream
from veilset.methods.score.pdr.config import PdrConfig
from veilset.methods.score.pdr.knowledge import explore
from veilset.methods.score.pdr.objective import Record, Weighted
from veilset.methods.score.pdr.operands import Operands
from veilset.methods.score.pdr.reprogramming import second_phase, space_of, tightening
from veilset.methods.score.pdr.space import Space
from veilset.methods.score.pdr.starts import starting_sets
from veilset.methods.score.release.evaluate import Evaluator
from veilset.methods.score.release.formula import columns_of
from veilset.progress import NO_BARS
from veilset.search.repeatable import repeatable
from veilset.settings import ReadOptions, Settings

TABLES = ["german", "credit_default", "communities", "friedman1", "friedman2", "friedman3"]
ORIGINAL, RANDOM, FIRST, BOTH, EQUAL, OPERAND, HINTS, DEFAULT = PUBLISHED = (
    "original columns",
    "random search",
    "phase 1",
    "both phases",
    "both phases, at phase 1's HSIC",
    "both phases, sensitive operand",
    "phase 1 with hints",
    "veilset's default",
)
STARTS, REPAIRED_RANDOM, REPAIRED_FIRST, REPAIRED_BOTH, REPAIRED_OPERAND = REPAIRED = (
    "repaired: starting sets",
    "repaired: random search",
    "repaired: phase 1",
    "repaired: both phases",
    "repaired: sensitive operand",
)
METHODS = (*PUBLISHED, *REPAIRED)
COMPARED = [
    *((FIRST, RANDOM), (BOTH, RANDOM), (EQUAL, FIRST), (BOTH, ORIGINAL)),
    *((REPAIRED_BOTH, baseline) for baseline in (ORIGINAL, STARTS, REPAIRED_RANDOM, REPAIRED_FIRST)),
]
LIMIT = 0.60  # of the repaired method, which takes the last step of its constraint and has no audit here


def table(folder: Path, name: str, rows: int, seed: int) -> pl.DataFrame:
    """In random order, with the target last."""
    if name.startswith("friedman"):
        inputs, target = getattr(datasets, f"make_{name}")(rows, random_state=seed)
        return pl.DataFrame(inputs).with_columns(target=target)
    return read(folder, name).sample(fraction=1, shuffle=True, seed=seed).head(rows)


def forest_score(features: np.ndarray, label: pl.Series, trees: int, seed: int) -> float:
    truth, is_class = label.to_numpy(), label.dtype == pl.String or label.n_unique() == 2
    forest = (RandomForestClassifier if is_class else RandomForestRegressor)(trees, random_state=seed)
    predicted = cross_val_predict(forest, features, truth, cv=KFold(5, shuffle=True, random_state=seed))
    if is_class:
        return float(f1_score(truth, predicted, average="weighted"))
    return float(1 - np.abs(truth - predicted).sum() / np.abs(truth - truth.mean()).sum())


class Experiment:
    """One table and one seed."""

    def __init__(self, frame: pl.DataFrame, seed: int, trees: int, config: PdrConfig) -> None:
        self.frame, self.seed, self.trees, self.config, self.half = frame, seed, trees, config, frame.height // 2
        self.sensitive, *_, self.target = frame.columns
        self.repairs = PdrConfig.repaired("normal", [LIMIT], people=self.half)
        self.seen, self.unseen = self.operands(slice(self.half)), self.operands(slice(self.half, None))

    def operands(self, rows: slice, *, use_sensitive: bool = False) -> Operands:
        roles, settings = (
            Roles((self.target,), (self.sensitive,)),
            Settings(method="paper", use_sensitive=use_sensitive),
        )
        data = open_source(self.frame, roles, ReadOptions()).prepare(roles, settings, Path(), NO_BARS)
        return Operands(replace(data, split=replace(data.split, fit=np.arange(self.frame.height)[rows])), self.half)

    def first_phase(self, rows: Operands, config: PdrConfig) -> tuple[Space, list[Record]]:
        with repeatable(self.seed) as rng:
            space = space_of(rows, config, self.seed)
            return space, explore(space, rng)

    def generated(self, space: Space, records: list[Record]) -> tuple[Space, list[Record]]:
        with repeatable(self.seed) as rng:
            return space, second_phase(space, records, rng, NO_BARS)

    @cached_property
    def first(self) -> tuple[Space, list[Record]]:
        return self.first_phase(self.seen, self.config)

    @cached_property
    def both(self) -> tuple[Space, list[Record]]:
        return self.generated(*self.first)

    @cached_property
    def repaired_first(self) -> tuple[Space, list[Record]]:
        return self.first_phase(self.seen, self.repairs)

    def repaired_search(self, method: str) -> tuple[Space, list[Record]]:
        """With all sets that were measured on the way."""
        if method == STARTS:
            space = space_of(self.seen, self.repairs, self.seed)
            return space, starting_sets(space)
        if method == REPAIRED_RANDOM:
            return self.first_phase(self.seen, self.repairs.at_random())
        if method == REPAIRED_OPERAND:
            space, known = self.first_phase(self.operands(slice(self.half), use_sensitive=True), self.repairs)
        else:
            space, known = self.repaired_first
        return space, known if method == REPAIRED_FIRST else known + self.generated(space, known)[1]

    def measure_repaired(self, method: str, evaluate: Evaluator) -> dict:
        space, records = self.repaired_search(method)
        (ceiling,) = self.repairs.aims
        within = [record for record in records if record.dependence <= ceiling]
        best = tightening(space, within or [min(records, key=lambda record: record.dependence)])[-1]
        formulas = [space.released(feature) for feature in best.features]
        return self.forests(np.column_stack([evaluate(formula) for formula in formulas])) | {
            "search's score": best.score,
            "dependence": best.dependence,
            "features": len(formulas),
            "reads the attribute": any(self.sensitive in columns_of(formula) for formula in formulas),
        }

    def search(self, method: str) -> tuple[Space, list[Record]]:
        if method == RANDOM:
            return self.first_phase(self.seen, self.config.at_random())
        if method == HINTS:
            return self.first_phase(self.seen, PdrConfig.of("normal", guided=True))
        if method == OPERAND:
            return self.generated(*self.first_phase(self.operands(slice(self.half), use_sensitive=True), self.config))
        if method == EQUAL:
            before = max(self.first[1], key=Weighted(self.config.privacy_weight).value)
            return self.both[0], [
                before,
                *(record for record in self.both[1] if record.dependence <= before.dependence),
            ]
        return self.first if method == FIRST else self.both

    def forests(self, features: np.ndarray) -> dict[str, float]:
        labels = {"utility": self.frame[self.target], "attack": self.frame[self.sensitive]}
        return {name: forest_score(features, one[self.half :], self.trees, self.seed) for name, one in labels.items()}

    def measure(self, method: str) -> dict:
        if method == DEFAULT:
            run = veilset.fit(self.frame[: self.half], target=self.target, sensitive=self.sensitive, seed=self.seed)
            return self.forests(run.recipe.apply(self.frame[self.half :]).to_numpy()) | {"verdict": run.audit.verdict}
        evaluate = Evaluator(self.operands(slice(self.half, None), use_sensitive=True).inputs)
        if method == ORIGINAL:
            return self.forests(np.column_stack([evaluate(formula) for formula in self.seen.numbers.values()]))
        if method in REPAIRED:
            return self.measure_repaired(method, evaluate)
        space, records = self.search(method)
        best, original = max(records, key=Weighted(self.config.privacy_weight).value), space.measure(space.original)
        found = [evaluate(space.formula(feature)) for feature in best.features]
        plain = [evaluate(space.formula(feature)) for feature in original.features]
        with_found, with_plain = (
            downstream.fit([downstream.basis(downstream.ranks(column)) for column in columns], self.unseen.target)[0]
            for columns in (found, plain)
        )
        figures = self.forests(np.column_stack(found)) | {
            "gain on seen rows": best.score - original.score,
            "gain on unseen rows": with_found - with_plain,
            "HSIC": best.dependence,
            "HSIC of the columns": original.dependence,
            "columns dropped": len(set(space.original) - set(best.features)),
        }
        if method in (RANDOM, FIRST, HINTS):
            figures["curve"] = [record.score - original.score for record in records[:: space.config.steps][1:]]
        return figures


def markdown(results: pl.DataFrame, *figures: str) -> str:
    """A row for each method and a column for each table, with the means over the seeds."""
    means = results.drop_nulls(figures).group_by("method", "table", maintain_order=True).agg(pl.mean(*figures))
    text = [pl.col(name).map_elements("{:.3f}".format, pl.String) for name in figures]
    wide = means.select("method", "table", cell=pl.concat_str(text, separator=" / ")).pivot("table", index="method")
    rows = [[" / ".join(figures), *wide.columns[1:]], ["---"] * wide.width, *wide.fill_null("").rows()]
    return "\n".join("| " + " | ".join(row) + " |" for row in rows) + "\n"


def paired(results: pl.DataFrame, method: str, baseline: str) -> pl.DataFrame:
    """The difference on the same rows and folds, and the share of the seeds in which utility is higher."""
    pairs = results.filter(method=method).join(results.filter(method=baseline), on=["table", "seed"])
    utility, attack = (pl.col(name) - pl.col(f"{name}_right") for name in ("utility", "attack"))
    return pairs.select("table", utility, attack, wins=utility > 0, method=pl.lit(f"{method} − {baseline}"))


def plot(results: pl.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    for i, ((name,), rows) in enumerate(results.drop_nulls("curve").group_by("table", maintain_order=True)):
        axes = figure.add_subplot(2, 3, i + 1, title=name)
        for method, colour in ((RANDOM, "grey"), (FIRST, "C0"), (HINTS, "C1")):
            if curves := rows.filter(method=method)["curve"].to_list():
                curve = pl.Series(np.mean(curves, axis=0)).rolling_mean(5, min_samples=1)
                axes.plot(np.arange(len(curve)) + 1, curve, color=colour, label=None if i else method)
    figure.supxlabel("episode", fontsize="medium")
    figure.supylabel("gain in R² on the search's rows", fontsize="medium")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds german.csv and the other tables")
    parser.add_argument("--out", type=Path, default=Path("build/pdr"), help="use one folder for one setting")
    parser.add_argument("--tables", nargs="+", default=TABLES, choices=TABLES)
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=2_000, help="at most, of each table")
    parser.add_argument("--trees", type=int, default=30, help="the authors' forest has 100")
    parser.add_argument("--privacy-weight", type=float, default=PdrConfig.privacy_weight)
    args = parser.parse_args()

    results, config = Results(args.out / "results.jsonl"), PdrConfig(privacy_weight=args.privacy_weight)
    for seed in range(args.seeds):
        for name in args.tables:
            experiment = Experiment(table(args.data, name, args.rows, seed), seed, args.trees, config)
            for method in args.methods:
                if not results.has(**(key := {"table": name, "method": method, "seed": seed})):
                    print(key, flush=True)
                    results.add([key | experiment.measure(method)])

    rows = pl.DataFrame(results.rows, infer_schema_length=None)
    print(markdown(rows, "utility", "attack"))
    differences = [paired(rows, *pair) for pair in COMPARED]
    print(markdown(pl.concat(differences), "utility", "attack", "wins"))
    if "dependence" in rows:
        print(markdown(rows, "search's score", "dependence", "features"))
    if "HSIC" in rows:
        print(markdown(rows, "gain on seen rows", "gain on unseen rows"))
        per_mille = (pl.col("HSIC", "HSIC of the columns") * 1000).name.prefix("1000 × ")
        print(markdown(rows.with_columns(per_mille), "1000 × HSIC", "1000 × HSIC of the columns", "columns dropped"))
    if "curve" in rows:
        plot(rows, args.out / "pdr-learning.png")


if __name__ == "__main__":
    main()
