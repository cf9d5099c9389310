"""Reads a node table: ids, labels, split and the choice of features."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.options import NodeColumns, is_none
from distgnn.partitioner.sources.features import choose_features, reuse_features
from distgnn.partitioner.sources.ids import (
    Index,
    check_count,
    integers,
    joined,
    keys_of,
    report_text_ids,
)
from distgnn.partitioner.sources.labels import label_columns, read_labels
from distgnn.partitioner.sources.numbers import floats, matches
from distgnn.partitioner.sources.source import Features
from distgnn.partitioner.sources.splits import SPLIT_CODES, read_split, split_codes
from distgnn.partitioner.sources.tables import TEXT, Cells, Table, listing
from distgnn.store.encoding import Encoding
from distgnn.store.format import SPLITS


@dataclass(frozen=True)
class Nodes:
    ids: pa.Array
    index: Index
    labels: pa.Array | None
    split: NDArray[np.int8] | None
    features: Features


def read_nodes(table: Table, columns: NodeColumns, graph: str | None = None) -> Nodes:
    """`graph` is the column of graph ids, which is no feature."""
    found, taken = read_rows(table, columns)
    taken += [graph] if graph and graph not in taken else []
    named = columns.add_features, columns.categories
    features = choose_features(table, columns.features, taken, len(found.ids), *named, True)
    return replace(found, features=features)


def read_rows(table: Table, columns: NodeColumns) -> tuple[Nodes, list[str]]:
    """All but the features, and the columns that cannot be features."""
    id_name, label, split_column = _roles(table, columns)
    taken = [id_name, *label, *split_column]
    masks = {name: code for name, code in _masks(table).items() if name not in taken}
    taken += masks
    label = [] if is_none(columns.label) else label
    splits = [] if is_none(columns.split) else split_column or list(masks)
    progress.say(
        f"{table.item.title()} columns: id {id_name!r}, "
        f"label {listing([*map(repr, label)]) or 'none'}, "
        f"split {', '.join(map(repr, splits)) or 'none'}"
        + ". If a column holds the label, name it with --label"
        * (not label and columns.label is None)
    )

    cells = _scan(table, [id_name, *label, *splits])
    ids, index = _read_ids(cells[id_name], table)
    labels = split = None
    if label:
        labels = read_labels(table, {name: cells[name] for name in label}, columns.unknown_label)
    if splits:
        split = (
            read_split(cells[splits[0]]) if split_column else _read_masks(cells, masks, ids, table)
        )
    return Nodes(ids, index, labels, split, Features()), taken


def read_new_nodes(
    table: Table,
    id: str | None,
    columns: Sequence[tuple[str, int]],
    encodings: Mapping[str, Encoding],
) -> Nodes:
    """Nodes with no labels or split, whose features are encoded as `columns` were when fitted."""
    id_name, label, split_column = _roles(table, NodeColumns(id=id))
    progress.say(f"Node columns: id {id_name!r}")
    ids, index = _read_ids(_scan(table, [id_name])[id_name], table)
    taken = [id_name, *label, *split_column, *_masks(table)]
    return Nodes(ids, index, None, None, reuse_features(table, columns, encodings, taken, len(ids)))


def _roles(table: Table, columns: NodeColumns) -> tuple[str, list[str], list[str]]:
    """The columns of the id, the label and the split. `none` leaves the usual ones no features."""
    found = {"id": [id_column(table, columns)]}
    if columns.label is not None and not is_none(columns.label):
        found["label"] = label_columns(table, columns.label, "Correct --label.")
    if columns.split is not None and not is_none(columns.split):
        found["split"] = [table.require(columns.split, "Correct --split.")]
    for (first, names), (second, others) in itertools.combinations(found.items(), 2):
        for name in set(names) & set(others):
            raise UserError(
                f"{table.path}: {name!r} is the {first}, and cannot be the {second} too. "
                f"Correct --{second}."
            )
    for role in ("label", "split"):
        usual = role not in found and table.find(role)
        if usual and not any(usual in names for names in found.values()):
            found[role] = [usual]
    return found["id"][0], found.get("label", []), found.get("split", [])


def id_column(table: Table, columns: NodeColumns) -> str:
    if columns.id is not None:
        return table.require(columns.id, "Correct --id.")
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
    found = ((table.find(f"{name}_mask"), code) for name, code in SPLIT_CODES.items())
    return {name: code for name, code in found if name}


def _scan(table: Table, names: list[str]) -> dict[str, list[Cells]]:
    if table.rows is not None:
        check_count(table.rows, table.path, table.item)
    cells = table.gather(names)
    check_count(sum(len(piece.values) for piece in cells[names[0]]), table.path, table.item)
    return cells


def _read_ids(pieces: list[Cells], table: Table) -> tuple[pa.Array, Index]:
    keys = joined([keys_of(piece) for piece in pieces]).combine_chunks()
    index = Index(keys, table.path, table.item)
    repeated = np.flatnonzero(index.find([index.keys]) != np.arange(len(keys)))
    if len(repeated):
        raise UserError(
            f"{table.path} lists the {table.item} {keys[repeated[0]].as_py()!r:.80} more than once "
            f"(repeated rows in all: {len(repeated):,}). Keep one row, and one split, for each."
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


def _read_masks(
    cells: Mapping[str, list[Cells]], masks: Mapping[str, int], ids: pa.Array, table: Table
) -> NDArray[np.int8] | None:
    if not masks:
        return None
    member = np.zeros((len(SPLITS), len(ids)), bool)
    for name, code in masks.items():
        member[code] |= np.concatenate([_read_mask(piece) for piece in cells[name]])
    return split_codes(member, table.path, ids, table.item) if member.any() else None


def _read_mask(cells: Cells) -> NDArray[np.bool_]:
    values = floats(cells.values)
    problem = "is not true or false. Write one of them, or 1 or 0, or leave the cell blank."
    cells.refuse(~(np.isin(values, (0, 1)) | np.isnan(values)), problem)
    return values == 1
