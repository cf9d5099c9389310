"""Reads the CSV layout of OGB's node datasets: no headers, and a node's id is its row."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.options import Columns
from distgnn.partitioner.sources.edge_data import read_edge_data
from distgnn.partitioner.sources.edges import read_edges
from distgnn.partitioner.sources.ids import Index, Unknown, check_count
from distgnn.partitioner.sources.placed import placed_labels, placed_table, placed_vector
from distgnn.partitioner.sources.source import EdgeData, Features, Source
from distgnn.partitioner.sources.splits import split_codes
from distgnn.partitioner.sources.tables import Cells, Table
from distgnn.store.format import SPLITS


def ogb_table(folder: Path, name: str) -> Table:
    return Table(_path(folder, name), "bare")


def read_ogb(folder: Path, edges: Table, columns: Columns) -> Source:
    raw = folder / "raw"
    listed = _path(raw, "num-node-list")
    reason = "Only datasets of one graph are supported."
    sizes = [n for cells in _column(raw, "num-node-list", reason) for n in cells.values.to_pylist()]
    if len(sizes) != 1 or not sizes[0].isdecimal():
        raise UserError(f"{listed} must hold one number, the count of nodes. {reason}")
    nodes = int(sizes[0])
    check_count(nodes, listed)
    ids = pa.array(np.arange(nodes))
    index = Index(ids, listed)

    labels = None
    if (path := _path(raw, "node-label")).exists():
        labels = placed_labels(placed_table(path, "node", "label"), nodes, columns.unknown_label)
    features = _features(raw, "node", nodes)
    if not features.columns:
        progress.say(f"Features: none, as there is no {_path(raw, 'node-feat')}")
    split = read_split(folder / "split", index)
    return Source(ids, read_edges(edges, index, columns), labels, split, features)


def read_ogb_edge_data(folder: Path, edges: Table, columns: Columns, count: int) -> EdgeData:
    found = read_edge_data(edges, columns, count)
    if columns.edge_features is not None or found.features.columns:
        return found
    return found._replace(features=_features(folder / "raw", "edge", count))


def _features(raw: Path, item: str, count: int) -> Features:
    if not (path := _path(raw, f"{item}-feat")).exists():
        return Features()
    return placed_vector(placed_table(path, item), f"{item}-feat", count)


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
        if pieces := _column(schemes[0], name, "List one node a row."):
            member[code, unknown.find(pieces)] = True
    unknown.check()
    return split_codes(member, schemes[0])
