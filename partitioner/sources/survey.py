"""Finds in one pass what only a whole column can tell: its blanks, categories and date order."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distgnn import progress
from distgnn.partitioner.sources import categories, dates, numbers
from distgnn.partitioner.sources.files import ParquetFile, reading
from distgnn.partitioner.sources.tables import Table


@dataclass(frozen=True)
class Survey:
    """
    Attributes:
        blanks: how many each column of numbers, vectors or dates has.
        values: how often each text occurs in each column of categories.
        day_first: for each column of dates.
    """

    blanks: Counter[str]
    values: dict[str, Counter[str]]
    day_first: dict[str, bool]


def survey(table: Table, kinds: Mapping[str, str], rows: int) -> Survey:
    """`kinds` says which columns to look at, and which are a `date` or a `category`."""
    blanks: Counter[str] = Counter()
    values = {name: Counter[str]() for name, kind in kinds.items() if kind == "category"}
    orders = {name: dates.Order() for name, kind in kinds.items() if kind == "date"}
    full = _known_full(table, [name for name in kinds if name not in values])
    if names := [name for name in kinds if name not in full]:
        with progress.bar("Checking features", table.rows) as advance:
            for batch in table.batches(names, rows):
                for cells in batch:
                    if cells.column in values:
                        _tally(categories.texts(cells), values[cells.column])
                    else:
                        blanks[cells.column] += int(numbers.is_blank(cells.values).sum())
                    if cells.column in orders:
                        orders[cells.column].see(cells)
                advance(len(batch[0].values))
    return Survey(+blanks, values, {name: order.day_first() for name, order in orders.items()})


def _tally(coded: pa.DictionaryArray, counts: Counter[str]) -> None:
    found = np.bincount(coded.indices).tolist()
    for text, count in zip(coded.dictionary.to_pylist(), found, strict=True):
        counts[text] += count


def _known_full(table: Table, names: Sequence[str]) -> set[str]:
    """The columns that Parquet's footers show to have no blank, so that they need no reading."""
    full = set(names) - set(table.added.names)
    for file in table.files:
        if not isinstance(file, ParquetFile) or not full:
            return set()
        with reading(file.path):
            footer = pq.read_metadata(file.path)
        places = {footer.schema.column(at).path: at for at in range(footer.num_columns)}
        groups = [footer.row_group(at) for at in range(footer.num_row_groups)]
        leaves = dict(zip(file.names, map(_leaf, file.names, file.types), strict=True))
        full = {
            name
            for name in full
            if (at := places.get(leaves.get(name))) is not None
            and all(getattr(group.column(at).statistics, "null_count", 1) == 0 for group in groups)
        }
    return full


def _leaf(name: str, kind: pa.DataType) -> str | None:
    """The stored column with a null for each blank. Floats and text have other blanks too."""
    if pa.types.is_nested(kind):
        return f"{name}.type" if pa.types.is_struct(kind) else f"{name}.list.element"
    exact = dates.is_date(kind) or (numbers.is_number(kind) and not pa.types.is_floating(kind))
    return name if exact else None
