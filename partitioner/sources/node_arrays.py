"""Joins a node table and the arrays given beside it, so that one set of rules reads both."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.options import NodeColumns
from distgnn.partitioner.sources.arrays import column_of, length, piece
from distgnn.partitioner.sources.graph import numbered
from distgnn.partitioner.sources.held import (
    ARRAYS,
    ID_NAME,
    Held,
    as_one_column,
    columns_of,
    own_index,
)
from distgnn.partitioner.sources.nodes import Nodes, read_nodes
from distgnn.partitioner.sources.objects import NODES, table_of
from distgnn.partitioner.sources.splits import split_column
from distgnn.partitioner.sources.tables import Table


def nodes_of(
    given: Any,
    columns: NodeColumns,
    arrays: Mapping[str, Any] = {},
    ids: pa.Array | None = None,
    opened: Table | None = None,
) -> Nodes:
    """The nodes of `node_table`."""
    found = read_nodes(*node_table(given, columns, arrays, ids, opened))
    check_order(arrays, given, found.ids)
    return found


def node_table(
    given: Any,
    columns: NodeColumns,
    arrays: Mapping[str, Any] = {},
    ids: pa.Array | None = None,
    opened: Table | None = None,
) -> tuple[Table, NodeColumns]:
    """A table, arrays or both as one table, and the options that name its columns.

    Args:
        given: a path, a table in memory, or None.
        arrays: any of `features`, `label` and `split`, with rows in node order. They take the
            place of the table's own.
        ids: for data in memory that has none. By default they are the row numbers.
        opened: the table of `given`, if the caller has it already.
    """
    if given is None:
        ids = numbered(rows_of(arrays) or 0) if ids is None else ids
        table = Table(Held(NODES, {"id": ids}), "nodes")
    else:
        table = opened or table_of(given, "nodes", [columns.id])
    added, columns = _added(table, columns, arrays)
    if not isinstance(given, Path) and columns.id is None and not _may_have_ids(table):
        added["id"] = numbered(table.count()) if ids is None else ids
        source = "the row numbers, from 0" if ids is None else "those of the graph, in their order"
        progress.say(f"Ids: {source}, as {table.path} have no column `id`. --id names another")
    for name, column in added.items():
        if length(column) != table.count():
            what = "The graph has" if name == "id" else f"The array {name!r} has rows for"
            raise UserError(
                f"{what} {length(column):,} nodes, not the {table.count():,} of {table.path}. "
                "Give one row a node, in node order."
            )
    return table.beside(Held(ARRAYS, added)) if added else table, columns


def rows_of(arrays: Mapping[str, Any]) -> int | None:
    """How many nodes the arrays are for. A split by row numbers does not tell."""
    for name, given in arrays.items():
        if name == "split" and isinstance(given, Mapping):
            continue
        if (several := columns_of(given, ARRAYS)) is not None:
            return Held(ARRAYS, several).rows
        return length(column_of(given, f"`{name}`"))
    masks = (part for part in arrays.get("split", {}).values() if "bool" in str(_kind(part)))
    return next(map(len, masks), None)


def _kind(part: Any) -> Any:
    return part.dtype if hasattr(part, "dtype") else np.asarray(part).dtype


def _may_have_ids(table: Table) -> bool:
    return any(map(ID_NAME.fullmatch, table.types))


def _added(
    table: Table, columns: NodeColumns, arrays: Mapping[str, Any]
) -> tuple[dict[str, Any], NodeColumns]:
    """The arrays as columns, and the options that name them."""
    added: dict[str, Any] = {}
    if (given := arrays.get("features")) is not None:
        several = columns_of(given, ARRAYS)
        added |= {"features": given} if several is None else several
        if taken := [name for name in added if name.lower() in ("id", "label", "split")]:
            raise UserError(
                f"`features` has the column {taken[0]!r}. Drop it, or give the table as `nodes`."
            )
        columns = replace(columns, features=tuple(added))
    if (given := arrays.get("label")) is not None:
        added["label"] = as_one_column(given)
    if (given := arrays.get("split")) is not None:
        is_parts = isinstance(given, Mapping)
        added["split"] = split_column(given, table.count()) if is_parts else given
        columns = replace(columns, split="split")
    return {name: column_of(given, f"`{name}`") for name, given in added.items()}, columns


def check_order(arrays: Mapping[str, Any], table: Any, ids: pa.Array) -> None:
    for name, array in arrays.items():
        _check_order(name, array, table, ids)


def _check_order(name: str, array: Any, table: Any, ids: pa.Array) -> None:
    """pandas would match rows by their index, and here they are matched by their place."""
    if (index := own_index(array)) is None or index.nlevels > 1:
        return
    if (other := own_index(table)) is not None and index.equals(other):
        return
    try:
        labels = piece(column_of(index.to_series(), name), 0, len(index)).cast(ids.type)
    except pa.ArrowException:
        return
    if not labels.equals(ids) and pc.all(pc.is_in(labels, ids)).as_py():
        raise UserError(
            f"The index of `{name}` holds the nodes' ids in another order than theirs, and rows "
            "are matched by their place. Make it a column of `nodes` or, if its rows are in node "
            "order, give its .to_numpy()."
        )
