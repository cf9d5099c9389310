"""Reads a node table: ids, labels, split and the choice of features."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.options import NodeColumns
from distgnn.partitioner.sources.features import choose_features, reuse_features
from distgnn.partitioner.sources.ids import (
    Index,
    check_count,
    integers,
    joined,
    keys_of,
    report_text_ids,
)
from distgnn.partitioner.sources.labels import read_labels
from distgnn.partitioner.sources.numbers import MISSING, floats, matches
from distgnn.partitioner.sources.source import Features
from distgnn.partitioner.sources.splits import split_codes
from distgnn.partitioner.sources.tables import TEXT, Cells, Table
from distgnn.store.encoding import Encoding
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
    id_column, label, split_column = _roles(table, columns)
    masks = {
        n: code for n, code in _masks(table).items() if n not in (id_column, label, split_column)
    }
    taken = [name for name in (id_column, label, split_column, *masks) if name]
    if label and columns.label is None and pa.types.is_nested(table.types[label]):
        progress.say(f"Labels: none, as {label!r} holds lists and only single classes are read")
        label = None
    splits = [split_column] if split_column else list(masks)
    progress.say(
        f"Node columns: id {id_column!r}, label {repr(label) if label else 'none'}, "
        f"split {', '.join(map(repr, splits)) or 'none'}"
        + ". If a column holds the label, name it with --label"
        * (not label)
    )

    cells = _scan(table, [id_column, *filter(None, [label]), *splits])
    ids, index = _read_ids(cells[id_column], table)
    labels = read_labels(cells[label], bool(table.separator)) if label else None
    split = _read_split(cells[split_column]) if split_column else _read_masks(cells, masks, ids)
    features = choose_features(
        table, columns.features, taken, len(ids), columns.add_features, columns.categories, True
    )
    return Nodes(ids, index, labels, split, features)


def read_new_nodes(
    table: Table,
    id: str | None,
    columns: Sequence[tuple[str, int]],
    encodings: Mapping[str, Encoding],
) -> Nodes:
    """Nodes with no labels or split, whose features are encoded as `columns` were when fitted."""
    id_column, label, split_column = _roles(table, NodeColumns(id=id))
    progress.say(f"Node columns: id {id_column!r}")
    ids, index = _read_ids(_scan(table, [id_column])[id_column], table)
    taken = [name for name in (id_column, label, split_column, *_masks(table)) if name]
    return Nodes(ids, index, None, None, reuse_features(table, columns, encodings, taken, len(ids)))


def _roles(table: Table, columns: NodeColumns) -> tuple[str, str | None, str | None]:
    """The columns of the id, the label and the split."""
    given = {"id": columns.id, "label": columns.label, "split": columns.split}
    found = {
        role: table.require(name, f"Correct --{role}.")
        for role, name in given.items()
        if name is not None
    }
    found = {"id": found.get("id") or _usual_id(table)} | found
    for (first, name), (second, other) in itertools.combinations(found.items(), 2):
        if name == other:
            raise UserError(
                f"{table.path}: {name!r} is the {first}, and cannot be the {second} too. "
                f"Correct --{second}."
            )
    for role in ("label", "split"):
        if role not in found and (usual := table.find(role)) and usual not in found.values():
            found[role] = usual
    return found["id"], found.get("label"), found.get("split")


def _usual_id(table: Table) -> str:
    if found := table.find("id"):
        return found
    names = list(table.types)
    usual = [name for name in names if re.fullmatch(r"node([_ ]?id)?", name, re.IGNORECASE)]
    if len(usual) == 1:
        return usual[0]
    if names == [f"column {at + 1}" for at in range(len(names))]:
        return names[0]
    return table.require("id", "Name the column of node ids with --id.")


def _masks(table: Table) -> dict[str, int]:
    """The columns such as `train_mask`, each with its split."""
    found = ((table.find(f"{name}_mask"), code) for name, code in _SPLIT_CODES.items())
    return {name: code for name, code in found if name}


def _scan(table: Table, names: list[str]) -> dict[str, list[Cells]]:
    if table.rows is not None:
        check_count(table.rows, table.path)
    cells: dict[str, list[Cells]] = {name: [] for name in names}
    count = 0
    for batch in table.scan(names):
        count += len(batch[0].values)
        check_count(count, table.path)
        for piece in batch:
            cells[piece.column].append(piece)
    check_count(count, table.path)
    return cells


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


def _read_masks(
    cells: Mapping[str, list[Cells]], masks: Mapping[str, int], ids: pa.Array
) -> NDArray[np.int8] | None:
    if not masks:
        return None
    member = np.zeros((len(SPLITS), len(ids)), bool)
    for name, code in masks.items():
        member[code] |= np.concatenate([_read_mask(piece) for piece in cells[name]])
    return split_codes(member, cells[next(iter(masks))][0].path, ids) if member.any() else None


def _read_mask(cells: Cells) -> NDArray[np.bool_]:
    values = floats(cells.values)
    problem = "is not true or false. Write one of them, or 1 or 0, or leave the cell blank."
    cells.refuse(~(np.isin(values, (0, 1)) | np.isnan(values)), problem)
    return values == 1
