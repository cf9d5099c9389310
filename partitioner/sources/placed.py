"""Reads the files of OGB and TU datasets, which have no header and know a row by its place."""

from pathlib import Path

import pyarrow as pa

from distgnn.errors import UserError
from distgnn.partitioner.sources.features import choose_features
from distgnn.partitioner.sources.labels import read_labels
from distgnn.partitioner.sources.source import Features
from distgnn.partitioner.sources.tables import Table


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


def placed_vector(table: Table, name: str, count: int) -> Features:
    """All columns of `table`, as one vector called `name`."""
    found = choose_features(table, table.named, (), count)
    return found if found.encodings else found._replace(columns=((name, found.width),))
