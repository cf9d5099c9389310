"""A graph as if some edges had never been: gone from messages, degrees and structural features."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distgnn.errors import UserError
from distgnn.ops.block import Pairs
from distgnn.ops.cpu import entries
from distgnn.ops.jit import Flags, Longs
from distgnn.ops.ranges import ranges, sums
from distgnn.store import cache, structure
from distgnn.store.edges import EdgeList, keys_of
from distgnn.store.graph import EDGE_COLUMNS, Graph, Neighbours
from distgnn.store.maps import Map, shared
from distgnn.store.table import DeviceTable, Table

PIECE = 1 << 22
"""The edges that are looked through at a time."""

type Keeps = Callable[[Tensor, Neighbours], Flags]
"""Which of these nodes' edges stay."""


def seen(graph: Graph) -> Flags | None:
    """[nodes] those that training may see. None unless the store is inductive."""
    counts, starts = graph.store.manifest.cluster_seen, graph.cluster_starts.numpy()
    if counts is None:
        return None
    return np.arange(graph.num_nodes) < (starts[:-1] + counts).repeat(np.diff(starts))


def visible(graph: Graph) -> Graph:
    """With only the edges between the `seen` nodes. All workers call this together."""
    if (nodes := seen(graph)) is None:
        return graph

    def keeps(dst: Tensor, edges: Neighbours) -> Flags:
        return nodes[dst.numpy()].repeat(edges.indptr.diff().numpy()) & nodes[edges.indices.numpy()]

    return filtered(graph, keeps)


def without(graph: Graph, pairs: Pairs) -> Graph:
    """Without the edges between `pairs`, in either direction. All workers call this together."""
    keys = keys_of(pairs)
    return filtered(graph, lambda dst, e: entries.unlisted(dst, e.indptr.numpy(), e.indices, keys))


def filtered(graph: Graph, keeps: Keeps) -> Graph:
    """The first worker of each host writes its edges anew. A GPU leaves those on the host."""
    host, peers = graph.host, graph.peers
    pieces = ranges(host.indptr.diff().numpy(), PIECE) if peers.leads else []
    counts, strength = np.zeros(host.num_nodes, np.int32), np.zeros(host.num_nodes)

    def kept(name: str) -> Iterator[Tensor]:
        for start, stop in pieces:
            indptr = host.indptr[start : stop + 1]
            columns = (getattr(host, column) for column in EDGE_COLUMNS)
            held: list[Any] = [c if c is None else c[indptr[0] : indptr[-1]] for c in columns]
            edges = Neighbours(indptr - indptr[0], *held)
            edges = edges.where(keeps(torch.arange(start, stop, dtype=torch.int32), edges))
            counts[start:stop] = strength[start:stop] = edges.indptr.diff().numpy()
            if edges.weights is not None:
                strength[start:stop] = sums(edges.weights.numpy(), edges.indptr.numpy())
            yield getattr(edges, name)

    arrays = {name: shared(peers, kept(name), cache.ARRAYS[name]) for name in host.edge_columns()}
    by_node = {"degree": counts, "norm": ((strength + 1) ** -0.5).astype(np.float32)}
    for name, values in by_node.items():
        whole = torch.from_numpy(values)
        whole = (
            whole if host.complete else peers.joined(whole[peers.owned.start : peers.owned.stop])
        )
        arrays[name] = shared(peers, [whole], values.dtype)
    indptr = np.concatenate([[0], counts.cumsum(dtype=np.int64)])
    arrays["indptr"] = shared(peers, [torch.from_numpy(indptr)], np.int64)
    changes: dict[str, Any] = {name: array.values for name, array in arrays.items()}
    if host.edge_features is not None:
        changes["edge_features"] = changes["edge_features"].view(-1, host.edge_features.shape[1])
    host.let_go()
    view = replace(host, **changes, _maps=list(arrays.values()))
    if host.store.manifest.structural:
        view = replace(view, features=Table(host.features.width, [_structural(view)]), sparse=None)
    if graph.origin is None:
        return view
    features = graph.features
    if view.features is not host.features:
        nobody = torch.empty(0, dtype=torch.int32)
        features = DeviceTable.of(view.table, nobody, view.num_nodes, graph.device)
    return replace(view, features=features, sparse=None, origin=view, spare=graph.spare)


def _structural(graph: Graph) -> Map:
    if not graph.complete:
        raise UserError(
            "This store's features are made from its edges, so they are made again without the "
            "hidden ones, for which each host must hold every edge. Raise --memory."
        )

    def rows() -> Iterator[Tensor]:
        arrays = (array.numpy() for array in (graph.indptr, graph.indices, graph.degree))
        found = structure.rows(graph.store.ids(), *arrays)
        for start in range(0, len(found), PIECE // structure.WIDTH):
            piece = found[start : start + PIECE // structure.WIDTH]
            yield torch.from_numpy(graph.store.manifest.scaling.apply(piece))

    return shared(graph.peers, rows() if graph.peers.leads else [], np.float32)


class Hider:
    """Takes a step's own edges out of the degrees of `graph`, until the next step."""

    def __init__(self, graph: Graph) -> None:
        self._edges, self._degree, self._norm = EdgeList(graph), graph.degree, graph.norm
        self.graph = replace(graph, degree=graph.degree.clone(), norm=graph.norm.clone())
        self._changed = np.empty(0, np.int64)

    def hide(self, pairs: Pairs) -> Longs:
        """Returns the keys of the edges, for the sampler to leave out."""
        degree, norm, keys = self.graph.degree.numpy(), self.graph.norm.numpy(), keys_of(pairs)
        for values, stored in ((degree, self._degree), (norm, self._norm)):
            values[self._changed] = stored.numpy()[self._changed]
        weights = self._edges.weights(keys.astype(np.int32), (keys >> 32).astype(np.int32))
        nodes, owner = np.unique(keys >> 32, return_inverse=True)
        degree[nodes] -= np.bincount(owner[weights > 0], minlength=len(nodes))
        strength = degree[nodes].astype(np.float64)
        if self.graph.weights is not None:
            strength = norm[nodes].astype(np.float64) ** -2 - 1 - np.bincount(owner, weights)
        norm[nodes], self._changed = (strength.clip(0) + 1) ** -0.5, nodes
        return keys
