"""Moves as much of a graph to a worker's GPU as a budget allows, in the order that hosts keep.

The edges come first, then the feature rows that are most likely to be read. What is left stays on
the host, and comes through pinned memory when a batch needs it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from rich.filesize import decimal

from distgnn import group, progress
from distgnn.ops import backends
from distgnn.store import budget
from distgnn.store.graph import Graph
from distgnn.store.placement import Chances
from distgnn.store.table import DeviceTable


def offload(
    graph: Graph,
    device: torch.device,
    memory: int | None,
    chances: Callable[[Graph], Chances],
    edges: bool = True,
) -> Graph:
    """All workers call this together, as they do `place`. Without `edges`, those stay behind."""
    allowed = memory or int(budget.DEFAULT_SHARE * torch.cuda.mem_get_info(device)[0])
    spare, table = allowed - budget.NODE_BYTES * graph.num_nodes, graph.table
    # Edges that other hosts must draw from are sampled on the host, as they are without Triton,
    # and so are those with weights or features.
    samples = graph.complete and graph.indices.nbytes <= spare and backends.of(device) is not None
    samples &= edges and len(graph.edge_columns()) == 1
    names = ("indptr", "indices", "degree", "norm") if samples else ()
    moved: dict[str, Any] = {name: getattr(graph, name).to(device, copy=True) for name in names}
    spare -= graph.indices.nbytes * samples
    nodes, room = table.nodes(), max(spare, 0) // (4 * table.width)
    if any(group.from_all(room < len(nodes))):
        likeliest = chances(graph).row[nodes].argsort(descending=True, stable=True)
        nodes = nodes[likeliest[:room]].sort().values
    features = DeviceTable.of(table, nodes, graph.num_nodes, device)
    spare -= features.own.nbytes
    graph.let_go()
    progress.say(
        f"The GPU holds {'the' if samples else 'no'} edges and {len(nodes) / graph.num_nodes:.0%} "
        f"of the features: {decimal(allowed - spare)} of a budget of {decimal(allowed)}"
    )
    return replace(graph, **moved, features=features, sparse=None, origin=graph, spare=spare)
