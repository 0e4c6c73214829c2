"""CPU time and peak memory of whole commands, each on one thread.

    python benchmarks/speed.py DATA [--parts audit score …] [--beside OTHER_CHECKOUT]

With --beside, the other checkout runs each command at the same time, so that both meet the same load.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

# A child's peak memory starts at its parent's, so each command is started by a small process of its own.
MEASURE = """
import resource, subprocess, sys
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
gigabytes = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
print(f"{used.ru_utime + used.ru_stime:.1f} CPU-s, {gigabytes:.2f} GB, exit code {code}")
"""
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT", "POLARS_MAX_THREADS"), "1")


def larger(adult: Path, rows: int, path: Path) -> Path:
    """Adult's rows drawn again, with new weights so that they are no copies."""
    rng, frame = np.random.default_rng(0), pl.read_csv(adult)
    frame[rng.integers(frame.height, size=rows)].with_columns(
        fnlwgt=rng.integers(10_000, 1_000_000, rows)
    ).write_parquet(path)
    return path


def arguments(part: str, data: Path, work: Path) -> list:
    adult, columns = data / "tables/adult.csv", ["--sensitive", "sex", "--ignore", "income"]
    match part:
        case "audit" | "score":
            return ["fit" if part == "score" else part, adult, "--sensitive", "sex", "--target", "income"]
        case "features":
            return ["fit", adult, "--sensitive", "sex", "--target", "income", "--release", "features"]
        case "columns":
            return ["fit", adult, *columns]
        case "vectors":
            faces = data / "images/fairface-vectors.parquet"
            return ["fit", faces, "--sensitive", "race", "--ignore", "gender", "--ignore", "age"]
    return ["fit", larger(adult, int(part), work / "rows.parquet"), *columns, "--effort", "quick"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds tables/ and images/")
    parser.add_argument(
        "--parts",
        nargs="+",
        default=["audit", "score", "features", "columns", "vectors", "150000", "3000000"],
        help="a number stands for a quick columns fit on so many rows",
    )
    parser.add_argument("--beside", type=Path, nargs="*", default=[])
    given = parser.parse_args()
    for part in given.parts:
        with tempfile.TemporaryDirectory() as name:
            command = [
                sys.executable,
                "-c",
                MEASURE,
                sys.executable,
                "-m",
                "veilset",
                *arguments(part, given.data, Path(name)),
            ]
            running = {
                root: subprocess.Popen(
                    [*command, "--out", Path(name) / str(i)],
                    env=os.environ | ONE_THREAD | {"PYTHONPATH": str(root / "src")},
                    stdout=subprocess.PIPE,
                    text=True,
                )
                for i, root in enumerate([Path(__file__).resolve().parents[1], *given.beside])
            }
            for root, process in running.items():
                print(f"{part}, {root.name}: {process.communicate()[0].strip()}", flush=True)


if __name__ == "__main__":
    main()
