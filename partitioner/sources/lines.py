"""Streams a text file as lines, and cuts them into words, many lines at a time."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgnn.errors import UserError

BLOCK_CHARACTERS = 2 << 20


class Lines(NamedTuple):
    """Lines with no spaces at their ends, and their numbers in the file, from 1."""

    path: Path
    text: pa.Array
    numbers: NDArray[np.int64]

    def filter(self, keep: NDArray[np.bool_]) -> "Lines":
        return self if keep.all() else Lines(self.path, self.text.filter(keep), self.numbers[keep])

    def without(self, pattern: str) -> "Lines":
        """Drop the lines that match `pattern`, which must begin with `#` or `%` or be empty."""
        # Those sort before "&": one cheap test clears most blocks.
        if not pc.any(pc.less(self.text, "&")).as_py():
            return self
        return self.filter(~np.asarray(pc.match_substring_regex(self.text, pattern)))

    def words(self) -> "Words":
        filled = np.asarray(pc.not_equal(self.text, ""))
        lists = pc.ascii_split_whitespace(self.filter(filled).text)
        counts = np.zeros(len(filled), np.int64)
        counts[filled] = pc.list_value_length(lists)
        return Words(self, lists.flatten(), counts)

    def error(self, row: int, problem: str) -> UserError:
        shown = f"{self.text[row].as_py()!r:.60}"
        return UserError(f"{self.path}, line {self.numbers[row]}: {shown} {problem}")

    def refuse(self, bad: NDArray[np.bool_], problem: str) -> None:
        """Raise for the first line that is `bad`, if any."""
        if bad.any():
            raise self.error(int(bad.argmax()), problem)


class Words(NamedTuple):
    """The words of `lines` end to end, and how many each line has."""

    lines: Lines
    flat: pa.Array
    counts: NDArray[np.int64]

    def nodes(self, places: NDArray[np.int64], count: int) -> NDArray[np.int32]:
        """The words at `places`, which must be node numbers from 1 to `count`."""
        text = self.flat.take(places)
        try:
            numbers = text.cast(pa.int64()).to_numpy()
        except pa.ArrowInvalid:
            numbers = pc.if_else(pc.match_substring_regex(text, r"^\d{1,18}$"), text, "0")
            numbers = numbers.cast(pa.int64()).to_numpy()
        if (bad := (numbers < 1) | (numbers > count)).any():
            row = np.searchsorted(self.counts.cumsum(), places[bad.argmax()], side="right")
            raise self.lines.error(
                int(row),
                f"has {text[bad.argmax()].as_py()!r:.30} for a node, and this format numbers "
                f"them from 1 to the count in the header, {count:,}. Mend the line or the header.",
            )
        return numbers.astype(np.int32)


def opened(path: Path) -> io.TextIOWrapper:
    return io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig")


def blocks(path: Path, skip: int = 0) -> Iterator[Lines]:
    """The lines after the first `skip`, empty ones too."""
    with opened(path) as file:
        for _ in range(skip):
            file.readline()
        while block := file.read(BLOCK_CHARACTERS) + file.readline():
            if "\0" in block:
                raise UnicodeError
            text = pc.split_pattern(pa.array([block.removesuffix("\n")]), "\n").flatten()
            numbers = np.arange(skip + 1, skip + 1 + len(text))
            yield Lines(path, pc.ascii_trim_whitespace(text), numbers)
            skip += len(text)


def header(path: Path) -> tuple[int, str]:
    """The number and text of the first line that is neither empty nor a comment."""
    with opened(path) as file:
        for number, line in enumerate(map(str.strip, file), 1):
            if line and line[0] not in "%#":
                return number, line
    return 0, ""
