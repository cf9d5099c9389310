"""How likely each host is to need each node, which decides what it keeps in memory.

The chance of being reached spreads from the seeds, one pass over the edges a hop, as in SALIENT++
(Kaler et al. 2023). Each worker passes over edges that its host owns, on behalf of every host.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from distgnn import group
from distgnn.ops.jit import Ints, Longs, Vector, kernel
from distgnn.store.graph import Graph
from distgnn.store.placement import Chances


def in_training(
    graph: Graph, train: Tensor, fanouts: Sequence[int | None], batch: int, by_clusters: bool
) -> Chances:
    """`batch` is a step's seeds or, `by_clusters`, its clusters."""
    taken = batch / (len(graph.cluster_starts) - 1 if by_clusters else len(train))
    # A cluster's other nodes are mostly reached from its own seeds, so all count as seeds.
    seeds = torch.arange(graph.num_nodes, dtype=torch.int32) if by_clusters else train
    position = (torch.searchsorted(train, seeds) + 0.5) / (len(train) + 1)
    # A step's seeds are sorted and cut evenly. A seed's place among them is about normal.
    deviation = (position * (1 - position) * (1 - taken) / batch).sqrt() + 1e-9
    for host, ranks in enumerate(graph.peers.hosts):
        low, high = (
            torch.special.ndtr((rank / group.size() - position) / deviation)
            for rank in (ranks.start, ranks.stop)
        )
        reached = torch.zeros(graph.num_nodes)
        reached[seeds] = taken * (high - low)
        for fanout in fanouts:
            expanded, reached = reached, _hop(graph, reached, fanout, taken if by_clusters else 1.0)
        if host == graph.peers.host:
            chances = Chances(expanded, reached)
    return chances


def in_inference(graph: Graph) -> Chances:
    """A host reads the edges of its own nodes only, and a row about once for each of those."""
    return Chances(None, torch.bincount(graph.indices, minlength=graph.num_nodes))


def _hop(graph: Graph, reached: Tensor, fanout: int | None, inside: float) -> Tensor:
    """`inside` is the chance that an edge's source may be taken at all."""
    log_missed = torch.zeros(graph.num_nodes)
    nodes = graph.peers.mine(reached.nonzero()[:, 0].int())
    _spread(nodes, graph.indptr, graph.indices, reached, fanout or 2**31, inside, log_missed)
    return reached - (1 - reached) * group.combine(log_missed).expm1()


@kernel
def _spread(
    nodes: Ints,
    indptr: Longs,
    indices: Ints,
    reached: Vector,
    fanout: int,
    inside: float,
    log_missed: Vector,
) -> None:
    for node in nodes:
        sources = indices[indptr[node] : indptr[node + 1]]
        drawn = reached[node] * min(inside, fanout / max(len(sources), 1))
        amount = np.float32(math.log1p(-min(drawn, 0.999999)))
        for source in sources:
            log_missed[source] += amount
