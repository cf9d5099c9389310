"""Reads the files of OGB and TU datasets, which have no header and know a row by its place."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distgnn.errors import UserError
from distgnn.partitioner.sources.labels import read_labels
from distgnn.partitioner.sources.numbers import matches
from distgnn.partitioner.sources.tables import Table
from distgnn.partitioner.sources.whole import Whole


def placed_table(path: Path, item: str, name: str = "") -> Table:
    """With a `name`, the columns are called that or, if there are several, `name_1` and so on."""
    table = Table(path, "placed", item=item)
    if not (width := len(table.types)):
        raise UserError(f"{path} is empty. Give it a row for each {item}, or remove it.")
    if not name:
        return table
    return table.renamed([f"{name}_{n + 1}" for n in range(width)] if width > 1 else [name])


def placed_labels(table: Table, count: int, unknown: str | None) -> pa.Array | None:
    """All columns of `table`. Several are the fields "0", "1" and so on."""
    if (width := len(table.types)) > 1:
        table = table.renamed([*map(str, range(width))])
    cells = table.gather([*table.types])
    if (rows := sum(len(piece.values) for piece in next(iter(cells.values())))) != count:
        raise UserError(
            f"{table.path} has {rows:,} labels for {count:,} {table.item}s. "
            f"Give each {table.item} a row, with nan where the label is unknown."
        )
    return read_labels(table, cells, unknown)


def placed_integers(path: Path, item: str) -> NDArray[np.int64]:
    """A file of one count or number a row."""
    table = placed_table(path, item)
    if len(table.types) > 1:
        raise UserError(f"{path} has {len(table.types)} columns. Write one number for each {item}.")
    column = Whole.of(*table.gather([*table.types]).values())
    column.refuse(~matches(column.values, r"\d{1,18}"), "is not a whole number from 0 up. Mend it.")
    return column.values.cast(pa.int64()).to_numpy()
