"""Reads the nodes and pairs that a prediction is asked for."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn import progress
from distgnn.errors import UserError
from distgnn.ops.jit import Ints, Matrix
from distgnn.partitioner import sources
from distgnn.partitioner.options import Columns
from distgnn.partitioner.sources.ids import Index, as_keys, integers, joined, keys_of
from distgnn.partitioner.sources.layout import Kind
from distgnn.partitioner.sources.tables import Table
from distgnn.store.format import Store
from distgnn.store.inputs import Inputs

NO_IDS = pa.array([], pa.int64())


@dataclass(frozen=True)
class Lookup:
    """For a model whose inputs were `fitted` so. `names` are the columns that options name."""

    store: Store
    fitted: Inputs
    names: dict[str, str]

    def table(self, given: Any, kind: Kind, *roles: str) -> tuple[Table, dict[str, Any]]:
        """Where no option names a role's column, it is the one of `partition`, if that is there."""
        usual = {role: self.fitted.names.get(role) for role in roles}
        table = sources.table_of(given, kind, [(usual | self.names)[role] for role in roles[:2]])
        usual = {role: name if name and table.find(name) else None for role, name in usual.items()}
        return table, {role: (usual | self.names)[role] for role in roles}

    def listed(self, ids: Any) -> pa.Array:
        """The user's ids, from a table, a sequence or one value."""
        if isinstance(ids, Path | dict) or hasattr(ids, "columns"):
            table, named = self.table(ids, "nodes", "id")
        else:
            values = {"id": ids if hasattr(ids, "__len__") else [ids]}
            table, named = sources.table_of(values, "nodes"), {"id": "id"}
        if not (named["id"] or table.find("id")) and len(table.types) == 1:
            table = Table(table.path, "bare") if table.separator else table
            named = {"id": next(iter(table.types))}
        column = table.require(named["id"] or "id", "Name the column of ids with --id.")
        keys = together(*(keys_of(cells) for (cells,) in table.batches([column])))
        numbers = integers(keys) if table.separator else None
        return keys if numbers is None else numbers

    @cached_property
    def _index(self) -> Index:
        keys = as_keys(self.store.ids().combine_chunks(), Path())
        return Index(keys, Path(self.store.folder.name))

    def nodes(self, ids: Any) -> Ints:
        """Distinct stored ids, in the order given."""
        if not len(listed := self.listed(ids)):
            raise UserError("--ids lists no node.")
        return distinct(positions(self._index, listed, self.store))

    def pairs(self, given: Any, features: Inputs | None) -> tuple[Ints, Ints, Matrix | None]:
        """Their stored ids, and their own scaled `features` if there should be any."""
        table, named = self.table(given, "edges", "src", "dst")
        # The reader would report the columns of the features as left out.
        with progress.redirect(lambda _: None):
            src, dst, _ = sources.read_edges(table, self._index, Columns(**named, weight="none"))
        if not len(src):
            raise UserError(f"{table.path} lists no pair.")
        if features is None:
            return src, dst, None
        found = sources.read_edge_features(table, features.feature_columns, features.encodings)
        return src, dst, np.concatenate([features.scaling.apply(part) for part in found.stream()])


def positions(index: Index, listed: pa.Array, store: Store) -> Ints:
    """Of the ids that --ids lists."""
    found = index.find([listed])
    if unknown := int((found < 0).sum()):
        raise UserError(
            f"In --ids, {listed[int(found.argmin())].as_py()!r:.80} is not a node of {store.folder}"
            + f" (unknown ids in all: {unknown:,})" * (unknown > 1)
            + ". Write ids as the tables of `partition` did, and list those with commas in a file."
        )
    return found


def distinct(nodes: Ints) -> Ints:
    return nodes[np.sort(np.unique(nodes, return_index=True)[1])]


def together(*parts: pa.Array) -> pa.Array:
    filled = [part for part in parts if len(part)]
    return joined(filled).combine_chunks() if filled else NO_IDS
