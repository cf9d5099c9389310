"""Writes the rows of a result as one file: Arrow if its name says so, and else Parquet."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from distgnn.errors import UserError
from distgnn.folders import replacing
from distgnn.objects import Place

ARROW = (".arrow", ".feather")
TEXT = (".csv", ".tsv", ".json", ".txt", ".xlsx", ".gz")
"""A spreadsheet would run an id such as `=A1` in these, and to escape it would change the id."""


def check_name(out: Place) -> None:
    if _ending(out) in TEXT:
        raise UserError(
            f"Give FILE.parquet or FILE.arrow as --out, not {out}. "
            "`pandas.read_parquet(FILE).to_csv(...)` turns the first into text."
        )


def write(tables: Iterator[pa.Table], out: Place) -> int:
    """Returns the number of rows. With no table, as on all workers but the first, there is no file.

    Arrow encodes Parquet on one thread, so each table is written while the next is made.
    """
    if (table := next(tables, None)) is None:
        return 0
    with (
        replacing(out) as path,
        _writer(path, table.schema, _ending(out) in ARROW) as writer,
        ThreadPoolExecutor(1) as pool,
    ):
        writing, count = pool.submit(writer.write_table, table), len(table)
        for table in tables:
            writing.result()
            writing, count = pool.submit(writer.write_table, table), count + len(table)
        writing.result()
    return count


def _ending(out: Place) -> str:
    return PurePath(out.name).suffix.lower()


def _writer(path: Path, schema: pa.Schema, arrow: bool) -> Any:
    if arrow:
        return pa.ipc.new_file(str(path), schema)
    return pq.ParquetWriter(path, schema, use_dictionary=["prediction", "community"])
