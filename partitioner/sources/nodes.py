"""Reads a node table: ids, labels, split and the choice of features."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.options import NodeColumns
from distgnn.partitioner.sources.features import choose_features
from distgnn.partitioner.sources.ids import (
    Index,
    check_count,
    integers,
    joined,
    keys_of,
    report_text_ids,
)
from distgnn.partitioner.sources.labels import read_labels
from distgnn.partitioner.sources.numbers import MISSING, matches
from distgnn.partitioner.sources.source import Features
from distgnn.partitioner.sources.tables import TEXT, Cells, Table
from distgnn.store.format import SPLITS

_SPLIT_CODES = {name: code for code, name in enumerate(SPLITS)}
_SPLIT_CODES |= dict.fromkeys(("val", "validation"), _SPLIT_CODES["valid"])


@dataclass(frozen=True)
class Nodes:
    ids: pa.Array
    index: Index
    labels: pa.Array | None
    split: NDArray[np.int8] | None
    features: Features


def read_nodes(table: Table, columns: NodeColumns) -> Nodes:
    label, features = columns.label, columns.features
    if table.rows is not None:
        check_count(table.rows, table.path)
    id_column = table.require("id", "A node table needs a header that names its id column `id`.")
    chosen = label is not None
    label = table.find("label") if label is None else table.require(label, "Correct --label.")
    split_column = table.find("split")
    roles = [name for name in (id_column, label, split_column) if name]
    if len(set(roles)) < len(roles):
        raise UserError(f"{table.path}: {label!r} cannot be the label too. Correct --label.")

    cells: dict[str, list[Cells]] = {name: [] for name in roles}
    count = 0
    for batch in table.scan(roles):
        count += len(batch[0].values)
        check_count(count, table.path)
        for piece in batch:
            cells[piece.column].append(piece)
    check_count(count, table.path)

    ids, index = _read_ids(cells[id_column], table)
    if label and not chosen and pa.types.is_nested(table.types[label]):
        progress.say(f"Labels: none, as {label!r} holds lists and only single classes are read")
        label = None
    labels = read_labels(cells[label], bool(table.separator)) if label else None
    split = _read_split(cells[split_column]) if split_column else None
    return Nodes(ids, index, labels, split, choose_features(table, features, roles, count))


def _read_ids(pieces: list[Cells], table: Table) -> tuple[pa.Array, Index]:
    keys = joined([keys_of(piece) for piece in pieces]).combine_chunks()
    index = Index(keys, table.path)
    repeated = np.flatnonzero(index.find([index.keys]) != np.arange(len(keys)))
    if len(repeated):
        raise UserError(
            f"{table.path} lists the node {keys[repeated[0]].as_py()!r:.80} more than once "
            f"(repeated rows in all: {len(repeated):,}). Keep one row, and one split, a node."
        )
    if table.separator:
        if index.keys.type == TEXT:
            is_total = matches(keys[-1:], "(grand )?totals?:?|sum").any()
            if is_total and len(keys) > 1 and integers(keys[:-1]) is not None:
                raise UserError(f"{table.path} ends in the row {keys[-1].as_py()!r}. Remove it.")
            report_text_ids(keys, table.path)
        return index.keys, index
    if {piece.values.type for piece in pieces} == {keys.type}:
        return keys, index  # Spares a second copy of long text.
    return joined([piece.values for piece in pieces]).combine_chunks(), index


def _read_split(pieces: list[Cells]) -> NDArray[np.int8] | None:
    problem = "is not a split. Write train, valid or test, or leave the cell blank."
    found = []
    for cells in pieces:
        values = cells.values
        if values.type != TEXT:
            cells.refuse(pc.invert(pc.is_null(values, nan_is_null=True)), problem)
            values = pa.nulls(len(values), TEXT)
        coded = values.fill_null("").dictionary_encode()
        names, rows = pc.utf8_lower(pc.utf8_trim_whitespace(coded.dictionary)), coded.indices
        codes = np.array([_SPLIT_CODES.get(name, -1) for name in names.to_pylist()], np.int8)
        cells.refuse(((codes < 0) & ~matches(names, MISSING)).take(rows), problem)
        found.append(codes.take(rows))
    split = np.concatenate(found)
    return split if split.max() >= 0 else None
