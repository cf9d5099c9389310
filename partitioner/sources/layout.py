"""Finds the separator and the header of a CSV file from its first lines."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.sources.lines import opened

Kind = Literal["edges", "nodes", "bare", "placed"]
"""An edge or node table may have a header, and a bare table has none. Neither has a placed one,
whose rows are known by their place, so that a row of blanks counts."""

SAMPLE_LINES = 200
PLAIN_COLUMNS = 8
"""With no header, an edge table wider than this must be longer than it is wide."""

COMMENT = r"^[#%]+( +|$)"
"""Ids such as `#python` are not comments, so the mark needs a space after it."""

BANNER = r"(?i)\s*%+\s*matrixmarket"
"""How a MatrixMarket file begins."""

_RUNS = ""
"""Stands for a separator that is any run of spaces and tabs."""

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_KEY_NAMES = {"edges": {"src", "dst"}, "nodes": {"id"}}
_SNAP_NAMES = {"fromnodeid", "tonodeid"}
_HEADER_WORDS = re.compile(
    r"(src|dst|dest|destination|source|target|from|to|start|end|head|tail|parent|child"
    r"|node|vertex|user|item|id|name|[12_ :#.-])+",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Layout:
    """
    Attributes:
        header: empty if there is none.
        skip: the count of lines above the first data row.
        aligned: whether any run of spaces and tabs is one separator.
    """

    separator: str
    width: int
    header: list[str]
    skip: int
    has_rows: bool
    aligned: bool = False


def find_layout(path: Path, kind: Kind, expected: Sequence[str | None] = ()) -> Layout:
    """Look at the top of a file. A file with nothing in it has width 0.

    Args:
        expected: the user's names for the key columns. A row that holds them is the header.
    """
    lines = _first_lines(path)
    # A quoted vector can be longer than the csv module's default limit.
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 30))
    # Comments are blanked, not removed, so that line numbers hold.
    data = ["\n" if re.match(COMMENT, line) else line for line in lines]
    rows_by = {mark: _rows(data, mark) for mark in (*"\t;,| ", _RUNS)}
    mark = _find_separator(rows_by, quoted=any('"' in line for line in data))
    rows, separator, aligned = rows_by[mark], mark or " ", mark == _RUNS
    if not rows:
        return Layout(separator, 0, [], 0, False)
    if separator != " ":
        _check_spaces_before_quotes(path, data, separator)
    numbers, cells = list(rows), list(rows.values())
    width = _usual_width(cells)
    if kind in ("bare", "placed"):
        return Layout(separator, width, [], 0, True, aligned)

    named = {name.strip().lower() for name in expected if name and not name.strip().isdecimal()}
    keys = named or _KEY_NAMES[kind]
    at = next((at for at, row in enumerate(cells) if _names_keys(row, keys)), None)
    if at is None:
        # SNAP and NumPy's savetxt write the header as a comment.
        above = [re.sub(COMMENT, "", line) for line in lines[: numbers[0] - 1]][-1:]
        for row in _rows(above, mark).values():
            if len(row) == width and (_names_keys(row, keys) or _names_keys(row, _SNAP_NAMES)):
                return Layout(separator, width, row, numbers[0] - 1, True, aligned)
        at = _guess_header(path, cells, width, kind)
    if at is not None:
        _skip_titles(path, cells[:at])
        header = [cells[at][0].lstrip("#"), *cells[at][1:]]
        return Layout(separator, len(header), header, numbers[at], at + 1 < len(cells), aligned)

    titles = list(itertools.takewhile(_is_lone_text, cells))
    below = cells[len(titles) :][:1]
    if not any(_starts_with_numbers(row) or (kind == "nodes" and width > 1) for row in below):
        titles = []
    _check_separator(path, cells[len(titles) :], separator)
    if kind == "edges" and width > PLAIN_COLUMNS and width >= len(cells):
        raise UserError(
            f"{path} has {width:,} columns and no header, like a matrix or a transposed edge "
            "list. Write one edge a row, under a header that names the columns src and dst."
        )
    _skip_titles(path, titles)
    return Layout(separator, width, [], numbers[len(titles) - 1] if titles else 0, True, aligned)


def _first_lines(path: Path) -> list[str]:
    lines: list[str] = []
    filled = 0
    with opened(path) as file:
        while filled < SAMPLE_LINES and (line := file.readline()):
            if re.match(BANNER, line):
                raise not_a_table(path, "MatrixMarket")
            if "\0" in line:
                raise UnicodeError
            lines.append(line)
            filled += bool(line.strip("\n\t;,| ")) and not re.match(COMMENT, line)
    return lines


def not_a_table(path: Path, form: str) -> UserError:
    return UserError(
        f"{path} is a {form} file, which is read only as the whole source of `partition`. "
        "Here, give a CSV or Parquet table."
    )


def _rows(lines: list[str], separator: str) -> dict[int, list[str]]:
    """The rows that hold something, by the number of their last line."""
    if separator == _RUNS:
        rows = [
            (number, re.findall(r"\S+", line, re.ASCII)) for number, line in enumerate(lines, 1)
        ]
    else:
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


def _find_separator(rows_by: dict[str, dict[int, list[str]]], quoted: bool) -> str:
    # Two spaces may also enclose a blank cell, and then single ones give the more even rows.
    is_aligned = not quoted and _agreement(rows_by[_RUNS]) >= _agreement(rows_by[" "])
    space = _RUNS if is_aligned else " "
    for mark in (*"\t;,|", space):
        rows = rows_by[mark]
        even = mark != _RUNS or _agreement(rows) == 1
        # Marks further along the row, as in `1 2 0,5`, then belong to other columns.
        if rows and even and all(map(_starts_with_numbers, rows.values())):
            return mark
    best = max("\t;,|", key=lambda mark: _agreement(rows_by[mark]))
    only_ids = any([cell.lower() for cell in row] == ["id"] for row in rows_by[best].values())
    spaced = _agreement(rows_by[best]) < 0.5 < _agreement(rows_by[space])
    padded = all(sum(map(bool, row)) == 1 for row in rows_by[" "].values())
    return space if spaced and not (only_ids or padded) else best


def _check_separator(path: Path, rows: list[list[str]], separator: str) -> None:
    """With no header to confirm it, the separator must leave believable ids."""
    if separator == " " and any("" in row[:2] for row in rows):
        raise UserError(
            f"{path} has both runs of spaces and quotes or blank cells. "
            "Put one space, comma or tab between its columns."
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


def _names_keys(row: list[str], keys: set[str]) -> bool:
    return keys <= {cell.lower().lstrip("#") for cell in row}


def _skip_titles(path: Path, rows: list[list[str]]) -> None:
    for title in (list(filter(None, row)) for row in rows):
        if len(title) > 1 and all(map(_NUMBER.fullmatch, title)):
            raise UserError(f"{path} has the data {title} above its header. Put the header first.")
        progress.say(f"{path}: skipped the title {' '.join(title)!r}")


def _guess_header(path: Path, rows: list[list[str]], width: int, kind: Kind) -> int | None:
    """Which row is a header of other names than the expected ones; None if there is none."""
    full = (at for at, row in enumerate(rows) if len(row) == width and sum(map(bool, row)) > 1)
    at = next(full, 0)
    others = [row for row in rows[at + 1 :] if len(row) == len(rows[at]) and row != rows[at]]
    if kind == "nodes":
        return None if _is_a_node(rows[at], others) else at
    if width < 2:
        return at
    # The unnamed column that pandas writes first is no end of an edge.
    ends = [column for column, cell in enumerate(rows[at]) if cell][:2]
    first = [rows[at][column] for column in ends]
    below = [[row[column] for row in others if row[column]] for column in ends]
    seen = {cell for column in below for cell in column}
    if any(_NUMBER.fullmatch(cell) or cell in seen for cell in first):
        return None
    if _heads_numbers(rows[at], others):
        return at
    like_ids = not {*map(_shape, first)}.isdisjoint(map(_shape, seen))
    like_names = all(map(_HEADER_WORDS.fullmatch, first))
    if not like_names and any(map(_is_amount, rows[at])):
        return None
    if like_ids == like_names:
        raise UserError(
            f"{path}: cannot tell whether its first row, {first}, is a header or an edge. "
            "Name its columns with --src and --dst, or give it the header src,dst."
        )
    return at if like_names else None


def _is_amount(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.replace(",", ".")))


def _heads_numbers(row: list[str], below: list[list[str]]) -> bool:
    """Whether a word, other than a mark for a missing value, stands above a column of numbers."""
    for cell, *column in zip(row, *below, strict=True):
        filled = [*filter(None, column)]
        is_word = re.search(r"[^\W\d]", cell) and not re.fullmatch(r"(?i)nan?|n/a|null|none", cell)
        if is_word and not _is_amount(cell) and filled and all(map(_is_amount, filled)):
            return True
    return False


def _is_a_node(row: list[str], below: list[list[str]]) -> bool:
    """Whether the first row of a node table is data. If in doubt it is a header, which then
    fails for want of an id column, where a header taken for a node would pass unseen."""
    first = row[0]
    if not first or _heads_numbers(row, below):
        return False
    # Years and the numbers of a vector's entries are names too.
    steps = [int(cell) for cell in row[1:] if re.fullmatch(r"\d{1,9}", cell)]
    counts_up = len(steps) > 1 and all(b == a + 1 for a, b in itertools.pairwise(steps))
    if _NUMBER.fullmatch(first):
        return not (len(row) > 3 and row == [*map(str, range(len(row)))])
    if re.search(r"\d", first) and _shape(first) in {_shape(other[0]) for other in below}:
        return True
    if counts_up or _HEADER_WORDS.fullmatch(first) or first.lower().endswith("_id"):
        return False
    recurs = any(cell and cell in column for cell, *column in zip(row, *below, strict=True))
    return recurs or any(map(_is_amount, row))


def _shape(cell: str) -> str:
    """What serial numbers, hashes and UUIDs of one kind have in common."""
    return re.sub(r"[0-9a-fA-F]{4,}|\d+", "0", cell) if re.search(r"\d", cell) else cell
