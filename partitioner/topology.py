"""The edges that a store holds, from those that are given."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distgnn import progress
from distgnn.ops.jit import Flags, Vector
from distgnn.ops.ranges import sums
from distgnn.partitioner import adjacency
from distgnn.partitioner.adjacency import Adjacency
from distgnn.partitioner.sources.source import Edges


class Topology(NamedTuple):
    """Each node's incoming edges, between positions, and their weights if they have any."""

    graph: Adjacency
    weights: Vector | None

    def among(self, kept: Flags) -> "Topology":
        """The subgraph of the `kept` nodes, numbered anew in their order."""
        graph, weights = self
        if weights is not None:
            weights = weights[kept[graph.indices] & kept.repeat(np.diff(graph.indptr))]
        return Topology(adjacency.among(graph, np.flatnonzero(kept).astype(np.int32)), weights)

    def degrees(self) -> dict[str, NDArray[Any]]:
        """As columns of the node table."""
        columns: dict[str, NDArray[Any]] = {"degree": np.diff(self.graph.indptr).astype(np.int32)}
        if self.weights is not None:
            columns["strength"] = sums(self.weights, self.graph.indptr)
        return columns

    def weight_factor(self) -> float | None:
        """One over the mean weight."""
        if self.weights is None:
            return None
        count = len(self.weights)
        return float(count / sums(self.weights, self.graph.indptr).sum()) if count else 1.0


def build(edges: Edges, nodes: int, directed: bool) -> tuple[Topology, Adjacency]:
    """The graph to store, and its symmetric form."""
    given, (src, dst, weights) = len(edges.src), edges.weighty()
    with progress.bar("Sorting edges"):
        symmetric = adjacency.from_edges(src, dst, nodes, symmetric=True)
        graph = adjacency.from_edges(src, dst, nodes, symmetric=False) if directed else symmetric
        if weights is not None:
            weights = adjacency.summed(graph, src, dst, weights, not directed)
    loops = int(np.count_nonzero(src == dst))
    kept = len(graph.indices) // (1 if directed else 2)
    progress.say(
        f"Edges: {given:,} given, less "
        + f"{given - len(src):,} of weight 0, " * (given > len(src))
        + f"{loops:,} self-loops and {len(src) - loops - kept:,} repeats, leave {kept:,}"
        + (", directed" if directed else ", each stored in both directions")
        + ". The weights of repeats are added up"
        * (weights is not None and len(src) > loops + kept)
    )
    if isolated := np.count_nonzero(np.diff(symmetric.indptr) == 0):
        progress.say(f"{isolated:,} nodes have no edge")
    return Topology(graph, weights), symmetric
