"""Reads the CSV layout of OGB's node and graph datasets: no headers, and ids are row numbers."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.options import Columns
from distgnn.partitioner.sources.edge_data import read_edge_data
from distgnn.partitioner.sources.edges import read_edges
from distgnn.partitioner.sources.features import SAMPLE_ROWS, choose_features
from distgnn.partitioner.sources.graph import numbered
from distgnn.partitioner.sources.ids import Index, Unknown, check_count, integers
from distgnn.partitioner.sources.placed import placed_integers, placed_labels, placed_table
from distgnn.partitioner.sources.source import EdgeData, Edges, Features, Graphs, Source
from distgnn.partitioner.sources.splits import split_codes
from distgnn.partitioner.sources.tables import Cells, Table
from distgnn.store.format import SPLITS


def ogb_table(folder: Path, name: str) -> Table:
    return Table(_path(folder, name), "bare")


def is_many(folder: Path) -> bool:
    return len(_sizes(folder / "raw", "node")) > 1 or _path(folder / "raw", "graph-label").exists()


def read_ogb(folder: Path, table: Table, columns: Columns) -> Source:
    """All but the edge data."""
    raw, many = folder / "raw", is_many(folder)
    listed, sizes = _path(raw, "num-node-list"), _sizes(raw, "node")
    check_count(nodes := sum(sizes.tolist()), listed)
    ids = numbered(nodes)

    def labels_of(item: str, count: int) -> pa.Array | None:
        if not (path := _path(raw, f"{item}-label")).exists():
            return None
        return placed_labels(placed_table(path, item, "label"), count, columns.unknown_label)

    labels, features = labels_of("node", nodes), _features(raw, "node", nodes, many)
    if not features.columns:
        progress.say(f"Features: none, as there is no {_path(raw, 'node-feat')}")
    if not many:
        split = read_split(folder / "split", index := Index(ids, listed))
        return Source(ids, read_edges(table, index, columns), labels, split, features)
    graph_ids, of = numbered(len(sizes)), np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    split = read_split(folder / "split", Index(graph_ids, listed, "graph"))
    graphs = Graphs(of, graph_ids, labels_of("graph", len(sizes)), split)
    edges = read_edges(table, Index(ids, listed), columns)
    _count_through(edges, table.path, sizes, _sizes(raw, "edge"))
    return Source(ids, edges, labels, None, features, graphs=graphs)


def read_ogb_edge_data(
    folder: Path, edges: Table, columns: Columns, count: int, many: bool
) -> EdgeData:
    found = read_edge_data(edges, columns, count)
    if columns.edge_features is not None or found.features.columns:
        return found
    return found._replace(features=_features(folder / "raw", "edge", count, many))


def _sizes(raw: Path, item: str) -> NDArray[np.int64]:
    return placed_integers(_path(raw, f"num-{item}-list"), "graph")


def _count_through(edges: Edges, path: Path, nodes: NDArray, counts: NDArray) -> None:
    """Turn ends that count from 0 in each graph into positions, in place."""
    if len(counts) != len(nodes) or sum(counts.tolist()) != len(edges.src):
        raise UserError(
            f"The num-edge-list beside {path} counts {counts.sum():,} edges in {len(counts):,} "
            f"graphs, not {len(edges.src):,} in {len(nodes):,}. Copy the dataset again."
        )
    outside = np.maximum(edges.src, edges.dst) >= np.repeat(nodes.astype(np.int32), counts)
    if outside.any():
        raise UserError(
            f"{path}, data row {outside.argmax() + 1}: an end is no node of the edge's graph (such "
            f"edges in all: {outside.sum():,}). Number the nodes of each graph from 0."
        )
    firsts = np.repeat((nodes.cumsum() - nodes).astype(np.int32), counts)
    for end in edges[:2]:
        end += firsts


def _features(raw: Path, item: str, count: int, many: bool) -> Features:
    if not (path := _path(raw, f"{item}-feat")).exists():
        return Features()
    table = placed_table(path, item, f"{item}_feat")
    top = next(table.batches(table.named, SAMPLE_ROWS))
    # Molecules have codes for the kinds of atom and bond, and other datasets write floats.
    if many and all(integers(cells.values, decimals=False) is not None for cells in top):
        return choose_features(table, (), (), count, codes=table.named)
    found = choose_features(table, table.named, (), count)
    return found if found.encodings else found._replace(columns=((f"{item}-feat", found.width),))


def _path(folder: Path, name: str) -> Path:
    plain = folder / f"{name}.csv"
    return plain if plain.exists() else folder / f"{name}.csv.gz"


def _column(folder: Path, name: str, reason: str) -> list[Cells]:
    table = ogb_table(folder, name)
    if len(table.named) > 1:
        raise UserError(f"{table.path} has {len(table.named)} columns, not one. {reason}")
    return [cells for batch in table.scan(table.named) for cells in batch]


def read_split(folder: Path, index: Index) -> NDArray[np.int8] | None:
    schemes = sorted(path for path in folder.glob("[!._]*") if path.is_dir())
    if not schemes:
        return None
    others = f", the first of {len(schemes)}" * (len(schemes) > 1)
    progress.say(f"Split: {schemes[0]}{others}")
    member = np.zeros((len(SPLITS), len(index.keys)), bool)
    unknown = Unknown(index)
    for code, name in enumerate(SPLITS):
        if pieces := _column(schemes[0], name, f"List one {index.item} a row."):
            member[code, unknown.find(pieces)] = True
    unknown.check()
    return split_codes(member, schemes[0], item=index.item)
