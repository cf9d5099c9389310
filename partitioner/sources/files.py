"""Streams the rows of one Parquet or CSV file."""

import csv
import functools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from distgnn.errors import UserError
from distgnn.partitioner.sources import lines
from distgnn.partitioner.sources.held import Held
from distgnn.partitioner.sources.layout import COMMENT, Kind, find_layout, not_a_table

CSV_BLOCK_BYTES = 4 << 20
"""How much text is parsed at once, and so the longest row."""

GRAPH_FORMATS = {".mtx": "MatrixMarket", ".graph": "METIS", ".metis": "METIS", ".npz": "NumPy"}
_OTHER_FORMATS = {
    ".adjlist": "Adjacency list",
    ".gml": "GML",
    ".graphml": "GraphML",
    ".npy": "NumPy",
    ".json": "JSON",
    ".jsonl": "JSON",
    ".xls": "Excel",
    ".xlsx": "Excel",
    ".zip": "Zip",
    ".tar": "Tar",
    ".tgz": "Tar",
    ".xz": "XZ",
}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report a library's failure to read `path` as the user's error."""
    try:
        yield
    except MemoryError:
        raise
    except (OSError, UnicodeError, csv.Error, pa.ArrowException) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            cause = "is not UTF-8 text. Save it as CSV in UTF-8, or as Parquet."
        elif isinstance(error, FileNotFoundError | PermissionError):
            cause = "does not exist or may not be read. Check the path and its permissions."
        elif "straddl" in str(error):
            cause = "has a row of over 4 MiB or an unclosed quote. Close it, or save as Parquet."
        else:
            cause = f"is cut off or damaged ({str(error).strip()}). Copy or export it again."
        raise UserError(f"{path} {cause}") from error


class ParquetFile:
    separator = None
    has_header = True

    def __init__(self, path: Path) -> None:
        self.path = path
        with pq.ParquetFile(path) as file:
            self.names: list[str] = file.schema_arrow.names
            self.types: list[pa.DataType] = file.schema_arrow.types
            self.rows: int | None = file.metadata.num_rows
            self.index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])

    def batches(self, columns: Sequence[int], rows: int) -> Iterator[tuple[int, list[pa.Array]]]:
        """Yield the number of rows and the arrays of `columns`, about `rows` at a time."""
        names = [self.names[column] for column in columns]
        # Without these options a whole row group is held in memory, however large.
        with pq.ParquetFile(self.path, buffer_size=1 << 18, pre_buffer=False) as file:
            for batch in file.iter_batches(rows, columns=names):
                yield len(batch), [batch.column(name) for name in names]


class CsvFile:
    """Every cell is read as trimmed text, so that `007` and 2^64-1 arrive as they were typed."""

    def __init__(self, path: Path, kind: Kind, expected: Sequence[str | None]) -> None:
        self.path, self.kind = path, kind
        self.layout = find_layout(path, kind, expected)
        self.separator = self.layout.separator
        self.has_header = bool(self.layout.header)
        self.names = self.layout.header or [f"column {n + 1}" for n in range(self.layout.width)]
        self.types = [pa.string()] * self.layout.width
        self.rows = None if self.layout.has_rows else 0
        self.index: list[str] = []

    def batches(self, columns: Sequence[int], rows: int) -> Iterator[tuple[int, list[pa.Array]]]:
        for block in self._aligned_blocks() if self.layout.aligned else self._blocks():
            for start in range(0, len(block), rows):
                batch = block.slice(start, rows)
                yield len(batch), [pc.utf8_trim_whitespace(batch[column]) for column in columns]

    def _aligned_blocks(self) -> Iterator[pa.RecordBatch]:
        """Arrow's CSV parser would see a blank cell between any two spaces."""
        width = self.layout.width
        for block in lines.blocks(self.path, self.layout.skip):
            words = block.without(COMMENT).words()
            if (ragged := (words.counts != 0) & (words.counts != width)).any():
                for row in np.flatnonzero(ragged):
                    if not _is_no_row(text := words.lines.text[row].as_py()):
                        raise self._ragged(text, words.counts[row])
                words = words.lines.filter(~ragged).words()
            if len(words.flat):
                columns = [
                    words.flat.take(np.arange(n, len(words.flat), width)) for n in range(width)
                ]
                yield self._data_rows(pa.record_batch(columns, [*map(str, range(width))]))

    def _ragged(self, text: str, cells: int) -> UserError:
        return UserError(
            f"{self.path}: the row {text[:80]!r} has {cells} cells, not {self.layout.width} "
            f"separated by {self.separator!r}. Mend or remove the row; if it is the last, the "
            "file may be cut off."
        )

    def _blocks(self) -> Iterator[pa.RecordBatch]:
        ragged = []

        def on_ragged(row: arrow_csv.InvalidRow) -> str:
            if _is_no_row(row.text):
                return "skip"
            ragged.append(row)
            return "error"

        names = [str(n) for n in range(self.layout.width)]
        last = ""
        try:
            with arrow_csv.open_csv(
                self.path,
                arrow_csv.ReadOptions(
                    use_threads=False,
                    block_size=CSV_BLOCK_BYTES,
                    skip_rows=self.layout.skip,
                    column_names=names,
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.separator, newlines_in_values=True, invalid_row_handler=on_ragged
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            ) as reader:
                for block in filter(len, reader):
                    last = block[-1][-1].as_py()
                    self._check_quotes(block)
                    yield self._data_rows(block)
        except pa.ArrowInvalid as error:
            if not ragged:
                raise
            raise self._ragged(ragged[0].text, ragged[0].actual_columns) from error
        # The parser lets an open quote swallow the rest of the file.
        if last.endswith("\n"):
            raise UserError(f"{self.path}: the quote before {last[:40]!r} never ends. Close it.")

    def _check_quotes(self, block: pa.RecordBatch) -> None:
        """Two stray quotes in a column would silently make one cell of the rows between them."""
        mark, marks = self.separator, block.num_columns - 1
        for place, cells in enumerate(block.columns):
            if b"\n" not in cells.buffers()[2].to_pybytes():
                continue
            for cell in cells.filter(pc.match_substring(cells, "\n")).to_pylist():
                # A mark with a space after it is prose.
                lines = filter(None, cell.replace(mark + " ", "").splitlines())
                counts = [line.count(mark) for line in lines]
                if counts == [marks - place, *[marks] * (len(counts) - 2), place]:
                    raise UserError(
                        f"{self.path}: the quote before {cell[:40]!r} takes in the rows below it. "
                        "Close it or, if they are one cell, save the table as Parquet."
                    )

    def _data_rows(self, block: pa.RecordBatch) -> pa.RecordBatch:
        """Drop comments, rows of blank cells, and the header repeated by joining files."""
        first, header = block[0], self.layout.header
        drop = pa.repeat(False, len(block))
        # Blanks and comment marks sort before "&": one cheap test clears most blocks.
        if self.kind != "placed" and pc.any(pc.less(first, "&")).as_py():
            blank = (pc.equal(pc.utf8_trim_whitespace(cells), "") for cells in block.columns)
            drop = pc.or_(
                functools.reduce(pc.and_, blank), pc.match_substring_regex(first, COMMENT)
            )
        if header and pc.any(pc.ends_with(first, header[0])).as_py():
            trimmed = (pc.utf8_trim(cells, "\ufeff \t") for cells in block.columns)
            same = map(pc.equal, trimmed, header)
            drop = pc.or_(drop, functools.reduce(pc.and_, same))
        return block.filter(pc.invert(drop)) if pc.any(drop).as_py() else block


def _is_no_row(text: str) -> bool:
    """Whether a line with the wrong number of cells is only a comment or empty."""
    return bool(text.startswith("#") or re.match(COMMENT + r'|[\s,;|"]*$', text))


type File = ParquetFile | CsvFile | Held


def ending(path: Path) -> str:
    """The suffix that tells the format, before any that tells the compression."""
    return Path(re.sub(r"\.(gz|bz2|zst|lz4)$", "", path.name.lower())).suffix


def _unsupported(path: Path, form: str) -> UserError:
    return UserError(
        f"{path}: {form} files are not supported. Convert it to a CSV or Parquet table, "
        "with one edge or one node a row."
    )


def open_file(path: Path, kind: Kind, expected: Sequence[str | None]) -> File:
    suffix = ending(path)
    with reading(path), path.open("rb") as file:
        if suffix in GRAPH_FORMATS:
            raise not_a_table(path, GRAPH_FORMATS[suffix])
        if suffix in _OTHER_FORMATS:
            raise _unsupported(path, _OTHER_FORMATS[suffix])
        if suffix in (".parquet", ".pq") or file.read(5) == b"PAR1\x15":
            return ParquetFile(path)
        return CsvFile(path, kind, expected)
