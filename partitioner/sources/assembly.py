"""Reads the edges of a `Graph` and its nodes, wherever the options say that they are."""

from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner import memory
from distgnn.partitioner.options import Columns, NodeColumns, is_none
from distgnn.partitioner.sources import (
    edge_columns,
    edge_data,
    graph_columns,
)
from distgnn.partitioner.sources.edges import read_edges, read_edges_alone
from distgnn.partitioner.sources.graph import Graph, numbered
from distgnn.partitioner.sources.ids import Index, integers
from distgnn.partitioner.sources.labels import label_columns
from distgnn.partitioner.sources.node_arrays import check_order, node_table, nodes_of, rows_of
from distgnn.partitioner.sources.nodes import Nodes
from distgnn.partitioner.sources.source import Edges, Features, Source
from distgnn.partitioner.sources.tables import Table


def read_graph(
    graph: Graph, nodes: Any, columns: Columns, arrays: Mapping[str, Any], grouped: bool
) -> Source:
    """`grouped` says that a column of graph ids is to be read, unless `graph` knows its graphs."""
    bare = nodes is None and not (arrays or graph.arrays or graph.others)
    if bare and graph.ids is not None:
        memory.check(len(graph.ids), 0, bare=True)
    columns = _for_edges(graph.edges, columns) if bare else columns
    columns = replace(_with_own(graph, replace(columns, graph=None)), graph=columns.graph)
    if graph.graphs is not None:
        refuse_nodes(graph.edges.path, nodes, columns)
    if graph.graphs is not None or not grouped:
        source = replace(_read_nodes_and_edges(graph, nodes, columns, arrays), graphs=graph.graphs)
    elif nodes is not None:
        table, named = node_table(nodes, columns, arrays, graph.ids)
        source, columns = graph_columns.read_with_nodes(table, named, graph.edges, columns)
        check_order(arrays, nodes, source.ids)
    elif bare and graph.ids is None:
        refuse_columns(graph.edges.path, columns)
        source, columns = graph_columns.read_alone(graph.edges, columns)
    else:
        raise UserError(
            f"Nothing says which graph each node of {graph.edges.path} is in. Give a node table "
            "with a column of graph ids as --nodes, or leave out --graph and --graphs."
        )
    data = edge_data.read_edge_data(graph.edges, columns, len(source.edges.src))
    return replace(source, edge_data=data, passed_on=("label", "split") if bare else ())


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
        return source_of(found, read_edges(graph.edges, found.index, columns))
    if not graph.others:
        refuse_columns(graph.edges.path, columns)
    if graph.ids is None and graph.edges.rows == 0 and (rows := rows_of(arrays)):
        graph = replace(graph, ids=numbered(rows))
    if graph.ids is None:
        ids, edges = read_edges_alone(graph.edges, columns)
        if not arrays:
            return Source(ids, edges)
        ids, edges = _fit_rows(ids, edges, rows_of(arrays))
        return source_of(nodes_of(None, columns, arrays, ids), edges)
    edges = read_edges(graph.edges, Index(graph.ids, graph.edges.path), columns)
    own = {name: array for name, array in graph.arrays.items() if getattr(columns, name) is None}
    if not (own or arrays or graph.others):
        return Source(graph.ids, edges)
    # A graph's other arrays are mostly bookkeeping, so only those that an option names are read.
    named = {name.strip().casefold() for name in _named(columns)}
    label = (columns.label or "").strip().casefold()
    if "," in label and label not in map(str.casefold, graph.others):
        named = (named - {label}) | {part.strip() for part in label.split(",")}
    others = {key: value for key, value in graph.others.items() if key.casefold() in named}
    if unknown := named - {key.casefold() for key in others}:
        raise UserError(
            f"{graph.edges.path} has no node data {min(unknown)!r}, only "
            f"{', '.join(map(repr, graph.others))}. Correct the option that names it."
        )
    table = others if columns.id else {"id": graph.ids} | others
    columns = replace(columns, features=columns.features or ())
    return source_of(nodes_of(table, columns, own | {**arrays}), edges)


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


def with_arrays(source: Source, columns: Columns, arrays: Mapping[str, Any]) -> Source:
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


def source_of(nodes: Nodes, edges: Edges) -> Source:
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


def refuse_nodes(source: Path, nodes: Any, columns: Columns) -> None:
    if nodes is not None or columns.graph:
        raise UserError(
            f"{source} has its own nodes, each in its graph. Leave out --nodes and --graph. "
            "Other labels or a split for the graphs can be given with --graphs."
        )


def refuse_columns(source: Path, columns: Columns) -> None:
    for option in _named(columns).values():
        raise UserError(
            f"{option} names a column of a node table, and {source} has none. "
            "Give one with --nodes, or leave the option out."
        )
