"""Adds an inductive store's unseen nodes to the clusters of the seen ones."""

import numpy as np

from distgnn import progress
from distgnn.ops import hashing
from distgnn.ops.jit import Flags, Ints, Longs
from distgnn.partitioner import adjacency, clustering, moves
from distgnn.partitioner.adjacency import Adjacency
from distgnn.partitioner.moves import NODES, Bounds

SLACK = 1.5
"""How far a part may be overfilled while the nodes gather."""


def settle(graph: Adjacency, seen: Flags, of_seen: Ints, shares: Longs, seed: int) -> Ints:
    """Each node's cluster. All clusters grow by the same factor, wherever the edges lead.

    `graph` is symmetric, `of_seen` has the seen nodes' clusters, and `shares` each shard's number.
    """
    ends = np.bincount(of_seen).cumsum() * graph.nodes // len(of_seen)
    sizes, firsts = np.diff(ends, prepend=0), shares.cumsum() - shares
    cluster = np.zeros(graph.nodes, np.int32)
    cluster[seen] = of_seen
    key = hashing.key(seed, hashing.Purpose.CLUSTERING, 0, 0)
    with progress.bar("Placing the unseen nodes", 2 * len(shares)) as advance:
        shard = np.arange(len(shares), dtype=np.int32).repeat(shares)[cluster]
        _fill(graph, seen, shard, np.add.reduceat(sizes, firsts), key)
        advance(len(shares))
        for members, first, count in zip(clustering.members_of(shard), firsts, shares, strict=True):
            inner, part = adjacency.among(graph, members), cluster[members] - int(first)
            _fill(inner, seen[members], part, sizes[first : first + count], key)
            cluster[members] = first + part
            advance(1)
    return cluster


def _fill(graph: Adjacency, seen: Flags, part: Ints, sizes: Longs, key: int) -> None:
    """Give the unseen nodes their `part`, in place, so that the parts have exactly these `sizes`.

    They start in an extra part that may hold none. The seen nodes are the second kind of load,
    whose bounds are what each part has, so none of them can move.
    """
    part[~seen] = len(sizes)
    loads = np.stack([np.ones(graph.nodes, np.int32), seen], axis=1)
    exact = moves.part_loads(loads, part, len(sizes) + 1)
    floor, cap = exact.copy(), exact.copy()
    exact[:, NODES] = np.append(sizes, 0)
    floor[:, NODES], cap[:, NODES] = 0, np.ceil(SLACK * exact[:, NODES])
    moves.rebalance(graph, loads, part, Bounds(exact, exact))
    moves.propagate(graph, loads, part, Bounds(floor, cap), clustering.ROUNDS, key)
    moves.rebalance(graph, loads, part, Bounds(exact, exact))
