"""Finds the separator and the header of a CSV file from its first lines."""

import csv
import io
import itertools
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
PLAIN_COLUMNS = 8
"""With no header, an edge table wider than this must be longer than it is wide."""

COMMENT = r"^[#%]+( +|$)"
"""Ids such as `#python` are not comments, so the mark needs a space after it."""

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_KEY_NAMES = {"edges": {"src", "dst"}, "nodes": {"id"}}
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
    # Comments are blanked, not removed, so that line numbers hold.
    data = ["\n" if re.match(COMMENT, line) else line for line in lines]
    rows_by = {mark: _rows(data, mark) for mark in "\t;,| "}
    separator = _find_separator(rows_by)
    rows = rows_by[separator]
    if not rows:
        return Layout(separator, 0, [], 0, False)
    if separator != " ":
        _check_spaces_before_quotes(path, data, separator)
    numbers, cells = list(rows), list(rows.values())
    width = _usual_width(cells)
    if kind == "bare":
        return Layout(separator, width, [], 0, True)

    at = next((at for at, row in enumerate(cells) if _names_keys(row, kind)), None)
    if at is None:
        # NumPy's savetxt writes the header as a comment.
        above = [re.sub(COMMENT, "", line) for line in lines[: numbers[0] - 1]][-1:]
        for row in _rows(above, separator).values():
            if len(row) == width and _names_keys(row, kind):
                return Layout(separator, width, row, numbers[0] - 1, True)
        at = _guess_header(path, cells, width, kind)
    if at is not None:
        _skip_titles(path, cells[:at])
        header = [cells[at][0].lstrip("#"), *cells[at][1:]]
        return Layout(separator, len(header), header, numbers[at], at + 1 < len(cells))

    titles = list(itertools.takewhile(_is_lone_text, cells))
    if not any(map(_starts_with_numbers, cells[len(titles) :][:1])):
        titles = []
    _check_separator(path, cells[len(titles) :], separator)
    if width > PLAIN_COLUMNS and width >= len(cells):
        raise UserError(
            f"{path} has {width:,} columns and no header, like a matrix or a transposed edge "
            "list. Write one edge a row, under a header that names the columns src and dst."
        )
    _skip_titles(path, titles)
    return Layout(separator, width, [], numbers[len(titles) - 1] if titles else 0, True)


def _first_lines(path: Path) -> list[str]:
    lines: list[str] = []
    filled = 0
    with io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig") as file:
        while filled < SAMPLE_LINES and (line := file.readline()):
            if line.lower().startswith("%%matrixmarket"):
                raise unsupported(path, "MatrixMarket")
            if "\0" in line:
                raise UnicodeError
            lines.append(line)
            filled += bool(line.strip("\n\t;,| ")) and not re.match(COMMENT, line)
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


def _find_separator(rows_by: dict[str, dict[int, list[str]]]) -> str:
    for mark, rows in rows_by.items():
        # Marks further along the row, as in `1 2 0,5`, then belong to other columns.
        if rows and all(map(_starts_with_numbers, rows.values())):
            return mark
    best = max("\t;,|", key=lambda mark: _agreement(rows_by[mark]))
    only_ids = any([cell.lower() for cell in row] == ["id"] for row in rows_by[best].values())
    spaced = _agreement(rows_by[best]) < 0.5 < _agreement(rows_by[" "])
    padded = all(sum(map(bool, row)) == 1 for row in rows_by[" "].values())
    return " " if spaced and not (only_ids or padded) else best


def _check_separator(path: Path, rows: list[list[str]], separator: str) -> None:
    """With no header to confirm it, the separator must leave believable ids."""
    if separator == " " and any("" in row[:2] for row in rows):
        raise UserError(
            f"{path} is aligned with spaces. Put one space, comma or tab between its columns."
        )
    if separator != "\t" and all(re.search(r"[,;|]| \{", row[0]) for row in rows):
        raise UserError(
            f"{path}: cannot tell what separates the columns of {separator.join(rows[0])!r:.80}. "
            "Save it as CSV, with a header that names the columns src and dst."
        )


def _check_spaces_before_quotes(path: Path, lines: list[str], separator: str) -> None:
    """In `"a", "b"` the second pair of quotes would become part of the value."""
    plain = csv.reader(lines, delimiter=separator)
    lenient = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row, meant in zip(plain, lenient, strict=False):
        if [*map(str.strip, row)] != [*map(str.strip, meant)]:
            raise UserError(
                f"{path}, line {plain.line_num}: there is a space before an opening quote. "
                f"Remove the spaces after each {separator!r}."
            )


def _starts_with_numbers(row: list[str]) -> bool:
    return len(row) > 1 and all(map(_NUMBER.fullmatch, row[:2]))


def _is_lone_text(row: list[str]) -> bool:
    return not any(row[1:]) and not _NUMBER.fullmatch(row[0])


def _names_keys(row: list[str], kind: Kind) -> bool:
    return _KEY_NAMES[kind] <= {cell.lower().lstrip("#") for cell in row}


def _skip_titles(path: Path, rows: list[list[str]]) -> None:
    for title in (list(filter(None, row)) for row in rows):
        if len(title) > 1 and all(map(_NUMBER.fullmatch, title)):
            raise UserError(f"{path} has the data {title} above its header. Put the header first.")
        progress.say(f"{path}: skipped the title {' '.join(title)!r}")


def _guess_header(path: Path, rows: list[list[str]], width: int, kind: Kind) -> int | None:
    """Which row is a header of other names than the expected ones; None if there is none."""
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
