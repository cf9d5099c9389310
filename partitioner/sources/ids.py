"""Checks the user's ids and finds their positions."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.sources.numbers import quick_cast
from distgnn.partitioner.sources.tables import TEXT, Cells
from distgnn.partitioner.sources.text_numbers import TextNumbers
from distgnn.store.format import MAX_NODES

DENSE_SLOTS = 8
"""Integer ids get a direct table if it needs at most this many slots a node."""


def check_count(nodes: int, path: Path, item: str = "node") -> None:
    if nodes > MAX_NODES:
        raise UserError(f"{path} has more than {MAX_NODES:,} nodes, the limit. Give a subgraph.")
    if nodes < 1:
        raise UserError(f"{path} describes no {item}s. Check the export.")


def keys_of(cells: Cells) -> pa.Array:
    """Checked ids, as integers or as text."""
    values, blank = cells.values, "is not an id. Fill the cell or remove the row."
    if values.null_count:
        cells.refuse(values.is_null(), blank)
    if pa.types.is_integer(values.type):
        return values
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy()
        exact = np.abs(numbers) < 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        problem = "is not a whole number that a float holds exactly. Save ids as integers or text."
        cells.refuse(~exact | (numbers != np.floor(numbers)), problem)
        return pa.array(numbers.astype(np.int64))
    if pa.types.is_decimal(values.type):
        with suppress(pa.ArrowInvalid):
            return values.cast(pa.int64())
    try:
        text = values.cast(TEXT)
    except pa.ArrowException:
        raise cells.error(0, "is not an id. Save ids as integers or text.") from None
    cells.refuse(pc.equal(text, ""), blank)
    return text


def as_keys(ids: pa.Array, path: Path) -> pa.Array:
    """`keys_of`, for ids that are held whole."""
    return keys_of(Cells(ids, path, "id", 0))


def integers(values: pa.Array, decimals: bool = True) -> pa.Array | None:
    """`values` as integers, if all are written as such: `7`, with `decimals` `7.0`, never `007`."""
    if pa.types.is_integer(values.type):
        return values
    for kind in (pa.int64(), pa.uint64()):
        if (numbers := quick_cast(values, kind)) is not None:
            return numbers if numbers.cast(values.type).equals(values) else None
    if decimals and pc.all(pc.match_substring_regex(values[:64], r"^-?\d+(\.0+)?$")).as_py():
        return integers(_without_zeros(values), decimals=False)
    return None


def _without_zeros(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")


def report_text_ids(ids: pa.Array, path: Path) -> None:
    """Say what is surprising about the distinct text ids of a CSV file."""
    odd = ids.filter(pc.invert(pc.match_substring_regex(ids, r"^(0|-?[1-9]\d*)$")))
    if 0 < len(odd) < len(ids):
        progress.say(
            f"{path}: ids are read as text, because {len(odd):,} of {len(ids):,} "
            f"are not plain integers, such as {odd[0].as_py()!r:.80}"
        )
    counts = pc.utf8_lower(pc.utf8_normalize(ids, "NFKD")).value_counts()
    if len(counts) < len(ids):
        example = counts.field("values")[int(np.argmax(counts.field("counts")))].as_py()
        progress.say(
            f"{path}: ids that differ only in letter case or Unicode form, such as those for "
            f"{example!r:.80}, are separate nodes"
        )


def joined(pieces: Sequence[pa.Array]) -> pa.ChunkedArray:
    """Pieces of a column in one type: their own if they agree, else int64, else text."""
    kinds = {piece.type for piece in pieces}
    if len(kinds) == 1:
        return pa.chunked_array(pieces)
    if all(map(pa.types.is_integer, kinds)):
        with suppress(pa.ArrowInvalid):
            return pa.chunked_array([piece.cast(pa.int64()) for piece in pieces])
    return pa.chunked_array([piece.cast(TEXT) for piece in pieces])


class Index:
    """Finds nodes' positions. Whole numbers match whether they are integers, decimals or text.

    Attributes:
        path: the file that lists the nodes.
        item: what messages call them, if they are graphs.
        group: how many ids `find` should be given at once. Arrow hashes scattered integers
            anew for each call, which is a small share of a call several times their number.
    """

    def __init__(self, keys: pa.Array, path: Path, item: str = "node") -> None:
        numbers = integers(keys)
        self.path, self.item = path, item
        self.keys = keys if numbers is None else numbers
        self.table: NDArray[np.int32] | None = None
        self.group = 4 * len(keys)
        if numbers is None:
            self._texts, self.group = TextNumbers(), 0
            given = self._texts.number(keys, add=True)
            # Numbers are positions, unless a node is listed twice.
            self._firsts = None
            if self._texts.count < len(keys):
                self._firsts = np.append(np.unique(given, return_index=True)[1], -1)
        else:
            values = numbers.to_numpy()
            self.low, self.high = int(values.min()), int(values.max())
            if self.high < 2**63 and self.high - self.low < DENSE_SLOTS * len(keys):
                self.table = np.full(self.high - self.low + 1, -1, np.int32)
                self.table[values.astype(np.int64) - self.low] = np.arange(len(keys))
                self.group = 0

    def find(self, pieces: Sequence[pa.Array]) -> NDArray[np.int32]:
        """The positions of the ids in `pieces`, which come from `keys_of`; -1 for unknown ones."""
        if not pa.types.is_integer(self.keys.type):
            found = np.concatenate([self._texts.number(piece, add=False) for piece in pieces])
            return found if self._firsts is None else self._firsts[found].astype(np.int32)
        pieces = [piece if (whole := integers(piece)) is None else whole for piece in pieces]
        if self.table is not None and all(piece.type != TEXT for piece in pieces):
            arrays = [piece.to_numpy() for piece in pieces]
            if all(self.low <= int(a.min()) and int(a.max()) <= self.high for a in arrays):
                slots = (np.subtract(a, self.low, dtype=np.int64) for a in arrays)
                return np.concatenate([self.table.take(slot) for slot in slots])
        keys, *rest = joined([self.keys, *pieces]).chunks
        wanted = pa.chunked_array(rest, keys.type)
        if keys.type == TEXT:
            wanted = _without_zeros(wanted)
        return pc.index_in(wanted, keys).fill_null(-1).to_numpy()

    def require(self, ids: pa.Array, path: Path, column: str = "id") -> NDArray[np.int32]:
        """The positions of `ids`, which come from `path`. An unknown one is an error."""
        unknown = Unknown(self)
        found = unknown.find([Cells(ids, path, column, 0)])
        unknown.check()
        return found


class Unknown:
    """Counts the ids that are not nodes, and keeps the first as an example."""

    def __init__(self, index: Index) -> None:
        self.index, self.count, self.example = index, 0, ""

    def find(self, columns: Sequence[Cells]) -> NDArray[np.int32]:
        """`Index.find` for the cells of `columns`, end to end."""
        found = self.index.find([keys_of(cells) for cells in columns])
        if found.min() < 0:
            self.count += int((found < 0).sum())
            row = int(found.argmin())
            for cells in columns:
                if not self.example and 0 <= row < len(cells.values):
                    problem = f"is not a {self.index.item} of {self.index.path}"
                    self.example = str(cells.error(row, problem))
                row -= len(cells.values)
        return found

    def check(self) -> None:
        if self.count:
            raise UserError(
                f"{self.example} (unknown ids in all: {self.count:,}). "
                f"Add the missing {self.index.item}s, or remove the rows that name them."
            )
