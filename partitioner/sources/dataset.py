"""Finds the tables of a source and picks their reader."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distgnn.errors import UserError
from distgnn.partitioner.options import Columns
from distgnn.partitioner.sources import download
from distgnn.partitioner.sources.edges import read_edges, read_edges_alone
from distgnn.partitioner.sources.nodes import read_nodes
from distgnn.partitioner.sources.ogb import ogb_table, read_ogb
from distgnn.partitioner.sources.ogb_binary import DATA, read_binary, read_binary_edges
from distgnn.partitioner.sources.source import Edges, Source
from distgnn.partitioner.sources.tables import Table


def read(
    source: Any,
    nodes: Any = None,
    columns: Columns = Columns(),  # noqa: B008
    arrays: Mapping[str, Any] = {},
) -> Source:
    """Read an edge table, a dataset folder, or an OGB dataset by its folder or name.

    Args:
        source: the edge table, the folder or the name.
        nodes: the node table, in place of the folder's own.

    Raises:
        UserError: for any bad input.
        RunError: if a download fails.
    """
    if download.is_name(source):
        # Mistakes that show at once should not wait for a long download.
        if nodes:
            Table(nodes, "nodes")
        else:
            _refuse_columns(source, columns)
        source = download.find(str(source))

    is_ogb = _member(source / "raw", "edge") is not None
    if is_ogb:
        edges = ogb_table(source / "raw", "edge")
    elif (source / DATA).exists():
        edges = None
    elif edge_path := _member(source, "edges"):
        edges, nodes = Table(edge_path, "edges"), nodes or _member(source, "nodes")
    else:
        edges = Table(source, "edges")

    if nodes:
        found = read_nodes(Table(nodes, "nodes"), columns)
        ends = read_edges(edges, found.index) if edges else read_binary_edges(source, found.index)
        return Source(found.ids, Edges(*ends), found.labels, found.split, found.features)
    _refuse_columns(source, columns)
    if edges is None:
        return read_binary(source)
    if is_ogb:
        return read_ogb(source, edges)
    ids, src, dst = read_edges_alone(edges)
    return Source(ids, Edges(src, dst))


def _refuse_columns(source: Path, columns: Columns) -> None:
    if columns.label is not None or columns.features:
        raise UserError(
            f"--label and --features name columns of a node table, and {source} has none. "
            "Give one with --nodes, or leave these options out."
        )


def _member(folder: Path, name: str) -> Path | None:
    found = sorted(path for path in folder.glob("*") if path.name.lower().split(".")[0] == name)
    if len(found) > 1:
        raise UserError(
            f"{folder} holds both {found[0].name} and {found[1].name}. "
            "Remove one, or give the edge table as the source and the node table with --nodes."
        )
    return found[0] if found else None
