"""Reads a TU dataset: text files with a common prefix, whose nodes and graphs count from 1."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.options import NONE, Columns
from distgnn.partitioner.sources.edge_data import read_edge_data
from distgnn.partitioner.sources.edges import read_edges
from distgnn.partitioner.sources.features import choose_features
from distgnn.partitioner.sources.graph import edge_table, numbered
from distgnn.partitioner.sources.held import Held
from distgnn.partitioner.sources.ids import Index, check_count
from distgnn.partitioner.sources.placed import placed_integers, placed_labels, placed_table
from distgnn.partitioner.sources.source import NO_EDGES, Features, Graphs, Source
from distgnn.partitioner.sources.tables import Table
from distgnn.partitioner.sources.whole import Whole

_EDGES, _INDICATOR = "_A.txt", "_graph_indicator.txt"


def find_tu(path: Path) -> str | None:
    """The path of a dataset's files up to their `_`, given its folder or its file of edges."""
    if not path.is_dir():
        prefix = str(path).removesuffix(_EDGES)
        return prefix if prefix != str(path) and Path(prefix + _INDICATOR).exists() else None
    # PyG keeps the files in `raw`, and unzipping may add a folder of the same name.
    folders = {path, path / "raw", path / path.name}  # The name of `.` is empty.
    found = [str(file) for folder in folders for file in folder.glob(f"[!.]*{_INDICATOR}")]
    prefixes = sorted(file.removesuffix(_INDICATOR) for file in found)
    if len(prefixes) > 1:
        raise UserError(
            f"{path} holds {len(prefixes)} TU datasets. Give one, as in {prefixes[0]}{_EDGES}."
        )
    return prefixes[0] if prefixes else None


def read_tu(prefix: str, columns: Columns) -> Source:
    progress.say(f"{prefix}_*.txt: a TU dataset, with nodes and graphs numbered from 1")
    indicator = Path(prefix + _INDICATOR)
    graphs = _graphs(prefix, indicator, columns.unknown_label or NONE)
    check_count(nodes := len(graphs.of), indicator)
    ids, table = numbered(nodes, 1), Table(Path(prefix + _EDGES), "bare")
    if not table.types:  # An empty file has no row from which to count its columns.
        table = edge_table(table.path, NO_EDGES.src, NO_EDGES.dst)
    edges = read_edges(table, Index(ids, indicator), columns)
    features = _features(prefix, "node", nodes) if columns.features is None else Features()
    data = read_edge_data(table, columns, len(edges.src))
    if columns.edge_features is None and not data.features.columns:
        data = data._replace(features=_features(prefix, "edge", len(edges.src)))
    return Source(ids, edges, features=features, edge_data=data, graphs=graphs)


def _graphs(prefix: str, indicator: Path, unknown: str) -> Graphs:
    given = placed_integers(indicator, "node")
    paths = [p for n in ("labels", "attributes") if (p := Path(f"{prefix}_graph_{n}.txt")).exists()]
    if not paths:
        ids, of = np.unique(given, return_inverse=True)
        return Graphs(of.astype(np.int32), pa.array(ids))
    if len(paths) > 1:
        progress.say(f"{paths[1]} is left out, as {paths[0].name} holds the labels")
    table = placed_table(paths[0], "graph", paths[0].name.removeprefix(Path(prefix).name)[1:-4])
    numbers = numbered(table.count(), 1)
    found = Index(numbers, paths[0], "graph").require(pa.array(given), indicator, "column 1")
    return Graphs(found, numbers, placed_labels(table, len(numbers), unknown))


def _features(prefix: str, item: str, count: int) -> Features:
    """The attributes as numbers, then the labels as categories."""
    tables = {}
    for name in ("attributes", "labels"):
        path = Path(f"{prefix}_{item}_{name}.txt")
        if path.exists() and (count or Table(path, "bare").types):
            tables[name] = table = placed_table(path, item, f"{item}_{name}")
            if table.count() != count:
                raise UserError(
                    f"{path} has {table.count():,} rows for {count:,} {item}s. "
                    "Give it one for each, or copy the dataset again."
                )
    if not tables:
        return Features()
    numbers, codes = ([*tables[n].types] if n in tables else [] for n in ("attributes", "labels"))
    if numbers and codes:
        held = {name: Whole.of(cells).values for name, cells in table.gather(codes).items()}
        table = tables["attributes"].beside(Held(table.path, held))
    return choose_features(table, numbers, (), count, (), codes, mark_blanks=True)
