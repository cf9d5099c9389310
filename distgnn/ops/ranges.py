"""Ranges of rows."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray


def ranges(loads: NDArray[np.integer], limit: int) -> list[tuple[int, int]]:
    """Consecutive ranges of rows. Without its last row, a range's load is below `limit`."""
    ends = np.cumsum(loads, dtype=np.int64)
    cuts = np.searchsorted(ends, np.arange(limit, loads.sum(), limit)) + 1
    return list(pairwise(np.unique([0, *cuts, len(loads)]).tolist()))


def spans(starts: NDArray[np.int64], chosen: NDArray[np.integer]) -> NDArray[np.int64]:
    """Every number in the `chosen` ones of the ranges between `starts`."""
    lengths = starts[chosen + 1] - starts[chosen]
    return np.arange(lengths.sum()) + (starts[chosen + 1] - lengths.cumsum()).repeat(lengths)


def sums(values: NDArray[np.float32], starts: NDArray[np.int64]) -> NDArray[np.float64]:
    """Of the `values` in each of the ranges between `starts`."""
    found, filled = np.zeros(len(starts) - 1), np.diff(starts) > 0
    found[filled] = np.add.reduceat(values, starts[:-1][filled], dtype=np.float64)
    return found
