"""Opens a graph within each host's memory budget.

A host decodes the nodes that it owns. It fills the rest of its budget from the other hosts: edges
first, then the feature rows that it is most likely to read.
"""

import socket
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from rich.filesize import decimal
from torch import Tensor

from distgnn import group, progress
from distgnn.errors import UserError
from distgnn.ops.cpu import buffers
from distgnn.ops.ranges import ranges
from distgnn.store import budget, cache
from distgnn.store.format import Store
from distgnn.store.graph import EDGE_COLUMNS, Graph
from distgnn.store.labels import coded
from distgnn.store.maps import Map, shared
from distgnn.store.peers import Peers
from distgnn.store.table import Table, rows_of

PIECE = 1 << 22
"""The edges, or feature values, that are borrowed at a time."""


class Chances(NamedTuple):
    """[nodes] how likely this host is to need a node's `edges` in a step, and its feature `row`."""

    edges: Tensor | None
    row: Tensor


class Placed(NamedTuple):
    """`room` is this host's, and `plan` says what each host holds."""

    graph: Graph
    room: budget.Room
    plan: list[dict[str, Any]]


def place(
    store: Store, host: str, memory: int | None, chances: Callable[[Graph], Chances]
) -> Placed:
    """All workers call this together. `chances` may read only the edges that each host owns."""
    manifest = store.manifest
    peers = Peers(host, manifest.shard_starts)
    allowed = group.from_all(memory or budget.default())[peers.ranks.start]
    whole = budget.needed(manifest, range(manifest.nodes))
    least = max(group.from_all(budget.needed(manifest, peers.owned)))
    if memory and memory < whole and manifest.entries is not None:
        raise UserError(
            f"--memory {decimal(memory)} is less than the {decimal(whole)} needed for a graph with "
            "sparse features, which every host holds whole. Raise it."
        )
    if memory and memory < least:
        share = "the graph" if peers.alone else f"one of {len(peers.hosts)} hosts' own nodes"
        raise UserError(
            f"--memory {decimal(memory)} is less than the {decimal(least)} needed for {share}. "
            "Raise it, or spread the workers over more hosts."
        )
    if peers.alone or manifest.entries is not None or all(group.from_all(whole <= allowed)):
        graph = Graph.open(store, peers)
    else:
        graph = _partial(store, peers, allowed, chances)
    rows = sum(len(part.values) for part in graph.table.parts) // manifest.inputs
    rows = manifest.nodes if graph.only_sparse else rows
    held: dict[str, Any] = {
        "host": socket.gethostname(),
        "workers": len(peers.ranks),
        "memory": allowed,
        "bytes": budget.needed(manifest, range(rows), len(graph.indices)),
        "owned": len(peers.owned),
        "edges": len(graph.indices),
        "rows": rows,
    }
    plans = group.from_all(held)
    plan = [plans[ranks.start] for ranks in peers.hosts]
    for number, entry in enumerate(plan):
        progress.say(f"Host {number} " + _described(store, **entry))
    peers.meter.take()
    return Placed(graph, budget.Room(allowed, allowed - plan[peers.host]["bytes"]), plan)


def _described(store: Store, **plan: Any) -> str:
    text = (
        f"({plan['host']}, {plan['workers']} worker{'s' * (plan['workers'] > 1)}) "
        f"owns {plan['owned']:,} nodes, and holds "
        f"{plan['edges'] / store.manifest.edges if store.manifest.edges else 1:.0%} of the edges "
        f"and {plan['rows'] / store.manifest.nodes:.0%} of the features: "
        f"{decimal(plan['bytes'])} of a budget of {decimal(plan['memory'])}"
    )
    return text + ". The rest is paged from disk, which is slow" * (plan["bytes"] > plan["memory"])


def _partial(
    store: Store, peers: Peers, allowed: int, chances: Callable[[Graph], Chances]
) -> Graph:
    manifest, width = store.manifest, store.manifest.inputs
    own, ids, own_classes = cache.decoded(store, peers.owned)
    owned = torch.arange(peers.owned.start, peers.owned.stop, dtype=torch.int32)
    by_rank = group.from_all(own_classes)
    by_host = [by_rank[ranks.start] for ranks in peers.hosts]
    codes, classes = coded(by_host)
    first = sum(map(len, by_host[: peers.host]))
    renumbered = np.append(codes[first : first + len(own_classes)], np.int32(-1))
    columns = {name: own[name].values for name in ("degree", "norm", "split")}
    columns["labels"] = torch.from_numpy(renumbered)[own["labels"].values]
    arrays = {
        name: shared(peers, [peers.joined(values)], cache.ARRAYS[name])
        if manifest.classes or name != "labels"
        else own[name]
        for name, values in columns.items()
    }
    degree = arrays["degree"].values

    def graph_of(lists: Tensor, edges: dict[str, Map], rows: Tensor, *borrowed: Map) -> Graph:
        """Holding the edges of `lists`, and these feature `rows` beside its own."""
        counts = torch.zeros(manifest.nodes + 1, dtype=torch.int64)
        counts[1:][lists] = degree[lists].long()
        indptr = shared(peers, [counts.cumsum_(0)], np.int64)
        row_of = shared(peers, [rows_of(manifest.nodes, owned, rows)], np.int32).values
        return Graph.of(
            store,
            {**arrays, "indptr": indptr, **edges},
            complete=all(group.from_all(len(edges["indices"].values) == manifest.edges)),
            features=Table(width, [own["features"], *borrowed], row_of, peers),
            classes=classes,
            ids=ids,
            peers=peers,
        )

    none = owned[:0]
    edges = {name: own[name] for name in EDGE_COLUMNS}
    graph = graph_of(owned, edges, none)
    likely = chances(graph)
    lists = rows = none
    if peers.leads:
        spare = allowed - budget.needed(manifest, peers.owned, len(graph.indices))
        lists, rows = _choose(graph, likely, spare)
        lists = torch.cat([lists, owned]).sort().values
    del likely
    for name in graph.edge_columns():
        edges[name] = shared(peers, _borrow_edges(graph, lists, name), cache.ARRAYS[name])
    graph.let_go()
    borrowed = shared(peers, _borrow_rows(graph, rows), np.float32)
    buffers.release()
    return graph_of(lists, edges, rows, borrowed)


def _choose(graph: Graph, likely: Chances, spare: int) -> tuple[Tensor, Tensor]:
    """The nodes whose edges, and whose feature rows, are worth most in `spare` bytes."""
    owned = graph.peers.owned
    others = np.r_[: owned.start, owned.stop : graph.num_nodes].astype(np.int32)
    lists = others[:0]
    if likely.edges is not None:
        size = graph.store.manifest.edge_bytes * graph.degree.numpy()[others].astype(np.int64)
        if size.sum() > spare:
            order = np.argsort(-likely.edges.numpy()[others] / np.maximum(size, 1))
            fitting = order[: np.searchsorted(size[order].cumsum(), spare, "right")]
            return torch.from_numpy(others[fitting]), torch.from_numpy(lists)
        lists, spare = others, spare - int(size.sum())
    count = max(spare, 0) // (4 * graph.features.width)
    rows = np.sort(others[np.argsort(-likely.row.numpy()[others])[:count]])
    return torch.from_numpy(lists), torch.from_numpy(rows)


def _borrow_edges(graph: Graph, nodes: Tensor, column: str) -> Iterator[Tensor]:
    pieces = [nodes[start:stop] for start, stop in ranges(graph.degree[nodes].numpy(), PIECE)]
    for piece in progress.track("Borrowing edges", group.padded(pieces, nodes[:0])):
        yield getattr(graph.neighbours(piece), column)


def _borrow_rows(graph: Graph, nodes: Tensor) -> Iterator[Tensor]:
    pieces = list(nodes.split(max(1, PIECE // graph.features.width)))
    for piece in progress.track("Borrowing features", group.padded(pieces, nodes[:0])):
        yield graph.features.gather(piece)
