"""Writes one Parquet file of a store, and makes the columns that its tables share."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from distgnn.ops.jit import Matrix
from distgnn.store.format import SPLITS, File, file_checksum

GROUP_BYTES = 1 << 25
"""The features and ids in a row group, which is what a writer or reader holds at a time."""
GROUP_ROWS = 1 << 21


def group_rows(row_bytes: int) -> int:
    return max(1, min(GROUP_ROWS, GROUP_BYTES // (row_bytes + 1)))


def slices(rows: int, step: int) -> list[slice]:
    """At least one, so that a table with no rows still has its columns."""
    return [slice(start, start + step) for start in range(0, max(rows, 1), step)]


def take(values: pa.Array, rows: NDArray[np.integer]) -> pa.Array:
    """Text gets the type that Parquet readers give it by default, so that users' joins match."""
    taken = values.take(rows)
    if getattr(taken.type, "value_type", None) == pa.large_string():
        return taken.cast(pa.list_(pa.string()))
    return taken.cast(pa.string()) if taken.type == pa.large_string() else taken


def split_names(split: NDArray[np.int8]) -> pa.Array:
    return pa.array(SPLITS).take(pa.array(split, mask=split < 0))


def vectors(rows: Matrix) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])


def write(
    folder: Path, name: str, number: int, pieces: Iterator[pa.Table], repetitive: list[str]
) -> File:
    """Each piece becomes a row group. The `repetitive` columns get dictionaries."""
    path, table, rows = folder / name / "next", next(pieces), 0
    path.parent.mkdir(exist_ok=True)
    ends = {end: "DELTA_BINARY_PACKED" for end in ("src", "dst") if end in table.column_names}
    with pq.ParquetWriter(
        path,
        table.schema,
        use_dictionary=repetitive,
        write_statistics=[name for name in table.column_names if not name.startswith("feature")],
        column_encoding=ends or None,
    ) as writer:
        while table is not None:
            writer.write_table(table, GROUP_ROWS * 2)
            rows, table = rows + len(table), next(pieces, None)
    checksum = file_checksum(path)
    file = File(f"{name}/{number:05}-{checksum[:12]}.parquet", rows, path.stat().st_size, checksum)
    path.rename(folder / file.path)
    return file


def columns(folder: Path, *files: File) -> dict[str, list[str]]:
    """Of the tables that the `files` belong to."""
    return {Path(f.path).parent.name: pq.read_schema(folder / f.path).names for f in files}
