"""The size of the largest batch that could be drawn.

A GPU that holds the whole graph gives its buffers that size, and fills them up with padding. True
sizes then stay on the device, and a step never waits for the host.
"""

from collections.abc import Sequence
from typing import NamedTuple

from distgnn.ops import backends
from distgnn.store.graph import Graph


class Bounds(NamedTuple):
    """The most `nodes` that a step may reach, and `edges` into those. Fan-outs bound it further."""

    nodes: int
    edges: int


def of(graph: Graph, sampler: str, fanouts: Sequence[int | None], size: int) -> Bounds | None:
    """For steps of `size` seeds or clusters. None where exact sizes serve better."""
    kernels = backends.of(graph.device)
    if kernels is None or graph.origin is None or graph.fetches:
        return None
    if any(fanout > kernels.sampling.LARGEST_FANOUT for fanout in fanouts if fanout):
        return None
    if sampler == "cluster":
        starts = graph.cluster_starts, graph.host.indptr[graph.cluster_starts]
        return Bounds(*(int(each.diff().topk(size).values.sum()) for each in starts))
    # With every neighbour, the bound on a batch of a few seeds would be the whole graph.
    return Bounds(graph.num_nodes, len(graph.indices)) if all(fanouts) else None
