"""An attacker from outside. It imports nothing from veilset, and meets it only through the command line.

    python benchmarks/outside.py DATA --sensitive COL [--target COL] [--unnamed COL]... [--id COL] [--run FOLDER]
        [-- more flags for `veilset fit`]

DATA is a CSV or Parquet table, or Parquet with one list column of floats. Every label must be a category. `veilset fit`
gets 70% of the rows, without the unnamed columns, and `veilset apply` gets all rows without their labels. Models learn
from the release of the 70%, and are scored on the rest. A run that is already in FOLDER is used as it is, and otherwise
the new run is kept there. One line of JSON is printed:

attack        The AUC of each attacker on the sensitive column. `attack_auc` is the highest.
tasks         The AUC on the target and on each unnamed column, from the release. `raw` has both from the real inputs.
cells_kept    The share of cells that are as they were, or near: at most 5% of a column's numbers lie between the two.
cells_exact   The share that are as they were.
neighbours    How many of a vector's 10 nearest rows still are.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

SCORED_SHARE = 0.3
SMALLEST_GROUP = 20  # of scored rows. The AUC of a smaller group is mostly chance
NEAR = 0.05  # of a column's rows
NEIGHBOURS, QUERIES = 10, 1_000
LEAF_ROWS = 10  # in the trees that make up rows

Encoder = Callable[[pl.DataFrame], np.ndarray]
Release = Callable[[pl.DataFrame], pl.DataFrame]

MODELS = {
    "logistic regression": lambda: LogisticRegression(max_iter=500),
    "boosted trees": lambda: HistGradientBoostingClassifier(early_stopping=True, random_state=0),
    "network": lambda: MLPClassifier((128,), early_stopping=True, n_iter_no_change=5, random_state=0),
    "quadratic discriminants": lambda: QuadraticDiscriminantAnalysis(solver="eigen", shrinkage=0.1),
}
TASK_MODELS = ("logistic regression", "boosted trees")


def veilset(*arguments: object) -> None:
    """Runs the command, with its messages on stderr. A failure, or a fit without a PASS, ends the script."""
    if code := subprocess.run([sys.executable, "-m", "veilset", *map(str, arguments)], stdout=sys.stderr).returncode:
        sys.exit(f"`veilset {arguments[0]}` ended with exit code {code}.")


def released_by(run: Path, rows: pl.DataFrame, id_column: str | None, *flags: str) -> pl.DataFrame:
    """What `apply` writes for these rows, in their order and without the id."""
    with tempfile.TemporaryDirectory() as folder:
        given, written = Path(folder, "given.parquet"), Path(folder, "written.parquet")
        rows.write_parquet(given)
        veilset("apply", run, given, "--out", written, *flags)
        released = pl.read_parquet(written)
    if id_column is None:
        return released
    return rows.select(id_column).join(released, on=id_column, how="left", maintain_order="left").drop(id_column)


def vectors_of(table: pl.DataFrame) -> np.ndarray | None:
    """The table's one column as a matrix, if it holds vectors."""
    column = table.to_series()
    return np.array(column.to_list(), dtype=float) if table.width == 1 and column.dtype.is_nested() else None


def encoder_for(table: pl.DataFrame) -> Encoder:
    """Turns rows like these into numbers: ranks, blanks and common categories, or else standardised vectors."""
    if (vectors := vectors_of(table)) is not None:
        scaler = StandardScaler().fit(vectors)
        return lambda rows: scaler.transform(vectors_of(rows))
    encoders = [column_encoder(column) for column in table]
    return lambda rows: np.hstack([encode(rows[name]) for name, encode in zip(table.columns, encoders, strict=True)])


def column_encoder(column: pl.Series) -> Callable[[pl.Series], np.ndarray]:
    def numbers(cells: pl.Series) -> np.ndarray:
        return cells.cast(pl.Float64).to_numpy()[:, None]

    def text(cells: pl.Series) -> np.ndarray:
        return cells.cast(pl.String).fill_null("").to_numpy()[:, None]

    if not column.dtype.is_numeric():
        one_hot = OneHotEncoder(max_categories=50, handle_unknown="infrequent_if_exist", sparse_output=False)
        one_hot.fit(text(column))
        return lambda cells: one_hot.transform(text(cells))

    ranks = QuantileTransformer(n_quantiles=min(len(column), 1_000), subsample=None).fit(numbers(column))

    def encode(cells: pl.Series) -> np.ndarray:
        standardised = (ranks.transform(numbers(cells)) - 0.5) * np.sqrt(12)
        return np.hstack([np.nan_to_num(standardised), np.isnan(standardised)])

    return encode


def mean_auc(labels: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> float:
    """Of each group against the rest, as a mean. `scores` has a column for each of `groups`."""
    measured = [index for index, group in enumerate(groups) if (labels == group).sum() >= SMALLEST_GROUP]
    return float(np.mean([roc_auc_score(labels == groups[index], scores[:, index]) for index in measured]))


def aucs(table: pl.DataFrame, labels: np.ndarray, learned: int, models: tuple[str, ...]) -> dict[str, float]:
    """Each model learns from the first `learned` rows, and is scored on the others."""
    features, scores = encoder_for(table[:learned])(table), {}
    for name in models:
        model = MODELS[name]().fit(features[:learned], labels[:learned])
        scores[name] = mean_auc(labels[learned:], model.predict_proba(features[learned:]), model.classes_)
    return scores


def made_up_vectors(table: pl.DataFrame, count: int, rng: np.random.Generator) -> pl.DataFrame:
    """Each is a real vector, turned by up to 45 degrees towards another. That keeps the mean and the covariance."""
    vectors = vectors_of(table)
    centred = vectors - vectors.mean(axis=0)
    first, second = rng.integers(len(vectors), size=(2, count))
    angle = rng.uniform(0, np.pi / 4, (count, 1))
    turned = vectors.mean(axis=0) + np.cos(angle) * centred[first] + np.sin(angle) * centred[second]
    return pl.Series(table.columns[0], turned).cast(table.dtypes[0]).to_frame()


def made_up_rows(table: pl.DataFrame, count: int, rng: np.random.Generator) -> pl.DataFrame:
    """Column by column, each cell is that of a real row in the same leaf of a tree on the cells before it."""
    encoded = [column_encoder(column)(column).astype(np.float32) for column in table]
    donors = [rng.integers(table.height, size=count)]
    for index in range(1, table.width):
        real = np.hstack(encoded[:index])
        made_up = np.hstack([cells[rows] for cells, rows in zip(encoded, donors, strict=False)])
        tree = DecisionTreeRegressor(min_samples_leaf=LEAF_ROWS, random_state=0).fit(real, encoded[index])
        real_leaves, leaves = tree.apply(real), tree.apply(made_up)
        by_leaf = np.argsort(real_leaves, kind="stable")
        starts, ends = (np.searchsorted(real_leaves[by_leaf], leaves, side) for side in ("left", "right"))
        donors.append(by_leaf[rng.integers(starts, ends)])
    return pl.DataFrame(column.gather(rows) for column, rows in zip(table, donors, strict=True))


def informed_auc(
    inputs: pl.DataFrame, released: pl.DataFrame, labels: np.ndarray, learned: int, release: Release, count: int
) -> float:
    """A recipient who can run the release, and so has as many examples as they like.

    A teacher learns the groups from the real inputs. It labels made-up rows, which go through `release`. Students learn
    those labels from the released rows, and their mean is scored on real rows that none of them has seen.
    """
    known, rng = inputs[:learned], np.random.default_rng(0)
    is_vectors = vectors_of(known[:1]) is not None
    made_up = (made_up_vectors if is_vectors else made_up_rows)(known, count, rng)

    encode_inputs = encoder_for(known)
    teacher = MODELS["logistic regression" if is_vectors else "boosted trees"]()
    teacher.fit(encode_inputs(known), labels[:learned])
    soft_labels = teacher.predict_proba(encode_inputs(pl.concat([known, made_up])))

    encode = encoder_for(released[:learned])
    examples = np.vstack([encode(released[:learned]), encode(release(made_up))])
    scored = encode(released[learned:])
    network = MLPRegressor(hidden_layer_sizes=(128,), early_stopping=True, n_iter_no_change=3, random_state=0)
    trees = HistGradientBoostingRegressor(early_stopping=True, random_state=0)
    by_network = network.fit(examples, soft_labels).predict(scored)
    by_trees = np.column_stack([trees.fit(examples, group).predict(scored) for group in soft_labels.T])
    return mean_auc(labels[learned:], by_network + by_trees, teacher.classes_)


def cells_kept(inputs: pl.DataFrame, released: pl.DataFrame) -> dict[str, float]:
    exact, near = [], []
    for real in inputs:
        sent = released[real.name]
        is_equal = is_near = real.eq_missing(sent)
        if real.dtype.is_numeric():
            ordered = real.drop_nulls().sort()
            low, high = np.minimum(real.to_numpy(), sent.to_numpy()), np.maximum(real.to_numpy(), sent.to_numpy())
            passed = np.searchsorted(ordered, high, "left") - np.searchsorted(ordered, low, "right")
            is_near = is_equal | pl.Series(~np.isnan(low) & (passed <= NEAR * len(ordered)))
        exact.append(is_equal.mean())
        near.append(is_near.mean())
    return {"cells_kept": float(np.mean(near)), "cells_exact": float(np.mean(exact))}


def neighbours_kept(real: np.ndarray, released: np.ndarray) -> float:
    """The last rows search among all others."""

    def nearest(vectors: np.ndarray) -> np.ndarray:
        return NearestNeighbors().fit(vectors[:-QUERIES]).kneighbors(vectors[-QUERIES:], NEIGHBOURS)[1]

    pairs = zip(nearest(real), nearest(released), strict=True)
    return float(np.mean([len(np.intersect1d(before, after)) for before, after in pairs]))


def measure(args: argparse.Namespace, fit_flags: list[str], scratch: Path) -> dict:
    is_parquet = args.data.suffix == ".parquet"
    table = pl.read_parquet(args.data) if is_parquet else pl.read_csv(args.data, infer_schema_length=None)
    train, test = train_test_split(np.arange(table.height), test_size=SCORED_SHARE, random_state=0)
    table, learned = table[np.concatenate([train, test])], len(train)
    tasks = [args.target, *args.unnamed] if args.target else args.unnamed
    labels = {name: table[name].rank("dense").fill_null(0).to_numpy() for name in (args.sensitive, *tasks)}

    run = args.run or scratch / "run"
    if not run.exists():
        roles = {"--sensitive": args.sensitive, "--target": args.target, "--id": args.id}
        role_flags = [f"{flag}={name}" for flag, name in roles.items() if name]
        table[:learned].drop(args.unnamed).write_parquet(scratch / "fitted.parquet")
        veilset("fit", scratch / "fitted.parquet", *role_flags, "--out", run, *fit_flags)
    unlabelled = table.drop(list(labels))
    released = released_by(run, unlabelled, args.id)
    inputs = unlabelled.drop(args.id) if args.id else unlabelled

    def release(made_up: pl.DataFrame) -> pl.DataFrame:
        """No PASS covers made-up rows, so they need --force."""
        if args.id:
            made_up = made_up.with_columns(pl.int_range(pl.len()).add(10**9).alias(args.id))
        return released_by(run, made_up, args.id, "--force")

    def task_aucs(rows: pl.DataFrame, names: list[str]) -> dict[str, float]:
        return {name: max(aucs(rows, labels[name], learned, TASK_MODELS).values()) for name in names}

    attack = aucs(released, labels[args.sensitive], learned, tuple(MODELS))
    attack["informed"] = informed_auc(inputs, released, labels[args.sensitive], learned, release, args.made_up)
    figures = {"attack_auc": max(attack.values()), "attack": attack, "tasks": task_aucs(released, tasks)}
    if (vectors := vectors_of(inputs)) is not None:
        figures["neighbours"] = neighbours_kept(vectors, vectors_of(released))
    elif set(inputs.columns) <= set(released.columns):
        figures |= cells_kept(inputs, released)
    return figures | {"raw": task_aucs(inputs, list(labels))}


def rounded(figures: dict) -> dict:
    return {name: rounded(value) if isinstance(value, dict) else round(value, 3) for name, value in figures.items()}


def main(words: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sensitive", required=True)
    parser.add_argument("--target", help="a task that veilset is told of")
    parser.add_argument("--unnamed", action="append", default=[], help="a task that veilset never sees")
    parser.add_argument("--id", help="a column of whole numbers, one for each row. A run that shuffles needs it")
    parser.add_argument("--run", type=Path)
    parser.add_argument("--made-up", type=int, default=60_000, help="the informed attacker's rows")
    end = words.index("--") if "--" in words else len(words)
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(rounded(measure(parser.parse_args(words[:end]), words[end + 1 :], Path(scratch)))))


if __name__ == "__main__":
    main(sys.argv[1:])
