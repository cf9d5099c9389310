"""Joins the graphs of a PyG or DGL dataset into one set of arrays."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from distgnn.errors import UserError
from distgnn.partitioner.sources.arrays import to_numpy
from distgnn.partitioner.sources.graph import numbered
from distgnn.partitioner.sources.held import Held
from distgnn.partitioner.sources.labels import read_labels
from distgnn.partitioner.sources.source import Graphs
from distgnn.partitioner.sources.splits import read_split, split_column
from distgnn.partitioner.sources.tables import Table

LABELS = ("label", "labels", "y")
PATH = Path("the given graphs")


class Parts(NamedTuple):
    """A graph of either library."""

    path: Path
    nodes: int
    ends: Any
    by_node: dict[str, Any]
    by_edge: dict[str, Any]


def join(
    parts: Sequence[Parts],
    labels: list[Any] | None,
    split: Any,
    needed: Collection[str],
    unknown: str | None,
) -> tuple[Parts, Graphs]:
    """
    Args:
        labels: one a graph, if they are kept outside the graphs.
        split: the row numbers or the mask of each split, if any.
        needed: the keys that are an error if they cannot be joined. Others are left out.
        unknown: the value of --unknown-label.
    """
    sizes = np.array([part.nodes for part in parts])
    for key in LABELS:
        own: list[Any] = [part.by_node.get(key) for part in parts]
        if all(value is not None for value in own):
            rows = [tuple(np.shape(value))[:1] for value in own]
            if sizes.max() == 1 or rows != [(size,) for size in sizes]:
                labels = [part.by_node.pop(key) for part in parts] if labels is None else labels
    ends = [np.stack([to_numpy(end) for end in part.ends]).astype(np.int64) for part in parts]
    if outside := [n for n, pair in enumerate(ends) if ((pair < 0) | (pair >= sizes[n])).any()]:
        raise UserError(
            f"The graph {outside[0]} has an edge to a node that it lacks (such graphs in all: "
            f"{len(outside):,}). Number the nodes of each graph from 0."
        )
    firsts = sizes.cumsum() - sizes
    joined = Parts(
        PATH,
        int(sizes.sum()),
        np.concatenate([pair + first for pair, first in zip(ends, firsts, strict=True)], axis=1),
        _joined([part.by_node for part in parts], needed),
        _joined([part.by_edge for part in parts], needed),
    )
    of = np.repeat(np.arange(len(parts), dtype=np.int32), sizes)
    graphs = Graphs(of, numbered(len(parts)))
    if labels is not None:
        table = _table("label", _stacked([to_numpy(v).reshape(1, -1) for v in labels], "label"))
        graphs = graphs._replace(labels=read_labels(table, table.gather(["label"]), unknown))
    if split is not None:
        table = _table("split", split_column(split, len(parts), "graph"))
        graphs = graphs._replace(split=read_split(table.gather(["split"])["split"]))
    return joined, graphs


def _table(name: str, column: Any) -> Table:
    return Table(Held(PATH, {name: column}), "nodes", item="graph")


def _joined(data: Sequence[dict[str, Any]], needed: Collection[str]) -> dict[str, Any]:
    joined = {}
    for key in dict.fromkeys(key for part in data for key in part):
        try:
            joined[key] = _stacked([part.get(key) for part in data], key)
        except UserError:
            if key in needed:
                raise
    return joined


def _stacked(values: Sequence[Any], key: str) -> Any:
    try:
        arrays = [to_numpy(value) for value in values]
        # A graph with no edge often has an empty array of another shape.
        return np.concatenate([array for array in arrays if array.size] or arrays)
    except (TypeError, ValueError):
        raise UserError(
            f"The graphs' {key!r} cannot be joined. Give each a dense array of the same width."
        ) from None
