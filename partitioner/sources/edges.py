"""Streams an edge table into two arrays of positions."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner import memory
from distgnn.partitioner.sources import tables
from distgnn.partitioner.sources.ids import (
    Index,
    Unknown,
    check_count,
    integers,
    joined,
    keys_of,
    report_text_ids,
)
from distgnn.partitioner.sources.numbers import MISSING, matches
from distgnn.partitioner.sources.tables import TEXT, Cells, Table

SMALL_IDS = 1 << 25
"""With no node table, ids from 0 up to this are numbered through a table instead of a hash."""

STRAY_IDS = 10
"""Up to this many words among integer ids are taken for mistakes, such as a row of totals."""

Positions = NDArray[np.int32]


def read_edges(table: Table, index: Index) -> tuple[Positions, Positions]:
    """The ends of each edge, among known nodes."""
    unknown = Unknown(index)
    ends = _collect(table, _end_columns(table), unknown.find, lambda: index.group)
    unknown.check()
    return ends


def read_edges_alone(table: Table) -> tuple[pa.Array, Positions, Positions]:
    """The distinct ids of the edges, sorted, and the ends of each edge among them."""
    columns = _end_columns(table)
    kinds = {table.types[name] for name in columns}
    keep_text = not table.separator and kinds <= {pa.string(), TEXT}
    try:
        ids, positions, ends = _number_small_ids(table, columns)
    except _NotSmall:
        keys, ends = _number_any_ids(table, columns)
        keys = keys if keep_text else _typed(keys, ends, table)
        ids = keys.unique().sort()
        positions = pc.index_in(keys, ids).to_numpy()
    check_count(len(ids), table.path)
    for start in range(0, len(ends[0]), tables.BATCH_ROWS):
        for piece in (end[start : start + tables.BATCH_ROWS] for end in ends):
            piece[:] = positions.take(piece)
    if len(kinds) == 1 and pa.types.is_integer(kind := kinds.pop()):
        ids = ids.cast(kind)
    return ids, *ends


class _NotSmall(Exception):
    """An id is not an integer below `SMALL_IDS`."""


def _number_small_ids(
    table: Table, columns: list[str]
) -> tuple[pa.Array, Positions, tuple[Positions, Positions]]:
    """The distinct ids, a table from id to position, and the edges as ids."""
    present = np.zeros(SMALL_IDS, bool)

    def mark(batch: list[Cells]) -> Positions:
        pieces = [keys_of(cells) for cells in batch]
        if table.separator:
            pieces = [integers(piece) for piece in pieces]
        if any(piece is None or piece.type == TEXT for piece in pieces):
            raise _NotSmall
        found = np.concatenate(pieces)
        if found.min() < 0 or found.max() >= SMALL_IDS:
            raise _NotSmall
        present[found.astype(np.intp, copy=False)] = True
        return found.astype(np.int32)

    ends = _collect(table, columns, mark, lambda: 0)
    ids = np.flatnonzero(present)
    positions = np.zeros(ids.max(initial=0) + 1, np.int32)
    positions[ids] = np.arange(len(ids))
    return pa.array(ids), positions, ends


def _number_any_ids(
    table: Table, columns: list[str]
) -> tuple[pa.Array, tuple[Positions, Positions]]:
    """The distinct ids in the order met, and the edges as positions among them."""
    seen: list[pa.Array] = []

    def number(batch: list[Cells]) -> Positions:
        # The ids seen so far go first, and so keep their numbers.
        codes = joined([*seen, *map(keys_of, batch)]).dictionary_encode().chunks
        new = codes[len(seen) :]
        seen[:] = [codes[-1].dictionary]
        check_count(len(seen[0]), table.path)
        return np.concatenate([chunk.indices.to_numpy() for chunk in new])

    ends = _collect(table, columns, number, lambda: 4 * sum(map(len, seen)))
    return seen[0], ends


def _typed(keys: pa.Array, ends: tuple[Positions, Positions], table: Table) -> pa.Array:
    """Integers if all ids are. With no node table to check against, dirt would pass as a node."""
    if (numbers := integers(keys)) is not None:
        return numbers
    if (rounded := pc.match_substring_regex(keys, r"^\d(\.\d+)?E\+\d+$")).true_count:
        raise UserError(
            f"{table.path} has the id {keys.filter(rounded)[0].as_py()!r}, a number as a "
            "spreadsheet rounds it. Export the ids in full, or list the nodes with --nodes."
        )
    is_word = ~matches(keys, r"-?\d+(\.0+)?")
    words = keys.filter(is_word)
    if 0 < len(words) <= STRAY_IDS and len(words) < len(keys):
        missing = matches(words, MISSING).all()
        # Edges from names to numbers have words at half of their ends.
        if missing or sum(is_word[end].sum() for end in ends) < len(ends[0]):
            what = "marks a missing value" if missing else "looks like a title, total or mistake"
            raise UserError(
                f"{table.path} has {words[0].as_py()!r:.80} among integer ids, which {what}. "
                "Remove those rows or, if it is a node, list the nodes with --nodes."
            )
    report_text_ids(keys, table.path)
    return keys


def _end_columns(table: Table) -> list[str]:
    pairs = (("src", "dst"), ("source", "target"), ("from", "to"))
    endings = ("", "_id", "id", " id", "_node", "_node_id", "nodeid")
    named = (
        [found for name in pair if (found := table.find(name + ending))]
        for ending in endings
        for pair in pairs
    )
    columns = next((pair for pair in named if len(pair) == 2), table.named[:2])
    if len(table.named) > 2 and columns[0].lower() in ("id", "edge_id"):
        raise UserError(
            f"{table.path}: cannot tell whether the column {columns[0]!r} numbers the edges or "
            "is one of their ends. Name the two ends src and dst."
        )
    if len(columns) < 2 or any(
        table.find(name) not in (None, column)
        for name, column in zip(pairs[0], columns, strict=True)
    ):
        raise UserError(
            f"{table.path} has the columns {tables.listing([*map(repr, table.types)])}, and an "
            "edge needs two ends. Name them src and dst; in CSV, put a comma or tab between them."
        )
    progress.say(f"Edges: from {columns[0]!r} to {columns[1]!r} of {table.path}")
    return columns


def _collect(
    table: Table,
    columns: list[str],
    find: Callable[[list[Cells]], Positions],
    group: Callable[[], int],
) -> tuple[Positions, Positions]:
    """Pass the ids to `find`, at least `group()` at a time, and gather what it returns."""
    memory.check(0, table.rows or 0)
    src, dst = np.empty(table.rows or 0, np.int32), np.empty(table.rows or 0, np.int32)
    start = 0
    for batches in _grouped(table.scan(columns), group):
        found = find([batch[end] for end in (0, 1) for batch in batches]).reshape(2, -1)
        stop = start + found.shape[1]
        for ends, piece in zip((src, dst), found, strict=True):
            if stop > len(ends):
                memory.check(0, stop)
                # Growing in place spares a second copy of the edges.
                ends.resize(stop + stop // 16, refcheck=False)
            ends[start:stop] = piece
        start = stop
    # Arrow's allocator would otherwise keep the batches' memory while the graph is partitioned.
    pa.default_memory_pool().release_unused()
    return src[:start], dst[:start]


def _grouped(
    batches: Iterator[list[Cells]], size: Callable[[], int]
) -> Iterator[list[list[Cells]]]:
    held, count = [], 0
    for batch in batches:
        held.append(batch)
        count += 2 * len(batch[0].values)
        if count >= size():
            yield held
            held, count = [], 0
    if held:
        yield held
