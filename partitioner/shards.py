"""Writes the Parquet files of a store."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from distgnn import progress
from distgnn.ops.jit import Ints, Longs, Vector
from distgnn.ops.ranges import ranges, spans
from distgnn.partitioner import adjacency
from distgnn.partitioner.adjacency import Adjacency
from distgnn.partitioner.sources.source import Features, Source
from distgnn.store.format import SPLITS, File, file_checksum

GROUP_BYTES = 1 << 25
"""The features and ids in a row group, which is what a writer or reader holds at a time."""
GROUP_ROWS = 1 << 21


@dataclass(frozen=True)
class Placement:
    """Where nodes go.

    Attributes:
        position: [nodes] by stored id, the node's position in the source.
        stored_id: [nodes] the inverse.
        cluster: [nodes] by stored id, so ascending.
        shard_starts: [shards + 1] stored ids.
    """

    position: Ints
    stored_id: Ints
    cluster: Ints
    shard_starts: Longs


def place(cluster: Ints, shard_clusters: Longs) -> Placement:
    position = np.argsort(cluster, kind="stable").astype(np.int32)
    stored_id = np.empty_like(position)
    stored_id[position] = np.arange(len(position))
    ascending = cluster[position]
    starts = np.searchsorted(ascending, [0, *shard_clusters.cumsum()])
    return Placement(position, stored_id, ascending, starts)


def write_edges(
    folder: Path, graph: Adjacency, weights: Vector | None, placement: Placement
) -> tuple[list[File], float, float]:
    """Also returns the shard cut and the cluster cut."""
    degree = np.diff(graph.indptr)[placement.position]
    cut = np.zeros(2)

    def tables(start: int, stop: int) -> Iterator[pa.Table]:
        for first, last in ranges(degree[start:stop], GROUP_ROWS):
            nodes = slice(start + first, start + last)
            src = adjacency.select(graph, placement.position[nodes], placement.stored_id).indices
            dst = np.arange(nodes.start, nodes.stop, dtype=np.int32).repeat(degree[nodes])
            keys, rest = dst.astype(np.int64) << 32 | src, {}
            if weights is not None:
                given = weights[spans(graph.indptr, placement.position[nodes])]
                rest["weight"] = given[np.argsort(keys)]
            src = np.sort(keys).astype(np.int32)
            across = placement.cluster[src] != placement.cluster[nodes].repeat(degree[nodes])
            cut[:] += np.count_nonzero((src < start) | (src >= stop)), np.count_nonzero(across)
            yield pa.table({"src": src, "dst": dst, **rest})
            advance(len(src))

    with progress.bar("Writing edges", len(graph.indices)) as advance:
        encoding = dict.fromkeys(("src", "dst"), "DELTA_BINARY_PACKED")
        files = _write(folder, "edges", placement, tables, [], column_encoding=encoding)
    shard_cut, cluster_cut = (cut / max(len(graph.indices), 1)).tolist()
    return files, shard_cut, cluster_cut


def write_nodes(
    folder: Path,
    source: Source,
    split: NDArray[np.int8],
    degrees: dict[str, NDArray[Any]],
    entries: int | None,
    placement: Placement,
) -> list[File]:
    """`degrees` are further columns. Given their `entries`, only nonzero features are written."""
    nodes, features = len(split), source.features
    size = source.ids.nbytes + (4 * features.width * nodes if entries is None else 8 * entries)
    rows = max(1, min(GROUP_ROWS, GROUP_BYTES // (size // nodes + 1)))
    shards = pairwise(placement.shard_starts)
    starts = np.concatenate([*(np.arange(*shard, rows) for shard in shards), [nodes]])

    def tables(start: int, stop: int) -> Iterator[pa.Table]:
        for first, last in pairwise(starts[(start <= starts) & (starts <= stop)].tolist()):
            at = placement.position[first:last]
            columns = {
                "node": np.arange(first, last, dtype=np.int32),
                "id": _take(source.ids, at),
                "cluster": placement.cluster[first:last],
                **{name: values[at] for name, values in degrees.items()},
                "split": pa.array(SPLITS).take(pa.array(split[at], mask=split[at] < 0)),
            }
            if source.labels is not None:
                columns["label"] = _take(source.labels, at)
            yield pa.table(columns | feature_columns(first, at))
            advance(len(at))

    if entries is None:
        arranged = _dealt(folder, features, starts, placement.stored_id)
    else:
        arranged = _sparse(features)
    with arranged as feature_columns, progress.bar("Writing nodes", nodes) as advance:
        return _write(folder, "nodes", placement, tables, ["cluster", "split", "label"])


type Arranged = Callable[[int, Ints], dict[str, pa.Array]]
"""The feature columns of a row group, from its first stored id and its nodes' positions."""


@contextmanager
def _dealt(folder: Path, features: Features, starts: Longs, stored_id: Ints) -> Iterator[Arranged]:
    """The features are never held whole. Each piece is dealt out to its rows' groups on disk."""
    width = features.width

    def columns(first: int, at: Ints) -> dict[str, pa.Array]:
        spool.seek(4 * width * first)
        arrived = np.frombuffer(spool.read(4 * width * len(at)), np.float32)
        rows = np.empty((len(at), width), np.float32)
        rows[np.argsort(at)] = arrived.reshape(-1, width)
        return {"features": pa.FixedSizeListArray.from_arrays(rows.ravel(), width)}

    with tempfile.TemporaryFile(dir=folder) as spool:
        done, ends = 0, starts[:-1].copy()
        with progress.bar("Sorting features", len(stored_id)) as advance:
            for piece in _dense(features):
                group = np.searchsorted(starts, stored_id[done : done + len(piece)], "right")
                order = np.argsort(group, kind="stable")
                groups, firsts = np.unique(group[order] - 1, return_index=True)
                for number, members in zip(groups, np.split(order, firsts[1:]), strict=True):
                    spool.seek(4 * width * int(ends[number]))
                    spool.write(piece[members].data)
                    ends[number] += len(members)
                done += len(piece)
                advance(len(piece))
        yield columns


def _dense(features: Features) -> Iterator[NDArray[np.float32]]:
    step = max(1, GROUP_BYTES // (4 * features.width))
    for piece in features.stream():
        if isinstance(piece, np.ndarray):
            yield piece
        else:
            yield from (piece[k : k + step].toarray() for k in range(0, piece.shape[0], step))


@contextmanager
def _sparse(features: Features) -> Iterator[Arranged]:
    whole = features.sparse()

    def columns(_: int, at: Ints) -> dict[str, pa.Array]:
        rows = whole[at]
        offsets = rows.indptr.astype(np.int32)
        return {
            "feature_indices": pa.ListArray.from_arrays(offsets, rows.indices.astype(np.int32)),
            "feature_values": pa.ListArray.from_arrays(offsets, rows.data),
        }

    yield columns


def _take(values: pa.Array, rows: Ints) -> pa.Array:
    """Text gets the type that Parquet readers give it by default, so that users' joins match."""
    taken = values.take(rows)
    return taken.cast(pa.string()) if taken.type == pa.large_string() else taken


def _write(
    folder: Path,
    name: str,
    placement: Placement,
    tables: Callable[[int, int], Iterator[pa.Table]],
    repetitive: list[str],
    **settings: Any,
) -> list[File]:
    """Write a file for each shard, from the `tables` of its range of stored ids."""
    files, path = [], folder / name / "next"
    path.parent.mkdir()
    for number, shard in enumerate(pairwise(placement.shard_starts.tolist())):
        pieces, rows = tables(*shard), 0
        table = next(pieces)
        described = [column for column in table.column_names if not column.startswith("feature")]
        with pq.ParquetWriter(
            path, table.schema, use_dictionary=repetitive, write_statistics=described, **settings
        ) as writer:
            while table is not None:
                writer.write_table(table, GROUP_ROWS * 2)
                rows, table = rows + len(table), next(pieces, None)
        checksum = file_checksum(path)
        final = f"{name}/{number:05}-{checksum[:12]}.parquet"
        files.append(File(final, rows, path.stat().st_size, checksum))
        path.rename(folder / final)
    return files
