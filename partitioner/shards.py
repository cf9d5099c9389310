"""Writes the node and edge tables of a store."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distgnn import progress
from distgnn.ops.jit import Flags, Ints, Longs
from distgnn.ops.ranges import ranges, spans
from distgnn.partitioner import adjacency, parquet, streams
from distgnn.partitioner.edge_features import Means
from distgnn.partitioner.sources.source import Features, Source
from distgnn.partitioner.topology import Topology
from distgnn.store.format import File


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

    def shard_clusters(self) -> Longs:
        """How many clusters each shard has."""
        return np.diff([*self.cluster[self.shard_starts[:-1]], self.cluster[-1] + 1])

    def count(self, chosen: Flags | None = None) -> list[int]:
        """Each cluster's nodes, or those that are `chosen` by position."""
        clusters = self.cluster if chosen is None else self.cluster[chosen[self.position]]
        return np.bincount(clusters, minlength=self.cluster[-1] + 1).tolist()


def place(cluster: Ints, shard_clusters: Longs, rank: NDArray[Any] | None = None) -> Placement:
    """Within a cluster nodes go by `rank`, and then by position."""
    order = np.argsort(cluster, kind="stable") if rank is None else np.lexsort((rank, cluster))
    position = order.astype(np.int32)
    stored_id = np.empty_like(position)
    stored_id[position] = np.arange(len(position))
    ascending = cluster[position]
    starts = np.searchsorted(ascending, [0, *shard_clusters.cumsum()])
    return Placement(position, stored_id, ascending, starts)


def write_edges(
    folder: Path, topology: Topology, means: Means | None, placement: Placement
) -> tuple[list[File], dict[str, Any]]:
    """Also returns the manifest's fields about the cuts."""
    graph, weights = topology
    degree = np.diff(graph.indptr)[placement.position]
    cut, rows = np.zeros(2), parquet.group_rows(4 * means.width if means else 0)

    def tables(start: int, stop: int) -> Iterator[pa.Table]:
        for first, last in ranges(degree[start:stop], rows):
            nodes = slice(start + first, start + last)
            src = adjacency.select(graph, placement.position[nodes], placement.stored_id).indices
            dst = np.arange(nodes.start, nodes.stop, dtype=np.int32).repeat(degree[nodes])
            keys, places = dst.astype(np.int64) << 32 | src, np.empty(0, np.int64)
            if weights is not None or means:
                places = spans(graph.indptr, placement.position[nodes])[np.argsort(keys)]
            src = np.sort(keys).astype(np.int32)
            across = placement.cluster[src] != placement.cluster[nodes].repeat(degree[nodes])
            cut[:] += np.count_nonzero((src < start) | (src >= stop)), np.count_nonzero(across)
            # A hub's edges are cut up, since with features they may take any amount of memory.
            for part in parquet.slices(len(src), 2 * rows):
                columns: dict[str, Any] = {"src": src[part], "dst": dst[part]}
                if weights is not None:
                    columns["weight"] = weights[places[part]]
                if means:
                    columns["features"] = parquet.vectors(means.at(places[part]))
                yield pa.table(columns)
            advance(len(src))

    with progress.bar("Writing edges", len(graph.indices)) as advance:
        files = _write(folder, "edges", placement, tables, [])
    shard_cut, cluster_cut = (cut / max(len(graph.indices), 1)).tolist()
    return files, {"shard_cut": shard_cut, "cluster_cut": cluster_cut}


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
    rows = parquet.group_rows(size // nodes)
    shards = pairwise(placement.shard_starts)
    starts = np.concatenate([*(np.arange(*shard, rows) for shard in shards), [nodes]])

    def tables(start: int, stop: int) -> Iterator[pa.Table]:
        for first, last in pairwise(starts[(start <= starts) & (starts <= stop)].tolist()):
            at = placement.position[first:last]
            columns = {
                "node": np.arange(first, last, dtype=np.int32),
                "id": parquet.take(source.ids, at),
                "cluster": placement.cluster[first:last],
                **{name: values[at] for name, values in degrees.items()},
                "split": parquet.split_names(split[at]),
            }
            if source.labels is not None:
                columns["label"] = parquet.take(source.labels, at)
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
        return {"features": parquet.vectors(rows)}

    with tempfile.TemporaryFile(dir=folder) as spool:
        done, ends = 0, starts[:-1].copy()
        with progress.bar("Sorting features", len(stored_id)) as advance:
            for piece in streams.dense(features):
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


def _write(
    folder: Path,
    name: str,
    placement: Placement,
    tables: Callable[[int, int], Iterator[pa.Table]],
    repetitive: list[str],
) -> list[File]:
    """Write a file for each shard, from the `tables` of its range of stored ids."""
    shards = enumerate(pairwise(placement.shard_starts.tolist()))
    return [parquet.write(folder, name, k, tables(*shard), repetitive) for k, shard in shards]
