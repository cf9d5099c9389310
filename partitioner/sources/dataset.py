"""Finds what a source is, and picks its readers."""

from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.options import NONE, Columns, NodeColumns, is_none
from distgnn.partitioner.sources import download, edge_columns, edge_data, files, weights
from distgnn.partitioner.sources.edges import read_edges, read_edges_alone, with_weights
from distgnn.partitioner.sources.graph import Graph, numbered
from distgnn.partitioner.sources.ids import Index, integers
from distgnn.partitioner.sources.labels import label_columns
from distgnn.partitioner.sources.matrix_market import has_banner, read_matrix_market
from distgnn.partitioner.sources.matrix_npz import read_npz
from distgnn.partitioner.sources.metis_graph import read_metis
from distgnn.partitioner.sources.node_arrays import nodes_of, rows_of
from distgnn.partitioner.sources.nodes import Nodes
from distgnn.partitioner.sources.objects import graph_of, table_of
from distgnn.partitioner.sources.ogb import ogb_table, read_ogb, read_ogb_edge_data
from distgnn.partitioner.sources.ogb_binary import (
    DATA,
    read_binary,
    read_binary_edge_features,
    read_binary_edges,
)
from distgnn.partitioner.sources.source import EdgeData, Edges, Features, Source
from distgnn.partitioner.sources.tables import Table


def read(
    source: Any,
    nodes: Any = None,
    columns: Columns = Columns(),  # noqa: B008
    arrays: Mapping[str, Any] = {},
) -> Source:
    """Read an edge table, a graph file, a dataset folder, an OGB name or a Python object.

    Args:
        source: a path, or the object.
        nodes: the node table, as a path or in memory, in place of the source's own nodes.
        arrays: any of `features`, `label` and `split`, with rows in node order, and `weight`,
            `edge_features`, `edge_label` and `edge_split`, with rows in the order of the edges.
            They take the place of the source's own.

    Raises:
        UserError: for any bad input.
        RunError: if a download fails.
    """
    by_node = {name: arrays[name] for name in arrays if name in ("features", "label", "split")}
    own = edge_data.without(columns, arrays)
    if "weight" in arrays:
        own = replace(own, weight=NONE)
    if "label" in arrays:
        own = replace(own, label=None)
    if not isinstance(source, Path):
        found = _read_graph(graph_of(source), nodes, own, by_node)
    else:
        found = _read_path(source, nodes, own, by_node)
    if "weight" in arrays:
        found = replace(found, edges=with_weights(found.edges, arrays["weight"]))
    data = edge_data.with_arrays(found.edge_data, arrays, columns, len(found.edges.src))
    return replace(found, edge_data=data)


def _read_path(path: Path, nodes: Any, columns: Columns, arrays: Mapping[str, Any]) -> Source:
    if download.is_name(path):
        # Mistakes that show at once should not wait for a long download.
        if nodes is not None:
            table_of(nodes, "nodes", [columns.id])
        else:
            _refuse_columns(path, columns)
        path = download.find(str(path))
    if _member(path / "raw", "edge") or (path / DATA).exists():
        return _read_ogb(path, nodes, columns, arrays)
    if edges := _member(path, "edges"):
        path, nodes = edges, _member(path, "nodes") if nodes is None else nodes
    return _read_graph(_graph_in(path, columns), nodes, columns, arrays)


def _graph_in(path: Path, columns: Columns) -> Graph:
    form = None if path.is_dir() else files.GRAPH_FORMATS.get(files.ending(path))
    if form == "MatrixMarket" or has_banner(path):
        return read_matrix_market(path, weights.is_wanted(columns))
    if form == "METIS":
        return read_metis(path, weights.is_wanted(columns))
    if form == "NumPy":
        return read_npz(path)
    return Graph(table_of(path, "edges", [columns.src, columns.dst]))


def _read_graph(graph: Graph, nodes: Any, columns: Columns, arrays: Mapping[str, Any]) -> Source:
    if nodes is None and not (arrays or graph.arrays or graph.others):
        columns = _for_edges(graph.edges, columns)
    columns = _with_own(graph, columns)
    source = _read_nodes_and_edges(graph, nodes, columns, arrays)
    data = edge_data.read_edge_data(graph.edges, columns, len(source.edges.src))
    return replace(source, edge_data=data)


def _for_edges(table: Table, columns: Columns) -> Columns:
    """Where nodes have no data, --label and --split can only mean columns of the edge table."""
    for option in ("label", "split"):
        if (name := getattr(columns, option)) and getattr(columns, f"edge_{option}") is None:
            if not is_none(name):
                way_out = f"Correct --{option} or, if nodes have it, give their table with --nodes."
                label_columns(table, name, way_out)
            moved: dict[str, Any] = {option: None, f"edge_{option}": name}
            columns = replace(columns, **moved)
    return columns


def _with_own(graph: Graph, columns: Columns) -> Columns:
    """Name the graph's own weights and edge features, unless options give them another role."""
    if graph.weight is None and graph.edge_features is None:
        return columns
    label = edge_columns.roles(graph.edges, columns).label
    if columns.weight is None and graph.weight not in label:
        columns = replace(columns, weight=graph.weight)
    if columns.edge_features is None and graph.edge_features and graph.edge_features not in label:
        columns = replace(columns, edge_features=(graph.edge_features,))
    return columns


def _read_nodes_and_edges(
    graph: Graph, nodes: Any, columns: Columns, arrays: Mapping[str, Any]
) -> Source:
    if nodes is not None:
        if graph.arrays:
            progress.say(f"The node table replaces the node data of {graph.edges.path}")
        found = nodes_of(nodes, columns, arrays, graph.ids)
        return _source(found, read_edges(graph.edges, found.index, columns))
    if not graph.others:
        _refuse_columns(graph.edges.path, columns)
    if graph.ids is None and graph.edges.rows == 0 and (rows := rows_of(arrays)):
        graph = replace(graph, ids=numbered(rows))
    if graph.ids is None:
        ids, edges = read_edges_alone(graph.edges, columns)
        if not arrays:
            return Source(ids, edges)
        ids, edges = _fit_rows(ids, edges, rows_of(arrays))
        return _source(nodes_of(None, columns, arrays, ids), edges)
    edges = read_edges(graph.edges, Index(graph.ids, graph.edges.path), columns)
    own = {name: array for name, array in graph.arrays.items() if getattr(columns, name) is None}
    if not (own or arrays or graph.others):
        return Source(graph.ids, edges)
    # A graph's other arrays are mostly bookkeeping, so only those that an option names are read.
    named = {name.strip().casefold() for name in _named(columns)}
    if columns.label and (label := columns.label.strip().casefold()) not in map(
        str.casefold, graph.others
    ):
        named = (named - {label}) | ({part.strip() for part in label.split(",")} - {NONE})
    others = {key: value for key, value in graph.others.items() if key.casefold() in named}
    if unknown := named - {key.casefold() for key in others}:
        raise UserError(
            f"{graph.edges.path} has no node data {min(unknown)!r}, only "
            f"{', '.join(map(repr, graph.others))}. Correct the option that names it."
        )
    table = others if columns.id else {"id": graph.ids} | others
    columns = replace(columns, features=columns.features or ())
    return _source(nodes_of(table, columns, own | {**arrays}), edges)


def _fit_rows(ids: pa.Array, edges: Edges, rows: int | None) -> tuple[pa.Array, Edges]:
    """Decide which node each row of the arrays is, when only the edges have ids."""
    numbers = integers(ids)
    values = np.array([-1]) if numbers is None else numbers.to_numpy()
    if rows is not None and values.min() >= 0 and values.max() < rows:
        progress.say("Ids: the row numbers of the arrays, from 0")
        if not np.array_equal(values, np.arange(len(ids))):
            rows_at = values.astype(np.int32)
            edges = edges._replace(src=rows_at[edges.src], dst=rows_at[edges.dst])
        return numbered(rows), edges
    if rows is not None and rows != len(ids):
        raise UserError(
            f"The arrays have {rows:,} rows, and the edges have {len(ids):,} distinct ids, from "
            f"{ids[0].as_py()!r:.40} to {ids[-1].as_py()!r:.40}. Number the nodes by their rows, "
            "from 0, or give the id of each row as nodes={'id': ids}."
        )
    progress.say(f"The arrays' rows are taken for the sorted ids, from {ids[0].as_py()!r:.40} on")
    return ids, edges


def _read_ogb(folder: Path, nodes: Any, columns: Columns, arrays: Mapping[str, Any]) -> Source:
    table = ogb_table(folder / "raw", "edge") if _member(folder / "raw", "edge") else None
    named = (columns.src, columns.dst, columns.weight, columns.edge_label, columns.edge_split)
    named_too = (*named, *(columns.edge_features or ()), *columns.edge_categories)
    if table is None and any(name and not is_none(name) for name in named_too):
        raise UserError(
            f"{folder} has no edge table. Leave out --src, --dst, --weight and any other option "
            "that names its columns."
        )
    if nodes is not None:
        found = nodes_of(nodes, columns, arrays)
        if table is None:
            source = _source(found, read_binary_edges(folder, found.index))
        else:
            source = _source(found, read_edges(table, found.index, columns))
    else:
        _refuse_columns(folder, columns)
        if table is None:
            source = read_binary(folder, columns.unknown_label)
        else:
            source = read_ogb(folder, table, columns)
        source = _with_arrays(source, columns, arrays)
    count = len(source.edges.src)
    if table is not None:
        return replace(source, edge_data=read_ogb_edge_data(folder, table, columns, count))
    if columns.edge_features is not None:
        return source
    return replace(source, edge_data=EdgeData(features=read_binary_edge_features(folder, count)))


def _with_arrays(source: Source, columns: Columns, arrays: Mapping[str, Any]) -> Source:
    """A dataset's own node data, less what options turn off or arrays replace."""
    if columns.features == ():
        source = replace(source, features=Features())
    if is_none(columns.label):
        source = replace(source, labels=None)
    if is_none(columns.split):
        source = replace(source, split=None)
    if not arrays:
        return source
    found = nodes_of(None, columns, arrays, source.ids)
    names = [{"label": "labels"}.get(name, name) for name in arrays]
    return replace(source, **{name: getattr(found, name) for name in names})


def _source(nodes: Nodes, edges: Edges) -> Source:
    return Source(nodes.ids, edges, nodes.labels, nodes.split, nodes.features)


def _named(columns: Columns) -> dict[str, str]:
    """The node columns that options name, each with its option."""
    values = {field.name: getattr(columns, field.name) or () for field in fields(NodeColumns)}
    del values["unknown_label"]
    return {
        name: "--" + option.replace("_", "-")
        for option, names in values.items()
        for name in ([names] if isinstance(names, str) else names)
        if not is_none(name)
    }


def _refuse_columns(source: Path, columns: Columns) -> None:
    for option in _named(columns).values():
        raise UserError(
            f"{option} names a column of a node table, and {source} has none. "
            "Give one with --nodes, or leave the option out."
        )


def _member(folder: Path, name: str) -> Path | None:
    found = sorted(path for path in folder.glob("*") if path.name.lower().split(".")[0] == name)
    if len(found) > 1:
        raise UserError(
            f"{folder} holds both {found[0].name} and {found[1].name}. "
            "Remove one, or give the edge table as the source and the node table with --nodes."
        )
    return found[0] if found else None
