"""veilset beside its peers on the trade-off between utility and leakage."""

import argparse
from functools import partial
from pathlib import Path

import polars as pl
from matplotlib.figure import Figure
from peers import PEERS, openfe
from protocol import TABLES, Results, Task, markdown, read

from veilset.methods.score.learn.learner import learn
from veilset.progress import NO_BARS
from veilset.search.sequence import for_each_limit
from veilset.settings import Settings

LIMITS = (0.55, 0.60, 0.72, 1.0)


def veilset_at_limits(task: Task):
    seen, config, evaluate = task.for_learner(Settings(), *LIMITS)
    path = learn(seen, config, evaluate, NO_BARS)
    for limit, candidate in zip(config.limits, for_each_limit(path, config.limits, NO_BARS), strict=True):
        yield f"{limit.auc:.2f}", candidate.release().apply(task.frame)


def plot(summary: pl.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(11, 6.2), layout="constrained")
    tables = summary["table"].n_unique()
    panels = [figure.add_subplot(min(tables, 2), (tables + 1) // 2, i + 1) for i in range(tables)]
    methods = summary["method"].unique(maintain_order=True).to_list()
    for axes, ((table,), rows) in zip(panels, summary.group_by("table", maintain_order=True), strict=True):
        for (method,), points in rows.sort("attack_auc").group_by("method"):
            i, is_own = methods.index(method), method == "veilset"
            style = {
                "color": f"C{i}",
                "marker": "osD^vPX<>"[i],
                "linewidth": 2.2 if is_own else 0.8,
                "zorder": 2 + is_own,
            }
            axes.errorbar(
                *points["attack_auc", "utility", "utility_sd", "attack_auc_sd"], elinewidth=0.7, label=method, **style
            )
        axes.set(
            title=table,
            xlabel="attack AUC",
            ylabel="utility (R²)" if table == "communities" else "utility (AUC)",
            xlim=(0.46, 1.02),
        )
        axes.spines[["top", "right"]].set_visible(False)
    handles = dict(zip(*panels[0].get_legend_handles_labels()[::-1], strict=True))
    figure.legend(
        [handles[name] for name in methods if name in handles],
        methods,
        loc="outside right center",
        frameon=False,
        title="Up and left is better",
    )
    figure.savefig(path, dpi=110)


def ahead_of_veilset(summary: pl.DataFrame) -> pl.DataFrame:
    """Peers that are both more useful and less leaky than a release of veilset's, each by more than the spread."""
    own = summary.filter(method="veilset")
    pairs = summary.filter(pl.col("method") != "veilset").join(own, on="table", suffix="_own")

    def lead(name: str, sign: int) -> pl.Expr:
        return sign * (pl.col(name) - pl.col(f"{name}_own")) > pl.max_horizontal(f"{name}_sd", f"{name}_sd_own")

    return pairs.filter(lead("utility", 1) & lead("attack_auc", -1)).select("table", "method", "setting", "setting_own")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds adult.csv and the other tables")
    parser.add_argument("--out", type=Path, default=Path("build/frontier"))
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=list(TABLES))
    parser.add_argument("--splits", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--openfe", action="store_true", help="add OpenFE, which takes minutes for each split")
    parser.add_argument("--quick-peers", action="store_true", help="only the three quick attackers try the peers")
    args = parser.parse_args()

    results = Results(args.out / "results.jsonl")
    methods = {"veilset": veilset_at_limits, **PEERS, **({"OpenFE": openfe} if args.openfe else {})}
    for split in args.splits:
        for table in args.tables:
            task = Task.of(read(args.data, table), *TABLES[table], split)
            for method, releases in methods.items():
                if not results.has(**(key := {"table": table, "method": method, "split": split})):
                    print(key, flush=True)
                    score = partial(task.score, quick=args.quick_peers and method != "veilset")
                    results.add([key | {"setting": setting} | score(released) for setting, released in releases(task)])
    summary = results.summary()
    plot(summary, args.out / "frontier.png")
    print(markdown(summary))
    print("Ahead of veilset:", ahead_of_veilset(summary).rows() or "none")


if __name__ == "__main__":
    main()
