"""Columns in memory, streamed as those of a file are."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.sources import arrays
from distgnn.partitioner.sources.arrays import is_a

ARRAYS = Path("the given arrays")
ID_NAME = re.compile(r"id|nid|(node|vertex)([ _]?id)?", re.IGNORECASE)
"""Beside a column of such a name, neither row numbers nor an unnamed index are taken for ids."""


class Held:
    """
    Attributes:
        path: only a name for messages.
        index: the columns that label the rows, and so are no features.
    """

    separator = None
    has_header = True

    def __init__(self, path: Path, columns: Mapping[Any, Any], index: Sequence[str] = ()) -> None:
        self.path, self.index = path, list(index)
        self.names = [str(name) for name in columns]
        self.columns: list[arrays.Column] = []
        self.types: list[pa.DataType] = []
        for name, given in zip(self.names, columns.values(), strict=True):
            self.columns.append(arrays.column_of(given, f"{name!r} of {path}"))
            try:
                self.types.append(arrays.piece(self.columns[-1], 0, 0).type)
            except (pa.ArrowException, ZeroDivisionError):
                raise UserError(
                    f"{name!r} of {path} is {arrays.described(given)} that holds no real numbers "
                    "or text. Convert it, or leave it out."
                ) from None
        lengths = [arrays.length(column) for column in self.columns]
        self.rows: int | None = lengths[0] if lengths else 0
        for name, count in zip(self.names, lengths, strict=True):
            if count != self.rows:
                raise UserError(
                    f"In {path}, {self.names[0]!r} has {self.rows:,} rows and {name!r} has "
                    f"{count:,}. Give them the same length."
                )

    def batches(self, columns: Sequence[int], rows: int) -> Iterator[tuple[int, list[pa.Array]]]:
        for start in range(0, total := self.rows or 0, rows):
            stop = min(start + rows, total)
            yield stop - start, [arrays.piece(self.columns[n], start, stop) for n in columns]


def columns_of(given: Any, path: Path) -> dict[str, Any] | None:
    """The columns of an Arrow table, a DataFrame or a dict; None if `given` is none of them."""
    # A dict with other keys is more likely one of nodes, such as an adjacency list.
    by_name = isinstance(given, Mapping) and all(isinstance(key, str) for key in given)
    if by_name or is_a(given, "pandas", "DataFrame"):
        pairs = list(given.items())
    elif isinstance(given, np.ndarray) and given.dtype.names:
        pairs = [(name, given[name]) for name in given.dtype.names]
    elif isinstance(given, pa.Table | pa.RecordBatch):
        pairs = list(zip(given.column_names, given.columns, strict=True))
    else:
        return None
    names = [str(name) for name, _ in pairs]
    if len(set(names)) < len(names):
        raise UserError(
            f"{path} has two columns named {max(names, key=names.count)!r}. Rename one."
        )
    return {str(name): values for name, values in pairs}


def as_one_column(given: Any) -> Any:
    """A table as a column of structs, and anything else as it is."""
    if not (columns := columns_of(given, ARRAYS)):
        return given
    held = Held(ARRAYS, columns)
    fields = [arrays.piece(column, 0, held.rows or 0) for column in held.columns]
    return pa.StructArray.from_arrays(fields, held.names)


def own_index(given: Any) -> Any:
    """The index of a DataFrame or Series, unless it only counts the rows; else None."""
    if not (is_a(given, "pandas", "DataFrame") or is_a(given, "pandas", "Series")):
        return None
    counts = given.index.dtype.kind in "iu" and np.array_equal(given.index, np.arange(len(given)))
    return None if counts and given.index.name is None else given.index


def hold(given: Any, path: Path, index_is_id: bool) -> Held | None:
    """A table in memory; None if `given` is not one.

    Args:
        index_is_id: make a pandas index the column `id`, unless a column is the likelier one.
    """
    if (columns := columns_of(given, path)) is None:
        return None
    if isinstance(given, pa.Table):
        return Held(path, columns, (given.schema.pandas_metadata or {}).get("index_columns", []))
    if (index := own_index(given)) is None:
        return Held(path, columns)
    has_id = any(name.strip().lower() == "id" for name in columns)
    is_likely = index.name is not None or not any(map(ID_NAME.fullmatch, columns))
    if index_is_id and index.nlevels == 1 and is_likely and not has_id:
        progress.say(f"Ids: the index of {path}")
        return Held(path, columns | {"id": index.to_series()}, ["id"])
    named = (name for name in index.names if name is not None and str(name) not in columns)
    levels = {str(name): index.get_level_values(name).to_series() for name in named}
    return Held(path, columns | levels, list(levels))
