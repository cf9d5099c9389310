"""Parquet at rest, memory maps at work: a host decodes a store once, and its workers share it."""

import mmap
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.folders import cache_folder, sync
from distgnn.store.format import SPLITS, Store, open_store

LAYOUT = 1
"""Part of an entry's name. Raise it when what is decoded changes."""
ARRAYS = {
    "indptr": np.int64,
    "indices": np.int32,
    "degree": np.int32,
    "norm": np.float32,
    "features": np.float32,
    "labels": np.int32,
    "split": np.int8,
}
WRITE_SIZE = 1 << 25
"""Linux backs large writes with huge pages, which make random reads of the map much faster."""
_ORIGIN = "origin"


def mapped(store: Store) -> dict[str, mmap.mmap | bytes]:
    """The bytes of each of `ARRAYS`, read-only."""
    entry = cache_folder() / "stores" / f"{store.fingerprint[:32]}-{LAYOUT}"
    entry.parent.mkdir(exist_ok=True)
    with filelock.FileLock(entry.with_suffix(".lock")):
        if not entry.exists():
            _drop_orphans(entry.parent)
            with _staged(entry) as partial:
                _decode(store, partial)
        (entry / _ORIGIN).write_bytes(bytes(store.folder))
        return {name: _map(entry / name) for name in ARRAYS}


def classes(store: Store) -> pa.Array:
    """The user's labels, sorted. A node's label in memory is a position here."""
    distinct = [
        pq.read_table(store.folder / shard.nodes.path, columns=["label"])["label"].unique()
        for shard in store.manifest.shards
    ]
    return pa.chunked_array(distinct).unique().drop_null().sort()


def _map(path: Path) -> mmap.mmap | bytes:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) if path.stat().st_size else b""


def _drop_orphans(folder: Path) -> None:
    """Remove the entries of stores that are gone or replaced. Open maps of them stay valid."""
    for entry in (path for path in folder.iterdir() if path.is_dir()):
        with suppress(filelock.Timeout), filelock.FileLock(entry.with_suffix(".lock"), timeout=0):
            with suppress(OSError, UserError):
                origin = Path((entry / _ORIGIN).read_text(errors="surrogateescape"))
                if entry.name.startswith(open_store(origin).fingerprint[:32]):
                    continue
            with suppress(FileNotFoundError):
                shutil.rmtree(entry.replace(entry.with_suffix(".partial")))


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


def _row_groups(path: Path, columns: list[str]) -> Iterator[pa.Table]:
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            yield file.read_row_group(group, columns)


def _decode(store: Store, folder: Path) -> None:
    manifest = store.manifest
    with ExitStack() as stack:
        advance = stack.enter_context(
            progress.bar("Decoding the store", 2 * sum(file.size for file in manifest.files))
        )
        for file in manifest.files:
            store.verified(file)
            advance(file.size)
        known = classes(store) if manifest.classes else None
        outputs = {
            name: stack.enter_context((folder / name).open("wb", buffering=WRITE_SIZE))
            for name in ARRAYS
        }

        def write(name: str, values: NDArray[np.generic] | pa.ChunkedArray) -> None:
            data = np.asarray(values, ARRAYS[name]).reshape(-1).view(np.uint8)
            # Small pieces fill the buffer, so every write starts on a huge page's boundary.
            for start in range(0, len(data), WRITE_SIZE // 32):
                outputs[name].write(data[start : start + WRITE_SIZE // 32].data)

        edges = 0
        write("indptr", np.zeros(1))
        wanted = [name for name in manifest.columns["nodes"] if name not in ("node", "id")]
        for shard in manifest.shards:
            for table in _row_groups(store.folder / shard.nodes.path, wanted):
                degree = table["degree"].to_numpy()
                write("degree", degree)
                write("norm", (degree + 1.0) ** -0.5)
                write("indptr", edges + degree.cumsum())
                edges += int(degree.sum())
                write("split", pc.index_in(table["split"], pa.array(SPLITS)).fill_null(-1))
                if known is not None:
                    write("labels", pc.index_in(table["label"], known).fill_null(-1))
                if manifest.features:
                    rows = pc.list_flatten(table["features"]).to_numpy().reshape(len(table), -1)
                    write("features", manifest.scaling.apply(rows))
            for table in _row_groups(store.folder / shard.edges.path, ["src"]):
                write("indices", table["src"])
            advance(shard.nodes.size + shard.edges.size)
    pa.default_memory_pool().release_unused()
