"""Finds the separator and the header of a CSV file from its first lines."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pyarrow as pa

from distgnn import progress
from distgnn.errors import UserError

Kind = Literal["edges", "nodes", "bare"]
"""An edge table may have a header, a node table must, and a bare table has none."""

SAMPLE_LINES = 200
COMMENT = r"^[#%]+(\s|$)"
"""Ids such as `#python` are not comments, so the mark needs a space after it."""

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_HEADER_WORDS = re.compile(
    r"(src|dst|dest|destination|source|target|from|to|start|end|head|tail|parent|child"
    r"|node|vertex|user|item|id|name|[12_ :#.-])+",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Layout:
    """`header` is empty if there is none; `skip` counts the lines above the first data row."""

    separator: str
    width: int
    header: list[str]
    skip: int
    has_rows: bool


def find_layout(path: Path, kind: Kind) -> Layout:
    """Look at the top of a file. A file with nothing in it has width 0."""
    lines = _first_lines(path)
    # A quoted vector can be longer than the csv module's default limit.
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 30))
    rows_by = {mark: _rows(lines, mark) for mark in "\t;,| "}
    separator = max("\t;,|", key=lambda mark: _agreement(rows_by[mark]))
    if _agreement(rows_by[separator]) < 0.5 < _agreement(rows_by[" "]):
        separator = " "
    rows = rows_by[separator]
    if not rows:
        return Layout(separator, 0, [], 0, False)
    cells = list(rows.values())
    width = _usual_width(cells)
    at = None if kind == "bare" else _find_header(path, cells, width, kind)
    if at is None:
        return Layout(separator, width, [], 0, True)
    for title in (list(filter(None, row)) for row in cells[:at]):
        if len(title) > 1 and all(map(_NUMBER.fullmatch, title)):
            raise UserError(f"{path} has the data {title} above its header. Put the header first.")
        progress.say(f"{path}: skipped the title {' '.join(title)!r}")
    header = [cells[at][0].lstrip("#"), *cells[at][1:]]
    return Layout(separator, len(header), header, list(rows)[at], at + 1 < len(cells))


def _first_lines(path: Path) -> list[str]:
    """The top of the file, with comments blanked so that line numbers hold."""
    lines: list[str] = []
    filled = 0
    with io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig") as file:
        while filled < SAMPLE_LINES and (line := file.readline()):
            if line.lower().startswith("%%matrixmarket"):
                raise unsupported(path, "MatrixMarket")
            if "\0" in line:
                raise UnicodeError
            lines.append("\n" if re.match(COMMENT, line) else line)
            filled += bool(lines[-1].strip("\n\t;,| "))
    return lines


def unsupported(path: Path, form: str) -> UserError:
    return UserError(
        f"{path}: {form} files are not supported. Convert it to a CSV or Parquet table, "
        "with one edge or one node a row."
    )


def _rows(lines: list[str], separator: str) -> dict[int, list[str]]:
    """The rows that hold something, by the number of their last line."""
    reader = csv.reader(lines, delimiter=separator)
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    width = _usual_width([row for _, row in rows if any(row)])
    return {n: row for n, row in rows if any(row) and (len(row) == width or row[0][:1] != "#")}


def _usual_width(rows: list[list[str]]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _agreement(rows: dict[int, list[str]]) -> float:
    """The share of rows that a separator cuts into the same number of cells, two or more."""
    counts = Counter(len(row) for row in rows.values() if len(row) > 1)
    return max(counts.values()) / len(rows) if counts else 0


def _find_header(path: Path, rows: list[list[str]], width: int, kind: Kind) -> int | None:
    wanted = {"id"} if kind == "nodes" else {"src", "dst"}
    for at, row in enumerate(rows):
        if wanted <= {cell.lower().lstrip("#") for cell in row}:
            return at
    full = (at for at, row in enumerate(rows) if len(row) == width and sum(map(bool, row)) > 1)
    at = next(full, 0)
    if kind == "nodes" or width < 2:
        return at
    # The unnamed column that pandas writes first is no end of an edge.
    ends = [column for column, cell in enumerate(rows[at]) if cell][:2]
    first = [rows[at][column] for column in ends]
    others = [row for row in rows[at + 1 :] if len(row) == len(rows[at]) and row != rows[at]]
    below = [[row[column] for row in others if row[column]] for column in ends]
    seen = {cell for column in below for cell in column}
    if any(_NUMBER.fullmatch(cell) or cell in seen for cell in first):
        return None
    if any(column and all(map(_NUMBER.fullmatch, column)) for column in below):
        return at
    like_ids = not {*map(_shape, first)}.isdisjoint(map(_shape, seen))
    like_names = all(map(_HEADER_WORDS.fullmatch, first))
    if like_ids == like_names:
        raise UserError(
            f"{path}: cannot tell whether its first row, {first}, is a header or an edge. "
            "Give the file a header that names the columns src and dst."
        )
    return at if like_names else None


def _shape(cell: str) -> str:
    """What serial numbers, hashes and UUIDs of one kind have in common."""
    return re.sub(r"[0-9a-fA-F]{4,}|\d+", "0", cell) if re.search(r"\d", cell) else cell
