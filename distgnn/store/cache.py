"""Parquet at rest, memory maps at work: a host decodes its nodes once, for all its workers."""

import itertools
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distgnn import progress
from distgnn.errors import UserError
from distgnn.folders import cache_folder, replacing, sync
from distgnn.objects import locate
from distgnn.ops.jit import Ints
from distgnn.ops.ranges import spans
from distgnn.store.format import Shard, Store, open_store, scaled_rows, split_codes
from distgnn.store.ids import hashes
from distgnn.store.labels import coded
from distgnn.store.maps import WRITE_SIZE, Map, extend
from distgnn.store.scaling import SPARSE, Rows

LAYOUT = 5
"""Part of an entry's name. Raise it when what is decoded changes."""
ARRAYS = {
    "indptr": np.int64,
    "indices": np.int32,
    "weights": np.float32,
    "edge_features": np.float32,
    "degree": np.int32,
    "norm": np.float32,
    "features": np.float32,
    "labels": np.int32,
    "split": np.int8,
    "sparse_indptr": np.int64,
    "sparse_columns": np.int32,
    "sparse_values": np.float32,
}
"""The last three are the features as `SparseRows`, or are empty if that would not pay. If the
store is sparse itself, `features` is empty."""
UNUSED = 30 * 24 * 3600
"""Seconds after which an entry that no job has opened is dropped."""
_ORIGIN, _IDS, _CLASSES, _HASHES = "origin", "ids.arrow", "classes.arrow", "hashes"


class Decoded(NamedTuple):
    """A range of nodes. `arrays` are as in `Graph`, but count rows and classes within the range."""

    arrays: dict[str, Map]
    ids: pa.ChunkedArray
    classes: pa.Array


def _entry(store: Store, nodes: range) -> Path:
    name = f"{store.fingerprint[:32]}{store.view}-{nodes.start}-{nodes.stop}-{LAYOUT}"
    return cache_folder() / "stores" / name


def decoded(store: Store, nodes: range) -> Decoded:
    entry = _entry(store, nodes)
    entry.parent.mkdir(exist_ok=True)
    with filelock.FileLock(entry.with_suffix(".lock")):
        if not entry.exists():
            _drop_orphans(entry.parent, store)
            with _staged(entry) as partial:
                _decode(store, nodes, partial)
        (entry / _ORIGIN).write_text(str(store.folder), errors="surrogateescape")
        arrays = {}
        for name, dtype in ARRAYS.items():
            with (entry / name).open("rb") as file:
                arrays[name] = Map(file, dtype)
        return Decoded(arrays, _column(entry / _IDS), _column(entry / _CLASSES).combine_chunks())


def candidates(store: Store, stored: pa.ChunkedArray, ids: Sequence[pa.Array]) -> Ints:
    """The ascending stored ids of those `ids` that the store has, and perhaps of a few others.

    The first call on a host sorts the hashes of all `stored` ids, and later ones search those.
    """
    entry = _entry(store, range(store.manifest.nodes))
    with filelock.FileLock(entry.with_suffix(".lock")):
        if not (entry / _HASHES).exists():
            with replacing(entry / _HASHES) as path:
                np.sort(hashes(stored) << 31 | np.arange(len(stored))).tofile(path)
        packed = np.memmap(entry / _HASHES, np.int64, "r")
    wanted = np.unique(np.concatenate([*map(hashes, ids)])) << 31
    bounds = np.stack(
        [packed.searchsorted(wanted), packed.searchsorted(wanted | 2**31 - 1, "right")]
    )
    found = packed[spans(bounds.T.ravel(), 2 * np.arange(len(wanted)))]
    return np.sort(found & 2**31 - 1).astype(np.int32)


def _column(path: Path) -> pa.ChunkedArray:
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()[0]


def _save_column(path: Path, chunks: list[pa.Array]) -> None:
    table = pa.table({"values": pa.chunked_array(chunks or [pa.nulls(0)])})
    with pa.ipc.new_file(str(path), table.schema) as writer:
        writer.write_table(table)


def _drop_orphans(folder: Path, store: Store) -> None:
    """Remove the entries of stores that are gone or replaced. Open maps of them stay valid."""
    for entry in (path for path in folder.iterdir() if path.is_dir()):
        with suppress(filelock.Timeout), filelock.FileLock(entry.with_suffix(".lock"), timeout=0):
            with suppress(OSError, UserError):
                if _is_wanted(entry, store):
                    continue
            with suppress(FileNotFoundError):
                shutil.rmtree(entry.replace(entry.with_suffix(".partial")))


def _is_wanted(entry: Path, store: Store) -> bool:
    origin = locate((entry / _ORIGIN).read_text(errors="surrogateescape"))
    if time.time() - (entry / _ORIGIN).stat().st_mtime > UNUSED:
        return False
    # Another job's bucket is not asked, since this one may have no right to it.
    if origin != store.folder and not isinstance(origin, Path):
        return True
    return entry.name.startswith(open_store(origin).fingerprint[:32])


@contextmanager
def _staged(entry: Path) -> Iterator[Path]:
    partial = entry.with_suffix(".partial")
    partial.mkdir(exist_ok=True)
    try:
        yield partial
        for path in partial.iterdir():
            sync(path)
        partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _pieces(path: Path, columns: list[str], rows: range) -> Iterator[pa.Table]:
    """Some `rows` of a Parquet file, a row group at a time."""
    with pq.ParquetFile(path) as file:
        first = 0
        for group in range(file.num_row_groups):
            end = first + file.metadata.row_group(group).num_rows
            if max(first, rows.start) < min(end, rows.stop):
                table = file.read_row_group(group, columns)
                yield table[max(rows.start - first, 0) : rows.stop - first]
            first = end


def _overlap(store: Store, nodes: range) -> Iterator[tuple[Shard, range]]:
    """The shards that hold `nodes`, each with the rows of its node file that do."""
    bounds = itertools.pairwise(store.manifest.shard_starts)
    for shard, (start, stop) in zip(store.manifest.shards, bounds, strict=True):
        if rows := range(max(start, nodes.start) - start, min(stop, nodes.stop) - start):
            yield shard, rows


def _decode(store: Store, nodes: range, folder: Path) -> None:
    manifest, ids, labels, edges = store.manifest, list[pa.Array](), list[pa.Array](), 0
    wanted = [name for name in manifest.columns["nodes"] if name not in ("node", "cluster")]
    factor = manifest.scaling.edge if manifest.weighted else None
    described = manifest.edge_features
    with ExitStack() as stack:
        advance = stack.enter_context(progress.bar("Decoding the store", 2 * len(nodes)))
        write = _writer(folder, stack)
        write("indptr", [0])
        write("sparse_indptr", [0])
        entries = 0 if manifest.scaling.bag or manifest.entries is not None else -1
        for shard, rows in _overlap(store, nodes):
            with store.verified(shard.nodes) as path:
                for table in _pieces(path, wanted, rows):
                    degree = table["degree"].to_numpy()
                    write("degree", degree)
                    strength = table["strength"].to_numpy() * factor if factor else degree
                    write("norm", (strength + 1.0) ** -0.5)
                    write("indptr", edges + degree.cumsum())
                    edges += int(degree.sum())
                    write("split", split_codes(table))
                    ids += table["id"].chunks
                    labels += table["label"].chunks if manifest.classes else []
                    if manifest.features:
                        scaled = scaled_rows(table, manifest)
                        write("features", scaled if manifest.entries is None else [])
                        entries = _write_sparse(write, scaled, entries) if entries >= 0 else -1
                    advance(len(table))
                degree = pq.read_table(path, columns=["degree"])["degree"].to_numpy()
            with store.verified(shard.edges) as path:
                incoming = range(degree[: rows.start].sum(), degree[: rows.stop].sum())
                columns = ["src"] + ["weight"] * bool(factor) + ["features"] * bool(described)
                for table in _pieces(path, columns, incoming):
                    write("indices", table["src"])
                    if factor:
                        write("weights", scaled_weights(table["weight"].to_numpy(), factor))
                    if described:
                        write("edge_features", scaled_rows(table, described))
            advance(len(rows))
        codes, classes = coded(labels)
        write("labels", codes)
    if manifest.entries is None and not 0 <= entries <= SPARSE * len(nodes) * manifest.inputs:
        for name in ARRAYS:
            if name.startswith("sparse"):
                (folder / name).write_bytes(b"")
    _save_column(folder / _IDS, ids)
    _save_column(folder / _CLASSES, [classes])
    del ids, labels
    pa.default_memory_pool().release_unused()


def scaled_weights(weights: np.ndarray, factor: float) -> np.ndarray:
    """None is so small that one over it overflows."""
    return np.maximum(weights.astype(np.float64) * factor, 1e-30).astype(np.float32)


def _write_sparse(write: Callable[[str, Any], None], rows: Rows, entries: int) -> int:
    """Returns the entries so far, or -1 if these `rows` show that the table is not sparse."""
    if not isinstance(rows, np.ndarray):
        write("sparse_indptr", entries + rows.indptr[1:].astype(np.int64))
        write("sparse_columns", rows.indices)
        write("sparse_values", rows.data)
        return entries + rows.nnz
    filled = np.flatnonzero(rows.ravel() != 0)
    if len(filled) > 2 * SPARSE * rows.size:
        return -1
    width = rows.shape[1]
    write("sparse_indptr", entries + np.searchsorted(filled, width * np.arange(1, len(rows) + 1)))
    write("sparse_columns", filled % width)
    write("sparse_values", rows.ravel()[filled])
    return entries + len(filled)


def _writer(folder: Path, stack: ExitStack) -> Callable[[str, Any], None]:
    files = {
        name: stack.enter_context((folder / name).open("wb", buffering=WRITE_SIZE))
        for name in ARRAYS
    }
    return lambda name, values: extend(files[name], np.asarray(values, ARRAYS[name]))
