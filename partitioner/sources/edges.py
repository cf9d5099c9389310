"""Streams an edge table into two arrays of positions."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.sources import tables
from distgnn.partitioner.sources.ids import (
    TEXT,
    Index,
    Unknown,
    check_count,
    integers,
    joined,
    keys_of,
)
from distgnn.partitioner.sources.tables import Cells, Table

Positions = NDArray[np.int32]


def read_edges(table: Table, index: Index) -> tuple[Positions, Positions]:
    """The ends of each edge, among known nodes."""
    unknown = Unknown(index)
    ends = _collect(table, _end_columns(table), unknown.find, lambda: index.group)
    unknown.check()
    return ends


def read_edges_alone(table: Table) -> tuple[pa.Array, Positions, Positions]:
    """The distinct ids of the edges, sorted, and the ends of each edge among them."""
    seen: list[pa.Array] = []

    def number(columns: list[Cells]) -> Positions:
        # The ids seen so far go first, and so keep their numbers.
        codes = joined([*seen, *map(keys_of, columns)]).dictionary_encode().chunks
        new = codes[len(seen) :]
        seen[:] = [codes[-1].dictionary]
        check_count(len(seen[0]), table.path)
        return np.concatenate([chunk.indices.to_numpy() for chunk in new])

    columns = _end_columns(table)
    src, dst = _collect(table, columns, number, lambda: 4 * sum(map(len, seen)))
    check_count(len(src) and len(seen[0]), table.path)
    keys = seen[0]
    if table.separator or not all(table.types[name] in (pa.string(), TEXT) for name in columns):
        keys = _typed(keys, table)
    ids = keys.unique().sort()
    positions = pc.index_in(keys, ids).to_numpy()
    for ends in (src, dst):
        for start in range(0, len(ends), tables.BATCH_ROWS):
            piece = ends[start : start + tables.BATCH_ROWS]
            piece[:] = positions.take(piece)
    return ids, src, dst


def _typed(keys: pa.Array, table: Table) -> pa.Array:
    if (numbers := integers(keys)) is not None:
        return numbers
    # With no node table to check against, a total or a typing error would pass as a node.
    odd = keys.filter(pc.invert(pc.match_substring_regex(keys, r"^(0|-?[1-9]\d*)$")))
    if 0 < len(odd) <= len(keys) / 2:
        progress.say(
            f"{table.path}: ids are read as text, because {len(odd):,} of {len(keys):,} "
            f"are not plain integers, such as {odd[0].as_py()!r:.80}"
        )
    return keys


def _end_columns(table: Table) -> list[str]:
    pairs = (("src", "dst"), ("source", "target"), ("from", "to"))
    named = ([found for name in pair if (found := table.find(name))] for pair in pairs)
    columns = next((pair for pair in named if len(pair) == 2), table.named[:2])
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
    src, dst = np.empty(table.rows or 0, np.int32), np.empty(table.rows or 0, np.int32)
    start = 0
    for batches in _grouped(table.scan(columns), group):
        found = find([batch[end] for end in (0, 1) for batch in batches]).reshape(2, -1)
        stop = start + found.shape[1]
        for ends, piece in zip((src, dst), found, strict=True):
            if stop > len(ends):
                # Growing in place spares a second copy of the edges.
                ends.resize(stop + stop // 16, refcheck=False)
            ends[start:stop] = piece
        start = stop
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
