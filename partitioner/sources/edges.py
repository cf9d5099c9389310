"""Streams an edge table into arrays of positions and weights."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgnn.errors import UserError
from distgnn.partitioner import memory
from distgnn.partitioner.options import Columns
from distgnn.partitioner.sources import edge_columns, tables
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
from distgnn.partitioner.sources.source import Edges
from distgnn.partitioner.sources.tables import TEXT, Cells, Table
from distgnn.partitioner.sources.text_numbers import TextNumbers
from distgnn.partitioner.sources.weights import Weights

SMALL_IDS = 1 << 25
"""With no node table, ids from 0 up to this are numbered through a table instead of a hash."""

STRAY_IDS = 10
"""Up to this many words among integer ids are taken for mistakes, such as a row of totals."""

Positions = NDArray[np.int32]


def read_edges(table: Table, index: Index, columns: Columns) -> Edges:
    """The edges among known nodes."""
    chosen, unknown = edge_columns.report(table, columns), Unknown(index)
    edges = _collect(table, chosen, unknown.find, lambda: index.group)
    unknown.check()
    return edges


def read_edges_alone(table: Table, columns: Columns) -> tuple[pa.Array, Edges]:
    """The distinct ids of the edges, sorted, and the edges among them."""
    chosen = edge_columns.report(table, columns)
    kinds = {table.types[name] for name in chosen[:2]}
    keep_text = not table.separator and kinds <= {pa.string(), TEXT}
    try:
        ids, positions, edges = _number_small_ids(table, chosen)
    except _NotSmall:
        keys, edges = _number_any_ids(table, chosen)
        keys = keys if keep_text else _typed(keys, edges[:2], table)
        # `7` and `7.0` are two keys, and may have become one integer.
        positions = (pc.rank(keys, tiebreaker="dense").to_numpy() - 1).astype(np.int32)
        order = np.empty(positions.max(initial=-1) + 1, np.int32)
        order[positions] = np.arange(len(keys))
        ids = keys.take(order)
    check_count(len(ids), table.path)
    for start in range(0, len(edges.src), tables.BATCH_ROWS):
        for piece in (end[start : start + tables.BATCH_ROWS] for end in edges[:2]):
            piece[:] = positions.take(piece)
    if len(kinds) == 1 and pa.types.is_integer(kind := kinds.pop()):
        ids = ids.cast(kind)
    return ids, edges


def end_ids(table: Table, columns: Columns) -> pa.Array:
    """The distinct ids of the edges, sorted, for `Index.find`. None is taken for a mistake."""
    keys, _ = _number_any_ids(table, edge_columns.roles(table, columns).chosen[:2])
    numbers = integers(keys) if table.separator else None
    return (keys if numbers is None else numbers.unique()).sort()


class _NotSmall(Exception):
    """An id is not an integer below `SMALL_IDS`."""


def _number_small_ids(table: Table, columns: list[str]) -> tuple[pa.Array, Positions, Edges]:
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

    edges = _collect(table, columns, mark, lambda: 0)
    ids = np.flatnonzero(present)
    positions = np.zeros(ids.max(initial=0) + 1, np.int32)
    positions[ids] = np.arange(len(ids))
    return pa.array(ids), positions, edges


def _number_any_ids(table: Table, columns: list[str]) -> tuple[pa.Array, Edges]:
    """The distinct ids in the order met, and the edges as positions among them."""
    if any(table.types[name] in (pa.string(), TEXT) for name in columns[:2]):
        return _number_text_ids(table, columns)
    seen: list[pa.Array] = []

    def number(batch: list[Cells]) -> Positions:
        # The ids seen so far go first, and so keep their numbers.
        codes = joined([*seen, *map(keys_of, batch)]).dictionary_encode().chunks
        new = codes[len(seen) :]
        seen[:] = [codes[-1].dictionary]
        check_count(len(seen[0]), table.path)
        return np.concatenate([chunk.indices.to_numpy() for chunk in new])

    edges = _collect(table, columns, number, lambda: 4 * sum(map(len, seen)))
    return seen[0] if seen else pa.array([], pa.int64()), edges


def _number_text_ids(table: Table, columns: list[str]) -> tuple[pa.Array, Edges]:
    seen = TextNumbers()

    def number(batch: list[Cells]) -> Positions:
        found = np.concatenate([seen.number(keys_of(cells), add=True) for cells in batch])
        check_count(seen.count, table.path)
        return found

    edges = _collect(table, columns, number, lambda: 0)
    return seen.texts(), edges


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


def _collect(
    table: Table,
    columns: list[str],
    find: Callable[[list[Cells]], Positions],
    group: Callable[[], int],
) -> Edges:
    """Pass the ids to `find`, at least `group()` at a time, and gather what it returns."""
    weighted = len(columns) > 2
    memory.check(0, table.rows or 0, weighted=weighted)
    kinds = (np.int32, np.int32, np.float32)[: len(columns)]
    gathered: list[NDArray] = [np.empty(table.rows or 0, kind) for kind in kinds]
    start, weights = 0, Weights()
    for batches in _grouped(table.scan(columns), group):
        found = [*find([batch[end] for end in (0, 1) for batch in batches]).reshape(2, -1)]
        if weighted:
            found.append(np.concatenate([weights.read(batch[2]) for batch in batches]))
        stop = start + len(found[0])
        for column, piece in zip(gathered, found, strict=True):
            if stop > len(column):
                memory.check(0, stop, weighted=weighted)
                # Growing in place spares a second copy of the edges.
                column.resize(stop + stop // 16, refcheck=False)
            column[start:stop] = piece
        start = stop
    # Arrow's allocator would otherwise keep the batches' memory while the graph is partitioned.
    pa.default_memory_pool().release_unused()
    return Edges(*(column[:start] for column in gathered))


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
