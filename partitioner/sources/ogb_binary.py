"""Reads the binary layout of OGB's node datasets, which ogbn-papers100M has."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distgnn import progress
from distgnn.partitioner.sources import features, tables
from distgnn.partitioner.sources.files import reading
from distgnn.partitioner.sources.graph import numbered
from distgnn.partitioner.sources.held import Held
from distgnn.partitioner.sources.ids import Index, Unknown, check_count
from distgnn.partitioner.sources.npz import Member, members
from distgnn.partitioner.sources.ogb import read_split
from distgnn.partitioner.sources.placed import placed_labels
from distgnn.partitioner.sources.source import Edges, Features, Source
from distgnn.partitioner.sources.tables import Cells, Table
from distgnn.store.labels import Labelling

DATA = Path("raw", "data.npz")
LABELS = Path("raw", "node-label.npz")


def read_binary(folder: Path, unknown: str | None) -> Source:
    data = folder / DATA
    sizes = Member(data, "num_nodes_list")
    if sizes.size != 1 or sizes.dtype.kind not in "iu":
        raise sizes.error("must hold one integer. Only datasets of one graph are supported.")
    nodes = int(next(sizes.pieces(1))[0])
    check_count(nodes, data)
    ids = numbered(nodes)
    index = Index(ids, data)
    found = _features(data, "node", nodes)
    labels = _labels(folder / LABELS, nodes, unknown) if (folder / LABELS).exists() else None
    split = read_split(folder / "split", index)
    return Source(ids, read_binary_edges(folder, index), labels, split, found)


def read_binary_edges(folder: Path, index: Index) -> Edges:
    member = Member(folder / DATA, "edge_index")
    if len(member.shape) != 2 or member.shape[0] != 2:
        raise member.error(f"has the shape {member.shape}. Save it as [2, edges].")
    ends, unknown, done = np.empty(member.shape, np.int32), Unknown(index), 0
    rows = max(tables.BATCH_ROWS, index.group)
    with progress.bar("Reading edges", member.size) as advance:
        for piece in member.pieces(2 * rows):
            found = unknown.find([Cells(pa.array(piece), member.path, member.name, done)])
            if member.by_column:
                ends[:, done // 2 : (done + len(found)) // 2] = found.reshape(-1, 2).T
            else:
                ends.reshape(-1)[done : done + len(found)] = found
            done += len(found)
            advance(len(found))
    unknown.check()
    return Edges(ends[0], ends[1])


def read_binary_edge_features(folder: Path, edges: int) -> Features:
    return _features(folder / DATA, "edge", edges)


def _labels(path: Path, nodes: int, unknown: str | None) -> pa.Array | None:
    member = Member(path, "node_label")
    if member.shape[:1] != (nodes,) or len(member.shape) > 2:
        raise member.error(
            f"has the shape {member.shape}. Give each of the {nodes:,} nodes a row, with NaN "
            "where the label is unknown."
        )
    labels = placed_labels(
        Table(Held(path, {member.name: member.whole()}), "nodes"), nodes, unknown
    )
    if labels is None or member.dtype.kind != "f" or Labelling.of(labels).kind != "class":
        return labels
    with reading(path):
        # OGB keeps classes as floats only so that NaN can mark the unknown ones.
        return labels.cast(pa.int64())


def _features(path: Path, item: str, nodes: int) -> Features:
    if f"{item}_feat" not in members(path):
        if item == "node":
            progress.say(f"Features: none, as {path} has no node_feat")
        return Features()
    member = Member(path, f"{item}_feat")
    if len(member.shape) != 2 or member.shape[0] != nodes or not member.size:
        raise member.error(f"has the shape {member.shape}. Save it as [{nodes}, features].")
    if member.by_column:
        raise member.error("is stored by column. Save it again after np.ascontiguousarray.")
    width = member.shape[1]
    rows = max(1, features.PIECE_BYTES // (4 * width))

    def stream() -> Iterator[NDArray[np.float32]]:
        for number, values in enumerate(member.pieces(rows * width)):
            with np.errstate(over="ignore"):
                piece = values.astype(np.float32).reshape(-1, width)
            if not np.isfinite(piece).all():
                node = number * rows + np.isfinite(piece).all(axis=1).argmin()
                raise member.error(f"is not finite for the {item} {node}. Fill in its features.")
            yield piece

    progress.say(f"Features: {item}-feat[{width}]")
    return Features(((f"{item}-feat", width),), stream)
