"""Finds given edges in a graph whose nodes list their sources in ascending order."""

from typing import Any

import numpy as np

from distgnn.ops import threads
from distgnn.ops.jit import Flags, Ints, Longs, address, helper, kernel, prefetch


def places(indptr: Any, indices: Any, nodes: Any, offsets: Longs, sources: Any) -> Longs:
    """Where in `indices` the `sources` are. Those of `nodes[i]` start at `offsets[i]`."""
    found = np.empty(len(sources), np.int64)
    threads.over_ranges(_places, offsets, 40, indptr, indices, nodes, offsets, sources, found)
    return found


def find(indptr: Any, indices: Any, src: Any, dst: Any) -> Longs:
    """Where in `indices` each edge is, or -1."""
    found = np.empty(len(src), np.int64)
    threads.over_ranges(_find, len(src), 100, indptr, indices, src, dst, found)
    return found


def unlisted(nodes: Any, offsets: Longs, sources: Any, keys: Longs) -> Flags:
    """Which edges are not among the ascending `keys`, which are `destination << 32 | source`.

    The `sources` of `nodes[i]` start at `offsets[i]`, and may come in any order.
    """
    kept = np.ones(len(sources), np.bool_)
    threads.over_ranges(_strike, len(nodes), 40, nodes, offsets, sources, keys, kept)
    return kept


@helper
def place_of(indices: Ints | Longs, first: int, end: int, source: Any) -> int:
    """Of the last entry that is not greater, or else `first`."""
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


@kernel
def _find(
    start: int, stop: int, indptr: Longs, indices: Ints, src: Ints, dst: Ints, found: Longs
) -> None:
    for k in range(start, stop):
        first, end = indptr[dst[k]], indptr[dst[k] + 1]
        place = place_of(indices, first, end, src[k])
        found[k] = place if first < end and indices[place] == src[k] else -1


@kernel
def _strike(
    start: int, stop: int, nodes: Ints, offsets: Longs, sources: Ints, keys: Longs, kept: Flags
) -> None:
    for i in range(start, stop if len(keys) else start):
        own = np.int64(nodes[i]) << 32
        last = place_of(keys, 0, len(keys), own | 0xFFFFFFFF)
        if keys[last] >> 32 == nodes[i]:
            first = place_of(keys, 0, last + 1, own - 1)
            for k in range(offsets[i], offsets[i + 1]):
                key = own | sources[k]
                kept[k] = keys[place_of(keys, first, last + 1, key)] != key
