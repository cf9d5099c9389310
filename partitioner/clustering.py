"""Cuts a graph into shards, and each shard into clusters.

METIS makes each cut. A large graph is first shrunk by label propagation, since METIS's own
matching hardly thins a graph with hubs. The answer is evened out and refined on the way back.
"""

import queue
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np

from distgnn import progress
from distgnn.child import Child
from distgnn.ops import hashing, threads
from distgnn.ops.jit import Flags, Ints, Longs
from distgnn.partitioner import adjacency, metis, moves
from distgnn.partitioner.adjacency import Adjacency
from distgnn.partitioner.moves import NODES, Bounds, Loads

SHARD_SLACK = ((0.97, 0.95), (1.03, 1.05))
"""The least and the most of its fair share of nodes, and of training nodes, that a shard holds."""
CLUSTER_SLACK = ((0.7, 0.0), (1.055, 3.0))
"""Likewise within a shard. Training nodes are often hubs, and evener ones would have to leave their
neighbours. A batch has many clusters, which evens them out."""
SMALL = 2_000_000
"""Edges that METIS handles in a few seconds."""
GROUPS_PER_PART = 16
"""Shrinking leaves at least this many nodes for each part."""
GROWTH = 32
"""The most that one round of shrinking multiplies a node's size by."""
EDGES_KEPT = 16
"""Of a graph that stays large, METIS sees each node's heaviest edges only."""
ROUNDS = 3


def shard_clusters(clusters: int, shards: int) -> Longs:
    """How many clusters each shard has."""
    return np.diff(np.arange(shards + 1) * clusters // shards)


def members_of(part: Ints) -> list[Ints]:
    """The nodes of each part, ascending."""
    order = np.argsort(part, kind="stable").astype(np.int32)
    return np.split(order, np.bincount(part).cumsum()[:-1])


def cluster(
    graph: Adjacency, train: Flags, shards: int, clusters: int, seed: int, plain: bool = False
) -> Ints:
    """Each node's cluster. None is empty. `graph` is symmetric, and if `plain` is never shrunk."""
    loads = np.stack([np.ones(graph.nodes, np.int32), train], axis=1)
    shares = shard_clusters(clusters, shards)
    workers = min(threads.available(), shards)
    children: queue.SimpleQueue[Child] = queue.SimpleQueue()
    result = np.empty(graph.nodes, np.int32)

    def cut(graph: Adjacency, loads: Loads, shares: Longs, bounds: Bounds, number: int) -> Ints:
        child = children.get()
        try:
            key = hashing.key(seed, hashing.Purpose.CLUSTERING, number)
            return _cut(graph, loads, shares, bounds, key, child, plain)
        finally:
            children.put(child)

    def cut_shard(number: int) -> None:
        members = by_shard[number]
        inner, even = adjacency.among(graph, members), np.ones(shares[number], np.int64)
        bounds = _bounds(loads[members], even, CLUSTER_SLACK)
        part = cut(inner, loads[members], even, bounds, 1 + number)
        result[members] = shares[:number].sum() + part

    pool = ThreadPoolExecutor(workers)
    with ExitStack() as stack:
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        advance = stack.enter_context(progress.bar("Clustering", 2 * shards))
        for _ in range(workers):
            children.put(stack.enter_context(Child("METIS")))
        shard = cut(graph, loads, shares, _bounds(loads, shares, SHARD_SLACK), 0)
        advance(shards)
        by_shard = members_of(shard)
        for _ in pool.map(cut_shard, range(shards)):
            advance(1)
    return result


def nest(graph: Adjacency, given: Ints, shards: int, seed: int) -> tuple[Ints, Longs]:
    """Group clusters that are `given` into at most so many shards, and number them to match.

    Returns each node's cluster, and how many clusters each shard has.
    """
    shrunk, even = adjacency.contract(graph, given), np.ones(shards, np.int64)
    shard = np.arange(shrunk.nodes, dtype=np.int32)
    if shards < shrunk.nodes:
        loads = np.zeros((shrunk.nodes, 2), np.int32)
        loads[:, NODES] = np.bincount(given)
        with progress.bar("Grouping the clusters into shards"), Child("METIS") as child:
            key = hashing.key(seed, hashing.Purpose.CLUSTERING, 0)
            shard = _cut(shrunk, loads, even, _bounds(loads, even, SHARD_SLACK), key, child)
    number = np.argsort(np.argsort(shard, kind="stable")).astype(np.int32)
    return number[given], np.unique(shard, return_counts=True)[1]


def _bounds(loads: Loads, shares: Longs, slack: Sequence[Sequence[float]]) -> Bounds:
    fair = shares[:, None] * loads.sum(axis=0) / shares.sum()
    floor, cap = np.floor(fair * slack[0]), np.ceil(fair * slack[1])
    floor[:, NODES] = np.maximum(floor[:, NODES], shares)  # a node for each cluster
    return Bounds(floor.astype(np.int32), np.minimum(cap, cap[:, [NODES]]).astype(np.int32))


def _cut(
    graph: Adjacency,
    loads: Loads,
    shares: Longs,
    bounds: Bounds,
    key: int,
    child: Child,
    plain: bool = False,
) -> Ints:
    if len(shares) == 1:
        return np.zeros(graph.nodes, np.int32)
    large = len(graph.indices) > SMALL and not plain
    group = _groups(graph, loads, len(shares), key) if large else None
    if group is not None:
        shrunk = adjacency.contract(graph, group)
        group_loads = moves.part_loads(loads, group, shrunk.nodes)
        part = _cut(shrunk, group_loads, shares, bounds, hashing.draw(key, 0), child)[group]
        del shrunk
    elif len(graph.indices):
        seen = adjacency.heaviest(graph, EDGES_KEPT) if large else graph
        part = child.call(metis.part_graph, *seen, loads[:, NODES], shares, key)
    else:
        part = (np.arange(graph.nodes) % len(shares)).astype(np.int32)
    moves.rebalance(graph, loads, part, bounds)
    moves.propagate(graph, loads, part, bounds, ROUNDS, key)
    return part


def _groups(graph: Adjacency, loads: Loads, parts: int, key: int) -> Ints | None:
    """Small, dense groups of nodes; None if they would not halve the graph."""
    total = int(loads[:, NODES].sum())
    limit = min(total // (parts * GROUPS_PER_PART), GROWTH * total // graph.nodes)
    if 2 * total > limit * graph.nodes:
        return None
    group = np.arange(graph.nodes, dtype=np.int32)
    bounds = Bounds(np.zeros_like(loads), np.full_like(loads, limit))
    moves.propagate(graph, loads, group, bounds, ROUNDS, key)
    number = np.cumsum(np.bincount(group) > 0, dtype=np.int32) - 1
    return number[group] if 2 * number[-1] < graph.nodes else None
