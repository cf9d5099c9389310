"""Finds what a source is, and picks its readers."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.options import NONE, Columns, is_none, named_columns
from distgnn.partitioner.sources import (
    download,
    edge_data,
    files,
    graph_sets,
    weights,
)
from distgnn.partitioner.sources.assembly import (
    read_graph,
    refuse_columns,
    refuse_nodes,
    source_of,
    with_arrays,
)
from distgnn.partitioner.sources.edges import read_edges
from distgnn.partitioner.sources.graph import Graph
from distgnn.partitioner.sources.matrix_market import has_banner, read_matrix_market
from distgnn.partitioner.sources.matrix_npz import read_npz
from distgnn.partitioner.sources.metis_graph import read_metis
from distgnn.partitioner.sources.node_arrays import nodes_of
from distgnn.partitioner.sources.objects import graph_of, table_of
from distgnn.partitioner.sources.ogb import is_many, ogb_table, read_ogb, read_ogb_edge_data
from distgnn.partitioner.sources.ogb_binary import (
    DATA,
    read_binary,
    read_binary_edge_features,
    read_binary_edges,
)
from distgnn.partitioner.sources.source import EdgeData, Source
from distgnn.partitioner.sources.tu import find_tu, read_tu

_TABLE_ENDINGS = ("", ".csv", ".tsv", ".txt", ".parquet", ".pq")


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
            They take the place of the source's own. `graphs` is the graph table, in memory.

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
    given = arrays.get("graphs", columns.graphs)
    if is_none(columns.graph):
        own = replace(own, graph=None)
    elif given is None and isinstance(source, Path) and _member(source, "edges"):
        given = _member(source, "graphs", _TABLE_ENDINGS)
        if given:
            progress.say(f"Graph table: {given}. To leave it out, give --graph none")
    graphs = None if given is None else graph_sets.graph_table(given)
    if graphs is not None:
        of_graphs, own = graph_sets.share_options(graphs, own)
    grouped = graphs is not None or own.graph is not None
    if not isinstance(source, Path):
        found = read_graph(graph_of(source, own.unknown_label), nodes, own, by_node, grouped)
    else:
        found = _read_path(source, nodes, own, by_node, grouped)
    if "weight" in arrays:
        found = replace(found, edges=edge_data.with_weights(found.edges, arrays["weight"]))
    data = edge_data.with_arrays(found.edge_data, arrays, columns, len(found.edges.src))
    found = replace(found, edge_data=data)
    if found.graphs is None:
        if grouped:
            raise UserError(f"{source} is one graph. Leave out --graph and --graphs.")
        return found
    listed = found.graphs
    if graphs is not None:
        listed = graph_sets.listed(listed, graphs, of_graphs)
        taken = named_columns(of_graphs, "label", "split")
        found = replace(found, passed_on=(*found.passed_on, *taken))
    return graph_sets.finished(found, listed, own)


def _read_path(
    path: Path, nodes: Any, columns: Columns, arrays: Mapping[str, Any], grouped: bool
) -> Source:
    if download.is_name(path):
        # Mistakes that show at once should not wait for a long download.
        if nodes is not None:
            table_of(nodes, "nodes", [columns.id])
        else:
            refuse_columns(path, columns)
        path = download.find(str(path))
    if _member(path / "raw", "edge") or (path / DATA).exists():
        return _read_ogb(path, nodes, columns, arrays)
    if edges := _member(path, "edges"):
        path, nodes = edges, _member(path, "nodes") if nodes is None else nodes
    elif prefix := find_tu(path):
        refuse_nodes(path, nodes, columns)
        refuse_columns(path, columns)
        return with_arrays(read_tu(prefix, columns), columns, arrays)
    return read_graph(_graph_in(path, columns), nodes, columns, arrays, grouped)


def _graph_in(path: Path, columns: Columns) -> Graph:
    form = None if path.is_dir() else files.GRAPH_FORMATS.get(files.ending(path))
    if form == "MatrixMarket" or has_banner(path):
        return read_matrix_market(path, weights.is_wanted(columns))
    if form == "METIS":
        return read_metis(path, weights.is_wanted(columns))
    if form == "NumPy":
        return read_npz(path)
    return Graph(table_of(path, "edges", [columns.src, columns.dst]))


def _read_ogb(folder: Path, nodes: Any, columns: Columns, arrays: Mapping[str, Any]) -> Source:
    table = ogb_table(folder / "raw", "edge") if _member(folder / "raw", "edge") else None
    named = (columns.src, columns.dst, columns.weight, columns.edge_label, columns.edge_split)
    named_too = (*named, *(columns.edge_features or ()), *columns.edge_categories)
    if table is None and any(name and not is_none(name) for name in named_too):
        raise UserError(
            f"{folder} has no edge table. Leave out --src, --dst, --weight and any other option "
            "that names its columns."
        )
    many = table is not None and is_many(folder)
    if many:
        refuse_nodes(folder, nodes, columns)
    if nodes is not None:
        found = nodes_of(nodes, columns, arrays)
        if table is None:
            source = source_of(found, read_binary_edges(folder, found.index))
        else:
            source = source_of(found, read_edges(table, found.index, columns))
    else:
        refuse_columns(folder, columns)
        if table is None:
            source = read_binary(folder, columns.unknown_label)
        else:
            source = read_ogb(folder, table, columns)
        source = with_arrays(source, columns, arrays)
    count = len(source.edges.src)
    if table is not None:
        return replace(source, edge_data=read_ogb_edge_data(folder, table, columns, count, many))
    if columns.edge_features is not None:
        return source
    return replace(source, edge_data=EdgeData(features=read_binary_edge_features(folder, count)))


def _member(folder: Path, name: str, endings: tuple[str, ...] = ()) -> Path | None:
    found = sorted(path for path in folder.glob("*") if path.name.lower().split(".")[0] == name)
    found = [path for path in found if not endings or files.ending(path) in endings]
    if len(found) > 1:
        raise UserError(
            f"{folder} holds both {found[0].name} and {found[1].name}. "
            "Remove one, or give the edge table as the source and the node table with --nodes."
        )
    return found[0] if found else None
