"""Time and peak memory of `fit` and `apply`, each as a whole command. Run it on an idle machine."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from protocol import TABLES, Task, read

COPY = """
import sys, pyarrow.parquet as pq
source = pq.ParquetFile(sys.argv[1])
with pq.ParquetWriter(sys.argv[2], source.schema_arrow) as writer:
    for batch in source.iter_batches():
        writer.write_batch(batch)
"""
# A child's peak memory starts at its parent's, so each command is started by a small process of its own.
MEASURE = """
import resource, subprocess, sys
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).returncode
print(code, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
PARTS = ("adult", "quick", "openfe", "rows", "columns", "apply")


def timed(name: str, *arguments: object) -> None:
    start = time.monotonic()
    code, peak = map(
        int, subprocess.check_output([sys.executable, "-c", MEASURE, sys.executable, *map(str, arguments)]).split()
    )
    unit = 1 if sys.platform == "darwin" else 1024
    print(f"{name}: {time.monotonic() - start:.1f} s, {peak * unit / 1e9:.2f} GB, exit code {code}", flush=True)


def larger(adult: pl.DataFrame, rows: int, seed: int = 0) -> pl.DataFrame:
    """Adult's rows drawn again, with new weights so that they are no copies."""
    rng = np.random.default_rng(seed)
    return adult[rng.integers(adult.height, size=rows)].with_columns(fnlwgt=rng.integers(10_000, 1_000_000, rows))


def wider(adult: pl.DataFrame, columns: int) -> pl.DataFrame:
    """Adult with noisy mixtures of its numeric columns."""
    rng = np.random.default_rng(0)
    numbers = adult.select(pl.selectors.numeric().rank() / adult.height).to_numpy()
    added = columns + 2 - adult.width
    mixed = numbers @ rng.normal(size=(numbers.shape[1], added)) + rng.normal(size=(adult.height, added))
    return adult.hstack(pl.DataFrame(mixed.round(3), orient="row"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds adult.csv")
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    args = parser.parse_args()
    adult, source = read(args.data, "adult"), args.data / "adult.csv"
    print(f"{os.cpu_count()} cores")

    with tempfile.TemporaryDirectory() as name:
        work = Path(name)

        def fit(label: str, data: Path, *flags: str) -> None:
            timed(
                label,
                "-m",
                "veilset",
                "fit",
                data,
                "--target",
                "income",
                "--sensitive",
                "sex",
                "--out",
                work / "run",
                "--overwrite",
                *flags,
            )

        if "quick" in args.parts:
            fit("Adult, quick", source, "--effort", "quick")
        if "adult" in args.parts or "apply" in args.parts:
            fit("Adult", source)
        if "apply" in args.parts:
            with pq.ParquetWriter(big := work / "big.parquet", adult.to_arrow().schema) as writer:
                for seed in range(10):
                    writer.write_table(larger(adult, 1_000_000, seed).to_arrow())
            timed("10 million rows, plain copy", "-c", COPY, big, work / "copy.parquet")
            timed(
                "10 million rows, apply",
                "-m",
                "veilset",
                "apply",
                work / "run",
                big,
                "--out",
                work / "released.parquet",
            )
        if "rows" in args.parts:
            larger(adult, 10 * adult.height).write_csv(work / "long.csv")
            fit("ten times Adult's rows", work / "long.csv")
        if "columns" in args.parts:
            wider(adult, 500).write_parquet(work / "wide.parquet")
            fit("Adult with 500 columns", work / "wide.parquet")
    if "openfe" in args.parts:
        from peers import openfe

        task, start = Task.of(adult, *TABLES["adult"], 0), time.monotonic()
        ((_, released),) = openfe(task)
        print(f"OpenFE on 70% of Adult: {time.monotonic() - start:.1f} s", task.score(released))


if __name__ == "__main__":
    main()
