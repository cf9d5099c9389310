"""A table: a file, a folder of parts or data in memory, streamed as cells that know their row."""

import copy
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.sources.arrays import piece
from distgnn.partitioner.sources.files import File, open_file, reading
from distgnn.partitioner.sources.held import Held
from distgnn.partitioner.sources.layout import Kind

BATCH_ROWS = 1 << 19
TEXT = pa.large_string()
"""The one type in which text is handed on: its 64-bit offsets let it be joined past 2 GB."""


@dataclass(frozen=True)
class Cells:
    """Consecutive values of one column. `start` counts the data rows of `path` before them."""

    values: pa.Array
    path: Path
    column: str
    start: int

    def where(self, row: int) -> str:
        return f"{self.path}, column {self.column!r}, data row {self.start + row + 1}"

    def error(self, row: int, problem: str) -> UserError:
        value = self.values[row].as_py()
        shown = "a blank" if value in (None, "") else f"{value!r:.80}"
        return UserError(f"{self.where(row)}: {shown} {problem}")

    def refuse(self, bad: ArrayLike, problem: str) -> None:
        """Raise for the first row that is `bad`, if any."""
        if (bad := np.asarray(bad)).any():
            raise self.error(int(bad.argmax()), problem)


class Table:
    """The columns of a file, a folder or data in memory, known before any row is read.

    Args:
        expected: names that the user gave for columns, by which a CSV header can be known.
        item: what a row stands for, in messages. By default an `edge` or a `node`.

    Attributes:
        path: for data in memory, only a name for messages.
        types: each column's type, in order. CSV columns are all text.
        rows: None where only reading would tell.
        separator: None unless it is CSV.
        has_header: if not, the columns are `column 1`, `column 2` and so on.
    """

    def __init__(
        self, given: Path | Held, kind: Kind, expected: Sequence[str | None] = (), item: str = ""
    ) -> None:
        self.item = item or ("edge" if kind == "edges" else "node")
        self.path = path = given.path if isinstance(given, Held) else given
        files: list[File] = (
            [given]
            if isinstance(given, Held)
            else [open_file(part, kind, expected) for part in _parts(path)]
        )
        self.files = [file for file in files if file.rows != 0]
        first = max(self.files or files, key=lambda file: bool(file.names))
        if not first.names and kind in ("edges", "nodes"):
            raise UserError(f"{path} is empty. Give a table with a header or with rows.")
        names = _names(first.names)
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise UserError(
                f"{first.path} has two columns named {twice[0]!r}. Rename one or, if that row is "
                "data, put a header above it."
            )
        self.types: dict[str, pa.DataType] = dict(zip(names, first.types, strict=True))
        for key in self._keys(first.path):
            self.types.setdefault(key, pa.string())
        for file in self.files:
            if {*_names(file.names), *self._keys(file.path)} != set(self.types):
                raise UserError(
                    f"{file.path} has other columns than {first.path}. A folder must hold the "
                    "parts of one table, or else edges.* and nodes.*: move other files out."
                )
        counts = [file.rows for file in self.files]
        self.rows = None if None in counts else sum(filter(None, counts))
        self.separator = first.separator
        self.has_header = first.has_header
        self._index = first.index
        self.added = Held(path, {})

    def count(self) -> int:
        """The number of rows, even if it takes a pass over the table."""
        if self.rows is None:
            self.rows = sum(len(cells.values) for (cells,) in self.batches([*self.types][:1]))
        return self.rows

    def beside(self, added: Held) -> "Table":
        """This table and columns of as many rows, which replace any of the same name."""
        table, names = copy.copy(self), {name.casefold() for name in added.names}
        # A column of the very same name keeps its place, and so its number.
        kept = (k for k in self.types if k in added.names or k.casefold() not in names)
        table.types = {k: self.types[k] for k in kept}
        table.types |= dict(zip(added.names, added.types, strict=True))
        table._index = [name for name in self._index if name not in added.names] + added.index
        both = zip(self.added.names + added.names, self.added.columns + added.columns, strict=True)
        table.added = Held(added.path, dict(both), added.index)
        return table

    def renamed(self, names: list[str]) -> "Table":
        """This table of one file with no header, with other names for its columns."""
        table = copy.copy(self)
        table.types = dict(zip(names, self.types.values(), strict=True))
        table.files = [copy.copy(file) for file in self.files]
        for file in table.files:
            file.names = names
        return table

    def _keys(self, part: Path) -> dict[str, str | None]:
        """The columns that Spark and Hive keep in folder names, as in `split=train/`."""
        pairs = (name.split("=", 1) for name in part.relative_to(self.path).parent.parts)
        return {k: None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}

    @property
    def named(self) -> list[str]:
        """The columns, less the index that pandas adds."""
        index = re.compile(r"Unnamed: [\d.]+|__index_level_\d+__|index|level_0")
        return [name for name in self.types if not (index.fullmatch(name) or name in self._index)]

    def find(self, name: str) -> str | None:
        """The column called `name`, whatever its letter case and surrounding spaces.

        If there is none, a number such as `3` means the third column.
        """
        if name in self.types:
            return name
        found = [other for other in self.types if other.casefold() == name.strip().casefold()]
        if len(found) > 1:
            raise UserError(f"{self.path}: {name!r} could mean any of {found}. Rename one.")
        if not found and re.fullmatch(r"[1-9][0-9]{0,8}", name.strip()):
            found = list(self.types)[int(name) - 1 :]
        return found[0] if found else None

    def require(self, name: str, way_out: str) -> str:
        if (found := self.find(name)) is None:
            known = listing([repr(other) for other in self.types])
            raise UserError(f"{self.path} has no column {name!r}, only {known}. {way_out}")
        return found

    def batches(self, columns: Sequence[str], rows: int | None = None) -> Iterator[list[Cells]]:
        """Stream `columns`, in batches of at least one and at most `rows` rows."""
        added = dict(zip(self.added.names, self.added.columns, strict=True))
        added = {name: added[name] for name in columns if name in added}
        done = 0
        for file in [self.added] if added and len(added) == len(columns) else self.files:
            places = {name: place for place, name in enumerate(_names(file.names))}
            stored = [name for name in columns if name in places and name not in added]
            keys, start = {} if isinstance(file, Held) else self._keys(file.path), 0
            with reading(file.path):
                for count, arrays in file.batches([places[n] for n in stored], rows or BATCH_ROWS):
                    found = dict(zip(stored, map(plain, arrays), strict=True))
                    for key in keys.keys() - found.keys():
                        found[key] = pa.repeat(pa.scalar(keys[key], TEXT), count)
                    cells = {name: Cells(found[name], file.path, name, start) for name in found}
                    for name, column in added.items():
                        values = plain(piece(column, done, done + count))
                        cells[name] = Cells(values, self.added.path, name, done)
                    yield [cells[name] for name in columns]
                    start, done = start + count, done + count

    def scan(self, columns: Sequence[str]) -> Iterator[list[Cells]]:
        """`batches`, with a progress bar."""
        with progress.bar(f"Reading {self.path.name}", self.rows) as advance:
            for batch in self.batches(columns):
                yield batch
                advance(len(batch[0].values))

    def gather(self, columns: Sequence[str]) -> dict[str, list[Cells]]:
        """All the cells of `columns`."""
        cells: dict[str, list[Cells]] = {name: [] for name in columns}
        for batch in self.scan(columns) if columns else ():
            for part in batch:
                cells[part.column].append(part)
        return cells


def listing(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def _names(names: list[str]) -> list[str]:
    return [name.strip() or f"Unnamed: {place}" for place, name in enumerate(names)]


def plain(values: pa.Array) -> pa.Array:
    """Undo encodings, so that readers see few types."""
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    is_text = values.type in (pa.string(), pa.string_view(), pa.null())
    return values.cast(TEXT) if is_text else values


def _parts(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    marks = ("_delta_log", ".hoodie", "metadata/*.metadata.json", "../metadata/*.metadata.json")
    if any(any(path.glob(mark)) for mark in marks):
        raise UserError(
            f"{path} is a Delta, Iceberg or Hudi table, whose files include deleted rows. "
            "Export its current version as plain Parquet."
        )
    parts = []
    with reading(path):
        for entry in sorted(path.iterdir()):
            if entry.name.startswith(("_", ".")):
                continue
            if entry.is_dir() and "=" not in entry.name:
                raise UserError(
                    f"{path} is neither a table nor a dataset: it holds the folder {entry.name} "
                    "and no edges.* or raw/edge.csv.gz. Give the path of the table itself."
                )
            parts += _parts(entry)
    if not parts:
        raise UserError(f"{path} holds no table. Give a Parquet or CSV file, or a folder of them.")
    return parts
