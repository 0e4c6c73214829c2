"""Independent jobs on all cores, with results that do not depend on the number of cores."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import sklearn  # noqa: F401  (it loads the BLAS and OpenMP libraries that are limited here)
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

MOST_WORKERS = 8  # each holds its own feature matrices

_libraries = ThreadpoolController()  # finding them is slow, so it is done once


def each(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`work` for every item, in order. Each job gets one thread, so its sums are always added in one order."""
    with _libraries.limit(limits=1), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn")  # iteration caps and constant columns are expected
        pool = ThreadPoolExecutor(min(cpu_count(), MOST_WORKERS), initializer=lambda: _libraries.limit(limits=1))
        try:
            yield from pool.map(work, items)
        finally:
            pool.shutdown(cancel_futures=True)
