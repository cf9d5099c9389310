"""The graph as the partitioner holds it, and the ways to derive one graph from another."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from distgnn.ops import threads
from distgnn.ops.cpu.entries import place_of
from distgnn.ops.hashing import draw
from distgnn.ops.jit import Ints, Longs, Vector, address, helper, kernel, prefetch
from distgnn.ops.ranges import ranges

PIECE = 1 << 22
"""The fewest edges that are sorted at a time."""
PASSES = 16
"""More edges are sorted in so many ranges of nodes, because their keys take 8 bytes each."""
AHEAD = 16
"""How many edges ahead a neighbour's entry is prefetched."""
UNWEIGHTED = np.empty(0, np.int32)


class Adjacency(NamedTuple):
    """Node `i` has the edges `indptr[i]:indptr[i + 1]`: no self-loops, and no repeats."""

    indptr: Longs
    indices: Ints
    weights: Ints = UNWEIGHTED
    """Empty if every edge weighs 1."""

    @property
    def nodes(self) -> int:
        return len(self.indptr) - 1


def from_edges(src: Ints, dst: Ints, nodes: int, symmetric: bool) -> Adjacency:
    """Each node's distinct sources, ascending. The order of the edges given makes no difference."""
    directions = [(dst, src), (src, dst)][: 1 + symmetric]
    counts = np.zeros(nodes, np.int64)
    for owners, _ in directions:
        _count(owners, counts)
    total, end = len(src) * len(directions), 0

    def sorted_keys(bounds: tuple[int, int]) -> Longs:
        keys, filled = np.empty(counts[slice(*bounds)].sum() + 1, np.int64), 0
        for owners, sources in directions:
            filled = _keys(owners, sources, *bounds, keys, filled)
        keys[:filled].sort()
        return keys[:filled]

    indptr, indices = np.zeros(nodes + 1, np.int64), np.empty(total, np.int32)
    with ThreadPoolExecutor(min(threads.available(), PASSES // 4)) as pool:
        for keys in pool.map(sorted_keys, ranges(counts, max(PIECE, total // PASSES + 1))):
            end = _append_distinct(keys, indptr, indices, end)
    return Adjacency(indptr.cumsum(), indices[:end])


def summed(graph: Adjacency, src: Ints, dst: Ints, weights: Vector, symmetric: bool) -> Vector:
    """For each edge of `from_edges`, the sum of the `weights` of those that it stands for."""
    sums = np.zeros(len(graph.indices), np.float32)
    arrays = graph.indptr, graph.indices, src, dst, weights, symmetric, sums
    threads.over_ranges(_add_weights, graph.indptr, 40, *arrays)
    return sums.clip(max=np.finfo(np.float32).max, out=sums)


def contract(graph: Adjacency, group: Ints) -> Adjacency:
    """Merge the nodes of each group, and add up the edges between groups."""
    members = np.argsort(group, kind="stable").astype(np.int32)
    starts = np.concatenate([[0], np.bincount(group).cumsum()])
    indptr = np.zeros(len(starts), np.int64)
    # Pages past the last edge are never touched, and so take no memory.
    indices, weights = np.empty((2, len(graph.indices)), np.int32)
    _contract(*graph, group, members, starts, indptr, indices, weights)
    return Adjacency(indptr, indices[: indptr[-1]], weights[: indptr[-1]])


def select(graph: Adjacency, rows: Ints, new_id: Ints) -> Adjacency:
    """The `rows` of an unweighted graph, with each neighbour renamed; -1 leaves it out."""
    indptr = np.zeros(len(rows) + 1, np.int64)
    indices = np.empty((graph.indptr[rows + 1] - graph.indptr[rows]).sum(), np.int32)
    _select(graph.indptr, graph.indices, rows, new_id, indptr, indices)
    return Adjacency(indptr, indices[: indptr[-1]])


def among(graph: Adjacency, members: Ints) -> Adjacency:
    """The subgraph of an unweighted graph's `members`, numbered as they are listed."""
    local = np.full(graph.nodes, -1, np.int32)
    local[members] = np.arange(len(members))
    return select(graph, members, local)


def heaviest(graph: Adjacency, count: int) -> Adjacency:
    """Keep the edges that are among the `count` heaviest of either end."""
    indptr = np.zeros_like(graph.indptr)
    indices, weights = np.empty((2, min(len(graph.indices), 2 * count * graph.nodes) + 1), np.int32)
    _heaviest(*graph, count, indptr, indices, weights)
    return Adjacency(indptr, indices[: indptr[-1]], weights[: indptr[-1]])


@kernel
def _count(owners: Ints, counts: Longs) -> None:
    for edge in range(len(owners)):
        prefetch(address(counts, owners[min(edge + AHEAD, len(owners) - 1)]))
        counts[owners[edge]] += 1


@kernel
def _add_weights(
    start: int,
    stop: int,
    indptr: Longs,
    indices: Ints,
    src: Ints,
    dst: Ints,
    weights: Vector,
    symmetric: bool,
    sums: Vector,
) -> None:
    for edge in range(len(src)):
        owner, source = dst[edge], src[edge]
        for _ in range((owner != source) * (1 + symmetric)):
            if start <= owner < stop:
                sums[place_of(indices, indptr[owner], indptr[owner + 1], source)] += weights[edge]
            owner, source = source, owner


@kernel
def _keys(owners: Ints, sources: Ints, start: int, stop: int, keys: Longs, filled: int) -> int:
    """Append the edges of a range of owners to `keys`, which has one entry to spare."""
    at = np.uint64(filled)
    for edge in range(len(owners)):
        keys[at] = np.int64(owners[edge]) << 32 | sources[edge]
        at += np.uint64(np.uint64(owners[edge] - start) < np.uint64(stop - start))
    return int(at)


@kernel
def _append_distinct(keys: Longs, degrees: Longs, indices: Ints, end: int) -> int:
    last = -1
    for key in keys:
        owner, source = key >> 32, key & 0xFFFFFFFF
        if key != last and owner != source:
            indices[end] = source
            degrees[owner + 1] += 1
            end += 1
        last = key
    return end


@helper
def tally(
    node: int,
    indptr: Longs,
    indices: Ints,
    weights: Ints,
    group: Ints,
    totals: Ints,
    seen: Ints,
    count: int,
) -> int:
    """Add `node`'s edges to the `totals` of its neighbours' groups.

    Groups whose total was 0 are appended to the `count` that are in `seen`; returns the new count.
    """
    start, stop = indptr[node], indptr[node + 1]
    for edge in range(start, stop):
        prefetch(address(group, indices[min(edge + AHEAD, len(indices) - 1)]))
        other = group[indices[edge]]
        seen[count] = other
        count += totals[other] == 0
        totals[other] += weights[edge] if len(weights) else 1
    return count


@kernel
def _contract(
    indptr: Longs,
    indices: Ints,
    weights: Ints,
    group: Ints,
    members: Ints,
    starts: Longs,
    new_indptr: Longs,
    new_indices: Ints,
    new_weights: Ints,
) -> None:
    totals, seen = np.zeros(len(starts), np.int32), np.zeros(len(starts), np.int32)
    end = 0
    for own in range(len(starts) - 1):
        count = 0
        for k in range(starts[own], starts[own + 1]):
            count = tally(members[k], indptr, indices, weights, group, totals, seen, count)
        for k in range(count):
            if seen[k] != own:
                new_indices[end], new_weights[end] = seen[k], totals[seen[k]]
                end += 1
            totals[seen[k]] = 0
        new_indptr[own + 1] = end


@kernel
def _select(
    indptr: Longs, indices: Ints, rows: Ints, new_id: Ints, new_indptr: Longs, new_indices: Ints
) -> None:
    end = 0
    for k in range(len(rows)):
        prefetch(address(indices, indptr[rows[min(k + 2, len(rows) - 1)]]))
        for edge in range(indptr[rows[k]], indptr[rows[k] + 1]):
            new_indices[end] = new_id[indices[edge]]
            end += new_indices[end] >= 0
        new_indptr[k + 1] = end


@helper
def _rank(weights: Ints, edge: int, first: int, second: int) -> int:
    """Orders a node's edges by weight, with ties broken at random but alike at both ends."""
    return np.int64(weights[edge] if len(weights) else 1) << 32 | draw(0, first + second)


@kernel
def _heaviest(
    indptr: Longs,
    indices: Ints,
    weights: Ints,
    count: int,
    new_indptr: Longs,
    new_indices: Ints,
    new_weights: Ints,
) -> None:
    least, top = np.zeros(len(indptr) - 1, np.int64), np.zeros(count, np.int64)
    for node in range(len(least)):
        top[:] = 0  # ascending
        for edge in range(indptr[node], indptr[node + 1]):
            rank, k = _rank(weights, edge, node, indices[edge]), 0
            if rank > top[0]:
                while k + 1 < count and top[k + 1] < rank:
                    top[k] = top[k + 1]
                    k += 1
                top[k] = rank
        least[node] = top[0]
    end = 0
    for node in range(len(least)):
        for edge in range(indptr[node], indptr[node + 1]):
            rank = _rank(weights, edge, node, indices[edge])
            new_indices[end], new_weights[end] = indices[edge], rank >> 32
            end += rank >= min(least[node], least[indices[edge]])
        new_indptr[node + 1] = end
