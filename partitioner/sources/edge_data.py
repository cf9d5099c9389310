"""Reads the labels, split and features of edges, in passes of their own over the table."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.options import NONE, Columns
from distgnn.partitioner.sources import categories, edge_columns
from distgnn.partitioner.sources.features import SAMPLE_ROWS, choose_features, reuse_features
from distgnn.partitioner.sources.held import ARRAYS, Held, as_one_column, columns_of
from distgnn.partitioner.sources.labels import read_labels
from distgnn.partitioner.sources.samples import take_samples
from distgnn.partitioner.sources.source import EdgeData, Edges, Features
from distgnn.partitioner.sources.splits import read_split, split_column
from distgnn.partitioner.sources.tables import TEXT, Table
from distgnn.partitioner.sources.weights import Weights
from distgnn.store.encoding import Encoding

OPTIONS = ("edge_label", "edge_split", "edge_features")
"""Those that may be arrays."""


def read_edge_data(table: Table, columns: Columns, edges: int) -> EdgeData:
    """Of a table whose `edges` rows have been read."""
    if not edges:
        return EdgeData()
    roles = edge_columns.roles(table, columns)
    cells = table.gather([*roles.label, *roles.split])

    def attempt[T](option: str, names: list[str], read: Callable[[bool], T]) -> T | None:
        """A column that only has the usual name must not stop a graph from being read."""
        asked = getattr(columns, option) is not None
        try:
            return read(asked) if names else None
        except UserError as error:
            if asked:
                raise
            progress.say(f"The edge column {names[0]!r} is left out. {error}")
            return None

    def read_label(asked: bool) -> pa.Array | None:
        found = read_labels(table, {n: cells[n] for n in roles.label}, columns.unknown_label)
        if not asked and found is not None and found.type == TEXT:
            distinct = pc.count_distinct(found).as_py()
            if categories.nearly_all_distinct(distinct, len(found) - found.null_count):
                raise UserError("It looks like free text. To use it, name it with --edge-label.")
        return found

    def read_features(names: list[str]) -> Features:
        if not (names or roles.codes):
            return Features()
        return choose_features(table, names, [], edges, (), roles.codes, mark_blanks=True)

    def read_checked(asked: bool) -> Features:
        samples = {} if asked else take_samples(table, roles.features, SAMPLE_ROWS)
        if not all(sample.is_numeric for sample in samples.values()):
            raise UserError("It holds no numbers. To use it, name it with --edge-features.")
        found = read_features(roles.features)
        if not asked:
            deque(found.stream(), maxlen=0)  # Later it would be too late to leave it out.
        return found

    labels = attempt("edge_label", roles.label, read_label)
    split = attempt("edge_split", roles.split, lambda _: read_split(cells[roles.split[0]]))
    if split is not None:
        progress.say(f"Edge split: {roles.split[0]!r}")
    features = attempt("edge_features", roles.features, read_checked) or read_features([])
    return EdgeData(labels, split, features)


def read_edge_features(
    table: Table,
    feature_columns: Sequence[tuple[str, int]],
    encodings: Mapping[str, Encoding],
    columns: Columns = Columns(),  # noqa: B008
) -> Features:
    """The features of a table of pairs, encoded as `feature_columns` were when fitted.

    Args:
        columns: names the ends, which matters only if numeric columns stand in for a vector.
    """
    if not feature_columns:
        return Features()
    taken = []
    if not table.find(feature_columns[0][0]):
        roles = edge_columns.roles(table, columns)
        taken = [*roles.chosen, *roles.label, *roles.split]
    return reuse_features(table, feature_columns, encodings, taken, table.count())


def without(columns: Columns, arrays: Mapping[str, Any]) -> Columns:
    """The options for the table's own columns, when `arrays` take the place of some."""
    off: dict[str, Any] = {name: NONE for name in ("edge_label", "edge_split") if name in arrays}
    if "edge_features" in arrays:
        off |= {"edge_features": (), "edge_categories": ()}
    return replace(columns, **off)


def with_arrays(
    data: EdgeData, arrays: Mapping[str, Any], columns: Columns, edges: int
) -> EdgeData:
    """`data` with the parts that the user gives as arrays."""
    for option in filter(arrays.__contains__, OPTIONS if edges else ()):
        given = arrays[option]
        if option == "edge_features":
            table = _table_of(option, columns_of(given, ARRAYS) or {"features": given}, edges)
            codes = columns.edge_categories
            found = choose_features(table, [*table.types], [], edges, (), codes, mark_blanks=True)
            data = data._replace(features=found)
        elif option == "edge_label":
            table = _table_of(option, {option: as_one_column(given)}, edges)
            labels = read_labels(table, table.gather([option]), columns.unknown_label)
            data = data._replace(labels=labels)
        else:
            given = split_column(given, edges, "edge") if isinstance(given, Mapping) else given
            table = _table_of(option, {option: given}, edges)
            data = data._replace(split=read_split(table.gather([option])[option]))
    return data


def _table_of(option: str, columns: Mapping[str, Any], edges: int) -> Table:
    """The table of what the user gives as `option`, which must have a row for each edge."""
    table = Table(Held(ARRAYS, columns), "edges")
    if table.rows != edges:
        raise UserError(
            f"`{option}` has {table.rows:,} values for {edges:,} edges. "
            "Give one for each, in the order of the edges."
        )
    return table


def with_weights(edges: Edges, given: Any) -> Edges:
    """`edges` with the weights in an array of the user's."""
    table = _table_of("weight", {"weight": given}, len(edges.src))
    weights, reader = np.empty(len(edges.src), np.float32), Weights()
    for (cells,) in table.batches(["weight"]):
        weights[cells.start : cells.start + len(cells.values)] = reader.read(cells)
    progress.say("Edge weights: the given array")
    return edges._replace(weights=weights)
