"""Checks a source of many graphs, and settles their labels and split."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.options import Columns, NodeColumns, is_none
from distgnn.partitioner.sources import graph_columns
from distgnn.partitioner.sources.held import ID_NAME, hold
from distgnn.partitioner.sources.ids import Index, as_keys, keys_of
from distgnn.partitioner.sources.labels import has_columns
from distgnn.partitioner.sources.nodes import read_rows
from distgnn.partitioner.sources.source import Graphs, Source
from distgnn.partitioner.sources.tables import Table, listing

type Split = NDArray[np.int8] | None


def graph_table(given: Any) -> Table:
    """A path or a table in memory."""
    if (
        not isinstance(given, Path)
        and (given := hold(given, Path("the given graphs"), True)) is None
    ):
        raise UserError(
            "Cannot read `graphs`. Give a path, an Arrow table, a pandas DataFrame or a dict of "
            "named columns, with a row for each graph."
        )
    return Table(given, "nodes", item="graph")


def share_options(table: Table, columns: Columns) -> tuple[NodeColumns, Columns]:
    """The options for the graph table, and those left for the others.

    --label and --split are the graph table's if it has those columns.
    """
    own: dict[str, Any] = {}
    for option in ("label", "split"):
        name = getattr(columns, option)
        if name and (is_none(name) or has_columns(table, name)):
            own[option] = name
    rest: dict[str, Any] = {option: None for option, name in own.items() if not is_none(name)}
    ids = graph_columns.named(table, columns.graph, *graph_columns.USUAL, "id")
    if ids is None and table.has_header:
        raise UserError(
            f"{table.path} has the columns {listing([*map(repr, table.types)])}, and no graph id. "
            "Call that column id, graph_id, or what --graph calls it."
        )
    return NodeColumns(id=ids, unknown_label=columns.unknown_label, **own), replace(columns, **rest)


def is_graph_table(table: Table, ids: pa.ChunkedArray, node_id: str | None) -> bool:
    """Whether a table that should list nodes has instead a row for each of the graphs `ids`."""
    likely = (node_id, *filter(ID_NAME.fullmatch, table.types), *graph_columns.USUAL)
    column = graph_columns.named(table, *likely) if table.has_header else next(iter(table.types))
    if column is None or table.count() != len(ids):
        return False
    index = Index(as_keys(ids.combine_chunks(), table.path), table.path)
    return bool(index.find([keys_of(cells) for (cells,) in table.batches([column])]).min() >= 0)


def listed(graphs: Graphs, table: Table, columns: NodeColumns) -> Graphs:
    """`graphs` in the order of `table`, whose labels and split replace their own."""
    found, taken = read_rows(table, columns)
    if left_out := [name for name in table.named if name not in taken]:
        progress.say(f"Graph columns left out: {listing(left_out)}")
    places = found.index.find([as_keys(graphs.ids, table.path)])
    if len(unknown := np.flatnonzero(places < 0)):
        raise UserError(
            f"{table.path} does not list the graph {graphs.ids[unknown[0]].as_py()!r:.80} (such "
            f"graphs in all: {len(unknown):,}). Give each a row, with a blank label if need be."
        )
    before = np.zeros(len(found.ids), np.int64)
    before[places] = np.arange(len(places))
    labels, split = found.labels, found.split
    if labels is None and graphs.labels is not None:
        labels = graphs.labels.take(before)
    if split is None and graphs.split is not None:
        split = graphs.split[before]
    return Graphs(places[graphs.of], found.ids, labels, split)


def finished(source: Source, graphs: Graphs, columns: Columns) -> Source:
    graphs = graphs._replace(labels=None) if is_none(columns.label) else graphs
    graphs = graphs._replace(split=None) if is_none(columns.split) else graphs
    _check(source, graphs)
    sizes = np.bincount(graphs.of)
    progress.say(f"Graphs: {len(sizes):,}, of {sizes.min():,} to {sizes.max():,} nodes")
    graphs, labels, split = _settle(graphs, graphs.of, source.labels, source.split, "node")
    if split is not None and labels is None and graphs.labels is not None and graphs.split is None:
        _refuse_split(graphs, split)
    data = source.edge_data
    if data.labels is not None or data.split is not None:
        found = _settle(graphs, graphs.of[source.edges.src], data.labels, data.split, "edge")
        graphs, data = found[0], data._replace(labels=found[1], split=found[2])
    return replace(source, labels=labels, split=split, edge_data=data, graphs=graphs)


def _check(source: Source, graphs: Graphs) -> None:
    if len(empty := np.flatnonzero(np.bincount(graphs.of, minlength=len(graphs.ids)) == 0)):
        raise UserError(
            f"The graph {graphs.ids[empty[0]].as_py()!r:.80} has no node (such graphs in all: "
            f"{len(empty):,}). Remove them or, if they only lack edges, list their nodes."
        )
    ends = source.edges[:2]
    if len(joining := np.flatnonzero(graphs.of[ends[0]] != graphs.of[ends[1]])):
        src, dst = (
            f"{source.ids[node].as_py()!r:.80} of the graph "
            f"{graphs.ids[graphs.of[node]].as_py()!r:.80}"
            for node in (end[joining[0]] for end in ends)
        )
        raise UserError(
            f"An edge joins the node {src} to the node {dst} (such edges in all: "
            f"{len(joining):,}). Remove them, or correct the graphs of those nodes."
        )


def _settle(
    graphs: Graphs, of: NDArray[np.int32], labels: pa.Array | None, split: Split, item: str
) -> tuple[Graphs, pa.Array | None, Split]:
    """Move the labels and split of nodes or edges to the graphs, if they are really theirs."""
    if graphs.labels is None and labels is not None:
        rows = _known_rows(graphs, of, known := np.array(labels.is_valid()))
        theirs = labels.take(pa.array(rows, mask=rows < 0))
        if theirs.take(of[known]).equals(labels.filter(known)):
            progress.say(f"The {item}s of each graph have one label, so it is the graph's")
            graphs, labels = graphs._replace(labels=theirs), None
        else:
            progress.say(f"Labels differ within a graph, so they are those of the {item}s")
    if graphs.split is None and split is not None:
        shared, differs = _shared_split(graphs, of, split)
        if not differs.any():
            progress.say(f"The {item}s of each graph are in one split, so it is the graph's")
            graphs, split = graphs._replace(split=shared), None if labels is None else split
    elif graphs.split is not None and split is None and labels is not None:
        progress.say(f"The {item}s are in the split of their graph")
        split = graphs.split[of]
    return graphs, labels, split


def _known_rows(graphs: Graphs, of: NDArray[np.int32], known: NDArray[np.bool_]) -> NDArray:
    """A `known` row of each graph, or -1."""
    rows = np.full(len(graphs.ids), -1)
    rows[of[known]] = np.flatnonzero(known)
    return rows


def _shared_split(
    graphs: Graphs, of: NDArray[np.int32], split: NDArray[np.int8]
) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
    """A split for each graph, and which rows are in another."""
    shared = np.append(split, np.int8(-1))[_known_rows(graphs, of, split >= 0)]
    return shared, (split >= 0) & (split != shared[of])


def _refuse_split(graphs: Graphs, split: NDArray[np.int8]) -> None:
    bad = np.unique(graphs.of[_shared_split(graphs, graphs.of, split)[1]])
    raise UserError(
        f"The graph {graphs.ids[bad[0]].as_py()!r:.80} has nodes in two splits (such graphs in "
        f"all: {len(bad):,}). Keep each graph in one, or give --split none."
    )
