"""Decides how many shards and clusters there are, and which nodes go where."""

import math
from dataclasses import dataclass

import numpy as np

from distgnn import progress
from distgnn.errors import UserError
from distgnn.ops import hashing
from distgnn.ops.jit import Flags, Ints, Longs
from distgnn.partitioner import adjacency, clustering, settling, shards
from distgnn.partitioner.adjacency import Adjacency
from distgnn.partitioner.fitting import Fitted
from distgnn.partitioner.options import PartitionOptions
from distgnn.partitioner.shards import Placement
from distgnn.partitioner.sources.source import Graphs, Source
from distgnn.store import structure

SHARD_BYTES = 1 << 28
MIN_SHARDS = 4
CLUSTER_NODES = 160
"""As in Cluster-GCN's 15,000 clusters of ogbn-products."""


@dataclass(frozen=True)
class Plan:
    """
    Attributes:
        assigned: [nodes] the clusters, if the user gives them.
        seen: [nodes] of an inductive store.
    """

    shards: int
    clusters: int
    seed: int
    plain_metis: bool
    graphs: Graphs | None
    assigned: Ints | None
    seen: Flags | None

    def place(self, symmetric: Adjacency, train: Flags) -> Placement:
        """`train` marks the nodes that are evened out beside the nodes as a whole."""
        if self.graphs:
            return self._whole_graphs(self.graphs)
        if self.seen is not None:
            return shards.place(*self._around_seen(symmetric, train, self.seen), ~self.seen)
        if self.assigned is not None:
            return shards.place(*clustering.nest(symmetric, self.assigned, self.shards, self.seed))
        return shards.place(*self._cut(symmetric, train))

    def _cut(self, graph: Adjacency, train: Flags) -> tuple[Ints, Longs]:
        how = self.shards, self.clusters, self.seed, self.plain_metis
        shares = clustering.shard_clusters(self.clusters, self.shards)
        return clustering.cluster(graph, train, *how), shares

    def _around_seen(self, graph: Adjacency, train: Flags, seen: Flags) -> tuple[Ints, Longs]:
        """The seen nodes' clusters, and all sizes, depend on no edge at an unseen node."""
        order = np.argsort(~seen, kind="stable").astype(np.int32)
        count, cluster = int(seen.sum()), np.empty(graph.nodes, np.int32)
        inner = adjacency.among(graph, order[:count])
        if self.assigned is not None:
            # The unseen nodes count towards their clusters' sizes, as nodes with no edge.
            inner = inner._replace(indptr=np.pad(inner.indptr, (0, graph.nodes - count), "edge"))
            cluster[order], shares = clustering.nest(
                inner, self.assigned[order], self.shards, self.seed
            )
            return cluster, shares
        cluster[seen], shares = self._cut(inner, train[seen])
        del inner
        return settling.settle(graph, seen, cluster[seen], shares, self.seed), shares

    def _whole_graphs(self, graphs: Graphs) -> Placement:
        # Datasets come sorted by label, and a cluster or a worker should not get one label only.
        key = hashing.key(self.seed, hashing.Purpose.CLUSTERING, 0)
        order = np.argsort(hashing.draw(key, np.arange(len(graphs.ids))))
        sizes, rank = np.bincount(graphs.of)[order], np.argsort(order)[graphs.of]
        lengths = _runs(sizes, self.clusters)
        cluster = np.arange(self.clusters, dtype=np.int32).repeat(lengths)[rank]
        return shards.place(cluster, _runs(np.bincount(cluster), self.shards), rank)


def expected_bytes(
    source: Source,
    of_nodes: Fitted | None,
    of_edges: Fitted | None,
    seen: Flags | None,
    seen_edges: Flags | None,
) -> int:
    """About the size of the store. That of an inductive one is scaled up from what is seen."""
    nodes = len(source.ids) if seen is None else int(seen.sum())
    edges = len(source.edges.src) if seen_edges is None else int(seen_edges.sum())
    size = of_nodes.size if of_nodes else 4 * nodes * structure.WIDTH
    size += 8 * edges + (2 * of_edges.size if of_edges else 0)
    return size * len(source.ids) // nodes


def plan(
    source: Source, options: PartitionOptions, size: int, assigned: Ints | None, seen: Flags | None
) -> Plan:
    """`size` is in bytes. Counts that cannot be met are refused."""
    nodes, wanted = len(source.ids), options.clusters
    most, units = nodes, "nodes"
    if source.graphs:
        most, units = len(source.graphs.ids), "graphs, and no graph is cut"
    elif assigned is not None:
        wanted = int(assigned.max()) + 1
        if seen is not None:
            progress.say("The clusters are given, so see that no unseen node went into making them")
    elif seen is not None:
        most, units = int(seen.sum()), "nodes that --inductive leaves to cluster"
    for name, count in (("shards", options.shards), ("clusters", wanted)):
        if count and count > most:
            raise UserError(f"--{name} {count} is more than the {most:,} {units}. Choose fewer.")
    by_size = max(MIN_SHARDS, math.ceil(size / SHARD_BYTES))
    count = options.shards or min(by_size, wanted or most)
    clusters = wanted or min(most, count * max(1, round(nodes / CLUSTER_NODES / count)))
    if clusters < count:
        raise UserError(
            f"--clusters {clusters} is fewer than --shards {count}. Clusters lie inside "
            "shards and are counted over all of them, so choose at least as many."
        )
    return Plan(count, clusters, options.seed, options.plain_metis, source.graphs, assigned, seen)


def _runs(sizes: Longs, count: int) -> Longs:
    """The lengths of `count` runs of about equal size, none empty."""
    ends = np.concatenate([[0], sizes.cumsum()])
    middles, cuts = (ends[:-1] + ends[1:]) / 2, [0]
    # Each takes its share of what is left, so that a large item does not starve those after it.
    for left in range(count, 1, -1):
        start = ends[cuts[-1]]
        nearest = int(middles.searchsorted(start + (ends[-1] - start) / left))
        cuts.append(min(max(nearest, cuts[-1] + 1), len(sizes) - left + 1))
    return np.diff([*cuts, len(sizes)])
