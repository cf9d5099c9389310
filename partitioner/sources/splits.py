"""Turns the members of each split into the split of each node, edge or graph."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.sources.arrays import described, to_numpy
from distgnn.partitioner.sources.numbers import MISSING, matches
from distgnn.partitioner.sources.tables import TEXT, Cells
from distgnn.store.format import SPLITS

SPLIT_CODES = {name: code for code, name in enumerate(SPLITS)}
SPLIT_CODES |= dict.fromkeys(("val", "validation"), SPLIT_CODES["valid"])


def read_split(pieces: Sequence[Cells]) -> NDArray[np.int8] | None:
    problem = "is not a split. Write train, valid or test, or leave the cell blank."
    found = []
    for cells in pieces:
        values = cells.values
        if values.type != TEXT:
            cells.refuse(pc.invert(pc.is_null(values, nan_is_null=True)), problem)
            values = pa.nulls(len(values), TEXT)
        coded = values.fill_null("").dictionary_encode()
        names, rows = pc.utf8_lower(pc.utf8_trim_whitespace(coded.dictionary)), coded.indices
        codes = np.array([SPLIT_CODES.get(name, -1) for name in names.to_pylist()], np.int8)
        cells.refuse(((codes < 0) & ~matches(names, MISSING)).take(rows), problem)
        found.append(codes.take(rows))
    split = np.concatenate(found)
    return split if split.max() >= 0 else None


def split_codes(
    member: NDArray[np.bool_], path: Path, ids: pa.Array | None = None, item: str = "node"
) -> NDArray[np.int8]:
    """`member` is [splits, nodes]. The result is -1 for a node that is in none."""
    if len(twice := np.flatnonzero(member.sum(axis=0) > 1)):
        node = int(twice[0]) if ids is None else ids[twice[0]].as_py()
        raise UserError(
            f"{path} puts the {item} {node!r:.80} in two splits (such {item}s in all: "
            f"{len(twice):,}). Keep each {item} in one."
        )
    return np.where(member.any(axis=0), member.argmax(axis=0), -1).astype(np.int8)


def split_column(parts: Mapping[str, Any], nodes: int, item: str = "node") -> pa.Array:
    """Each node's split by name, from a mask or the row numbers of each split."""
    member = np.zeros((len(SPLITS), nodes), bool)
    for key, part in parts.items():
        name = re.sub(r"^idx_|_(mask|idx|index)$", "", str(key).strip().lower())
        if name not in SPLIT_CODES:
            raise UserError(f"The split has the key {key!r}. Use train, valid and test.")
        member[SPLIT_CODES[name], _rows(to_numpy(part), key, nodes, item)] = True
    codes = split_codes(member, Path("The split"), item=item)
    return pa.DictionaryArray.from_arrays(codes, pa.array(SPLITS), mask=codes < 0)


def _rows(part: NDArray, key: str, nodes: int, item: str) -> NDArray:
    if part.size == 0:
        return np.empty(0, np.intp)
    if part.dtype.kind in "biuf" and part.shape[:1] == (nodes,) and part.ndim <= 2:
        # DGL's datasets keep some masks as numbers. Row numbers would not repeat.
        is_mask = part.dtype.kind == "b" or (nodes > 2 and np.isin(part, (0, 1)).all())
        if is_mask and part.ndim == 2 and part.shape[1] > 1:
            progress.say(f"Split: {key} holds {part.shape[1]} splits, and the first is taken")
        if is_mask:
            return np.flatnonzero(part.reshape(nodes, -1)[:, 0])
    if part.dtype.kind not in "iu" or part.ndim != 1 or part.min() < 0 or part.max() >= nodes:
        raise UserError(
            f"The split's {key!r}, {described(part)}, is neither a mask of the {nodes:,} {item}s "
            f"nor row numbers from 0 to {nodes - 1:,}. Give one of these."
        )
    return part
