"""One pool of threads for kernels and matrix products alike."""

import os
from bisect import bisect_left
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

GRAIN = 200_000
"""The least work worth waking a thread for, in floats read: about 50 microseconds."""

_pools: list[tuple[int, ThreadPoolExecutor]] = []


def available() -> int:
    """The cores that this process may use, a container's quota included."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, max(1, int(quota) // int(period)))
    return cores


@contextmanager
def use(count: int) -> Iterator[None]:
    """Let `over_ranges` use `count` threads. BLAS keeps to the thread that calls it meanwhile."""
    with ThreadPoolExecutor(max(1, count - 1)) as pool, threadpool_limits(1, "blas"):
        entry = (count, pool)
        _pools.append(entry)
        try:
            yield
        finally:
            _pools.remove(entry)


def over_ranges[Result](
    work: Callable[..., Result], rows: int | NDArray[np.int64], cost: float, *args: Any
) -> list[Result]:
    """Call `work(start, stop, *args)` on one range of rows a thread, and list the results.

    `rows` is their number, or an `indptr`, by which the ranges get equal shares of the entries.
    `cost` is that of one row or entry, in the unit of `GRAIN`. The ranges depend on nothing else,
    so sums over them repeat to the bit.
    """
    count = rows if isinstance(rows, int) else len(rows) - 1
    load = rows if isinstance(rows, int) else int(rows[-1] - rows[0]) + count
    size, pool = next(reversed(_pools), (1, None))
    parts = min(size, count, int(load * cost / GRAIN))
    if pool is None or parts <= 1:
        return [work(0, count, *args)]
    shares = [load * part // parts for part in range(parts + 1)]
    if not isinstance(rows, int):
        offsets = rows
        shares = [
            bisect_left(range(count), share + offsets[0], key=lambda row: offsets[row] + row)
            for share in shares
        ]
    first, *others = pairwise(shares)
    futures = [pool.submit(work, *bounds, *args) for bounds in others]
    try:
        return [work(*first, *args), *(future.result() for future in futures)]
    finally:
        wait(futures)
