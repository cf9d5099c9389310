"""Attaches new nodes and edges to a stored graph, for as long as a prediction takes."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import vstack

from distgnn import progress
from distgnn.errors import UserError
from distgnn.ops.jit import Ints, Vector
from distgnn.partitioner import sources
from distgnn.partitioner.lookup import NO_IDS, Lookup, distinct, positions, together
from distgnn.partitioner.options import Columns
from distgnn.partitioner.sources.ids import Index, as_keys
from distgnn.partitioner.sources.nodes import read_new_nodes
from distgnn.partitioner.sources.source import NO_EDGES, Edges, Features
from distgnn.partitioner.sources.tables import Table
from distgnn.store import cache, structure
from distgnn.store.format import Store
from distgnn.store.graph import Graph
from distgnn.store.inputs import Inputs
from distgnn.store.neighbourhood import Extended
from distgnn.store.scaling import Rows


def attach(
    hops: int | None, lookup: Lookup, nodes: Any = None, edges: Any = None, ids: Any = None
) -> tuple[Graph, int]:
    """The graph within `hops` of the wanted nodes, which come first in it, and their number.

    They are the new nodes, then the stored `ids`. With no `hops` it is the whole graph.
    """
    store, fitted = lookup.store.without_edge_features(), lookup.fitted
    graph, listed = Graph.open(store), NO_IDS if ids is None else lookup.listed(ids)
    new, ends, features, table, columns = NO_IDS, NO_IDS, Features(), None, Columns()
    if nodes is not None:
        new, features = _new_nodes(*lookup.table(nodes, "nodes", "id"), fitted)
    if edges is not None:
        table, named = lookup.table(edges, "edges", "src", "dst", "weight")
        named["weight"] = named["weight"] if store.manifest.weighted else "none"
        columns = Columns(**named)
        ends = sources.end_ids(table, columns)

    near = cache.candidates(store, graph.ids, [new, listed, ends])
    known = as_keys(_ids_of(graph, near), Path())
    if len(twice := new.filter(_positions(known, new) >= 0)):
        raise UserError(
            f"The node {twice[0].as_py()!r:.80} is in the store already (such nodes in all: "
            f"{len(twice):,}). List only new ones in --nodes, and stored ones in --ids."
        )
    if nodes is None and fitted.structural:
        new = ends.filter(_positions(known, ends) < 0)
    if not len(new) and not len(listed):
        raise UserError("No node is asked for. Give new ones as --nodes, or stored ones as --ids.")
    # Positions in the index are turned into stored ids, after which the new nodes' follow.
    keys = together(known, new)
    index = Index(keys if len(keys) else pa.array([""]), Path(f"{store.folder} or of --nodes"))
    number = np.concatenate([near, graph.num_nodes + np.arange(len(new))]).astype(np.int32)
    wanted = number[len(near) :]
    if len(listed):
        wanted = distinct(np.concatenate([wanted, number[positions(index, listed, store)]]))
    given = NO_EDGES
    if table is not None:
        given = sources.read_edges(table, index, columns)
    extended = Extended(graph, len(new), *_directed(given.weighty(), number, store))

    if hops is None:
        others = np.setdiff1d(np.arange(graph.num_nodes + len(new), dtype=np.int32), wanted)
        part = extended.around(np.concatenate([wanted, others]), 1)
    else:
        part = extended.around(wanted, hops + structure.HOPS * fitted.structural)
    progress.say(
        f"New nodes: {len(new):,}. New edges: {len(given.src):,}. Nodes to predict: "
        f"{len(wanted):,}, from a neighbourhood of {len(part.nodes):,}"
    )
    if fitted.structural:
        # New edges change the structure around stored nodes too.
        everyone = _ids_of(graph, part.nodes, new)
        x = fitted.scaling.apply(structure.rows(everyone, part.indptr, part.indices, part.degree))
    else:
        x = extended.features(part.nodes, _scaled(features, fitted))
    return extended.graph_of(part, x, _ids_of(graph, wanted, new)), len(wanted)


def _new_nodes(table: Table, named: dict[str, Any], fitted: Inputs) -> tuple[pa.Array, Features]:
    found = read_new_nodes(table, named["id"], fitted.feature_columns, fitted.encodings)
    return as_keys(found.ids, table.path), found.features


def _positions(known: pa.Array, ids: pa.Array) -> Ints:
    if not len(known) or not len(ids):
        return np.full(len(ids), -1, np.int32)
    return Index(known, Path()).find([ids])


def _ids_of(graph: Graph, nodes: Ints, new: pa.Array = NO_IDS) -> pa.Array:
    """The user's ids, in the store's type if that holds the new ones too."""
    stored = nodes < graph.num_nodes
    # Arrow's own `take` would first join all chunks.
    order = np.concatenate(
        [np.flatnonzero(stored)[nodes[stored].argsort()], np.flatnonzero(~stored)]
    )
    ascending, first, parts = nodes[order[: stored.sum()]], 0, []
    for chunk in graph.ids.chunks:
        inside = ascending[slice(*ascending.searchsorted([first, first + len(chunk)]))]
        parts.append(chunk.take(inside - first))
        first += len(chunk)
    added = new.take(nodes[~stored] - graph.num_nodes)
    with suppress(pa.ArrowException):
        if (cast := added.cast(graph.ids.type)).cast(added.type).equals(added):
            added = cast
    return together(*parts, added).take(order.argsort())


def _directed(edges: Edges, number: Ints, store: Store) -> tuple[Ints, Ints, Vector]:
    """The edges as the store would hold them, but for repeats."""
    manifest, weights = store.manifest, np.ones(len(edges.src), np.float32)
    if edges.weights is not None:
        weights = cache.scaled_weights(edges.weights, manifest.scaling.edge or 1)
    elif manifest.weighted and len(weights):
        progress.say("The new edges have no weights, so each weighs as much as the mean stored one")
    real = edges.src != edges.dst
    src, dst, weights = number[edges.src[real]], number[edges.dst[real]], weights[real]
    if manifest.directed:
        return src, dst, weights
    return np.concatenate([src, dst]), np.concatenate([dst, src]), np.tile(weights, 2)


def _scaled(features: Features, fitted: Inputs) -> Rows:
    if not features.columns:
        return np.empty((0, fitted.inputs), np.float32)
    pieces = [fitted.scaling.apply(piece) for piece in features.stream()]
    return np.concatenate(pieces) if isinstance(pieces[0], np.ndarray) else vstack(pieces, "csr")
