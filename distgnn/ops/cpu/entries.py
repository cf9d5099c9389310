"""Finds given edges in a graph whose nodes list their sources in ascending order."""

from typing import Any

import numpy as np

from distgnn.ops import threads
from distgnn.ops.jit import Ints, Longs, address, helper, kernel, prefetch


def places(indptr: Any, indices: Any, nodes: Any, offsets: Longs, sources: Any) -> Longs:
    """Where in `indices` the `sources` are. Those of `nodes[i]` start at `offsets[i]`."""
    found = np.empty(len(sources), np.int64)
    threads.over_ranges(_places, offsets, 40, indptr, indices, nodes, offsets, sources, found)
    return found


@helper
def place_of(indices: Ints, first: int, end: int, source: int) -> int:
    """Of an edge that exists."""
    count = end - first
    while count > 1:
        half = count // 2
        first += half * (indices[first + half] <= source)
        count -= half
    return first


@kernel
def _places(
    start: int,
    stop: int,
    indptr: Longs,
    indices: Ints,
    nodes: Ints,
    offsets: Longs,
    sources: Ints,
    found: Longs,
) -> None:
    for i in range(start, stop):
        prefetch(address(indptr, nodes[min(i + 8, stop - 1)]))
        prefetch(address(indices, indptr[nodes[min(i + 4, stop - 1)]]))
        first, end = indptr[nodes[i]], indptr[nodes[i] + 1]
        for k in range(offsets[i], offsets[i + 1]):
            whole = offsets[i + 1] - offsets[i] == end - first
            found[k] = (
                first + k - offsets[i] if whole else place_of(indices, first, end, sources[k])
            )
