"""What a release of vectors keeps for classifiers, clusters and neighbours, on rows that the fit never saw.

    python benchmarks/vectors_kept.py FILE --sensitive race --tasks gender age

FILE is Parquet with a list column `embedding`. veilset is fitted on 70% of its rows, and is not told of the tasks.
"""

import argparse
import time
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import veilset

CLUSTERS, NEIGHBOURS, QUERIES = 20, 10, 1_000


def classifier_auc(matrix: np.ndarray, labels: pl.Series, fitted_rows: int) -> float:
    """Of a logistic regression that learns from the fitted rows, as the mean over the classes."""
    is_known, is_fitted = labels.is_not_null().to_numpy(), np.arange(len(matrix)) < fitted_rows
    train, test, classes = is_known & is_fitted, is_known & ~is_fitted, labels.cast(pl.String).to_numpy()
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=300)).fit(matrix[train], classes[train])
    by_class = zip(model.classes_, model.predict_proba(matrix[test]).T, strict=True)
    return float(np.mean([roc_auc_score(classes[test] == name, probabilities) for name, probabilities in by_class]))


def cluster_agreement(raw: np.ndarray, other: np.ndarray) -> float:
    """The adjusted Rand index between k-means on each, as the mean over nine pairs of runs with different seeds."""
    of_raw = [KMeans(CLUSTERS, random_state=seed).fit_predict(raw) for seed in range(3)]
    of_other = [KMeans(CLUSTERS, random_state=seed).fit_predict(other) for seed in range(3, 6)]
    return float(np.mean([adjusted_rand_score(*pair) for pair in product(of_raw, of_other)]))


def neighbours_kept(raw: np.ndarray, other: np.ndarray) -> float:
    """The last rows search all others by cosine. How many of the raw vectors' nearest rows are still found?"""

    def nearest(matrix: np.ndarray) -> np.ndarray:
        search = NearestNeighbors(n_neighbors=NEIGHBOURS, metric="cosine").fit(matrix[:-QUERIES])
        return search.kneighbors(matrix[-QUERIES:], return_distance=False)

    return float((nearest(raw)[:, :, None] == nearest(other)[:, None]).sum() / QUERIES)


def print_kept(raw: np.ndarray, released: np.ndarray, tasks: pl.DataFrame, fitted_rows: int) -> None:
    """As many principal components show what the width alone costs."""
    components = PCA(released.shape[1], random_state=0).fit(raw[:fitted_rows]).transform(raw)
    for name, matrix in {"raw": raw, "principal components": components, "released": released}.items():
        aucs = ", ".join(f"{task.name} {classifier_auc(matrix, task, fitted_rows):.3f}" for task in tasks)
        clusters = cluster_agreement(raw[fitted_rows:], matrix[fitted_rows:])
        neighbours = neighbours_kept(raw, matrix)
        print(f"{name} ({matrix.shape[1]} numbers): {aucs}; clusters {clusters:.2f}; neighbours {neighbours:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--sensitive", required=True)
    parser.add_argument("--tasks", nargs="+", required=True, help="columns of classes")
    parser.add_argument("--out", type=Path, help="a folder for the run")
    args = parser.parse_args()

    rows = pl.read_parquet(args.file)
    fitted, unseen = train_test_split(np.arange(len(rows)), test_size=0.3, random_state=0)
    rows = rows[np.r_[fitted, unseen]]
    start = time.process_time()
    run = veilset.fit(rows.head(len(fitted))["embedding", args.sensitive], sensitive=args.sensitive, out=args.out)
    attack_auc = run.audit.sensitive[args.sensitive].attack_auc
    print(f"{run.audit.verdict} at {attack_auc:.3f}, in {time.process_time() - start:.0f} CPU-seconds of this process")
    applied = veilset.apply(run, rows.select("embedding"))
    raw, released = (np.stack(frame["embedding"].to_numpy()) for frame in (rows, applied))
    print_kept(raw.astype(np.float32), released, rows.select(args.tasks), len(fitted))


if __name__ == "__main__":
    main()
