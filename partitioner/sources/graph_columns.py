"""Reads node and edge tables that hold many graphs, told apart by a column of graph ids."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.options import Columns, NodeColumns
from distgnn.partitioner.sources import edge_columns
from distgnn.partitioner.sources.edges import read_edges, read_edges_alone
from distgnn.partitioner.sources.held import Held
from distgnn.partitioner.sources.ids import Index, check_count, integers, joined, keys_of
from distgnn.partitioner.sources.nodes import id_column, read_nodes
from distgnn.partitioner.sources.source import Graphs, Source
from distgnn.partitioner.sources.tables import TEXT, Table

USUAL = ("graph_id", "graph")


def named(table: Table, *names: str | None) -> str | None:
    """The first of `names` that is there. A number means a column of one table only."""
    found = (table.find(name) for name in names if name and not name.strip().isdecimal())
    return next(filter(None, found), None) if table.has_header else None


def read_with_nodes(
    nodes: Table, of_nodes: NodeColumns, edges: Table, columns: Columns
) -> tuple[Source, Columns]:
    """The source but for its edge data, and `columns` with the edge table's own graph column."""
    column = _column(nodes, columns.graph)
    columns = replace(columns, graph=named(edges, column, *USUAL))
    check_count(nodes.count(), nodes.path)
    graph_keys, id_name = _keys(nodes, column), id_column(nodes, of_nodes)
    if id_name == column:
        raise UserError(f"{nodes.path}: {column!r} is the node's id. Correct --graph or --id.")
    graphs, keys = _grouping(nodes, column, graph_keys), _keys(nodes, id_name)
    if pc.count_distinct(keys).as_py() < len(keys):
        within = _within(graph_keys, keys)
        if columns.graph:
            nodes = nodes.beside(Held(nodes.path, {id_name: within}))
            edges = _with_ends_within(edges, columns)
        elif pc.count_distinct(within).as_py() == len(keys):
            raise UserError(
                f"The ids of {nodes.path} repeat between graphs, and {edges.path} does not say "
                "which graph an edge is in. Give it the column graph_id, or make the ids unique."
            )
    found = read_nodes(nodes, of_nodes, column)
    read = read_edges(edges, found.index, columns)
    if columns.graph and len(read.src):
        said = Index(graphs.ids, nodes.path).find([given := _keys(edges, columns.graph)])
        bad = np.flatnonzero((said != graphs.of[read.src]) & (said != graphs.of[read.dst]))
        if len(bad):
            raise UserError(
                f"{edges.path}, data row {bad[0] + 1}: the edge is in the graph "
                f"{given[bad[0]].as_py()!r:.80}, and {nodes.path} has its ends in another (such "
                f"edges in all: {len(bad):,}). Correct the column {columns.graph!r} or the ends."
            )
    return Source(
        found.ids, read, found.labels, found.split, found.features, graphs=graphs
    ), columns


def read_alone(table: Table, columns: Columns) -> tuple[Source, Columns]:
    """As `read_with_nodes`, for an edge table whose ends are all the nodes."""
    columns = replace(columns, graph=(column := _column(table, columns.graph)))
    ids, edges = read_edges_alone(table, columns)
    graphs = _grouping(table, column, _keys(table, column))

    def of_nodes() -> NDArray[np.int32]:
        of = np.empty(len(ids), np.int32)
        of[edges.src] = of[edges.dst] = graphs.of
        return of

    of = of_nodes()
    if any((of[end] != graphs.of).any() for end in edges[:2]):
        ids, edges = read_edges_alone(_with_ends_within(table, columns), columns)
        of = of_nodes()
    return Source(ids, edges, graphs=graphs._replace(of=of)), columns


def _column(table: Table, name: str | None) -> str:
    way_out = "Name the column of graph ids with --graph or, for one graph, give --graph none."
    if name is None:
        return named(table, *USUAL) or table.require(USUAL[0], way_out)
    return table.require(name, way_out)


def _keys(table: Table, column: str) -> pa.Array:
    """Checked ids, as integers if all are written so."""
    pieces = [keys_of(cells) for (cells,) in table.batches([column])]
    keys = joined(pieces or [pa.array([], TEXT)]).combine_chunks()
    return keys if (numbers := integers(keys)) is None else numbers


def _grouping(table: Table, column: str, keys: pa.Array) -> Graphs:
    """The graph of each row. The ids are sorted, and text stays text unless the table is CSV."""
    progress.say(f"Graph ids: {column!r} of {table.path}")
    ids = keys.unique().sort()
    is_text = not table.separator and table.types[column] in (pa.string(), TEXT)
    return Graphs(pc.index_in(keys, ids).to_numpy(), ids.cast(TEXT) if is_text else ids)


def _within(graphs: pa.Array, nodes: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(graphs.cast(TEXT), nodes.cast(TEXT), pa.scalar(":", TEXT))


def _with_ends_within(edges: Table, columns: Columns) -> Table:
    roles = edge_columns.roles(edges, columns)
    progress.say("Node ids repeat between graphs, so they count within each, as GRAPH:NODE")
    graphs = _keys(edges, roles.graph[0])
    ends = {name: _within(graphs, _keys(edges, name)) for name in roles.chosen[:2]}
    return edges.beside(Held(edges.path, ends))
