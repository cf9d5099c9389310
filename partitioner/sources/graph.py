"""A graph as its source holds it: what the readers of graph files and of objects return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn.errors import UserError
from distgnn.partitioner import memory
from distgnn.partitioner.sources.held import Held
from distgnn.partitioner.sources.ids import check_count
from distgnn.partitioner.sources.source import Graphs
from distgnn.partitioner.sources.tables import Table


@dataclass(frozen=True)
class Graph:
    """
    Attributes:
        ids: the nodes, if the source itself says which there are.
        arrays: its own `features`, `label` and `split`, in the order of `ids`.
        others: its other arrays of one row a node, which options may name.
        weight: the column of `edges` that holds weights, if it has another name than `weight`.
        edge_features: likewise, if it has another name than `features`.
        graphs: if it is many.
    """

    edges: Table
    ids: pa.Array | None = None
    arrays: Mapping[str, Any] = field(default_factory=dict)
    others: Mapping[str, Any] = field(default_factory=dict)
    weight: str | None = None
    edge_features: str | None = None
    graphs: Graphs | None = None


def check_size(nodes: int, edges: int, path: Path) -> None:
    """To be called before anything is allocated for what a header claims."""
    check_count(nodes, path)
    memory.check(nodes, edges)


def edge_table(path: Path, src: Any, dst: Any, **others: Any) -> Table:
    """`others` that are None are left out."""
    columns = {"src": src, "dst": dst} | {k: v for k, v in others.items() if v is not None}
    return Table(Held(path, columns), "edges")


def numbered(count: int, first: int = 0) -> pa.Array:
    return pa.array(np.arange(first, first + count))


def check_square(shape: tuple[int, ...], path: Path) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise UserError(
            f"{path} is a matrix of shape {list(shape)}, and an adjacency matrix is square. If its "
            "rows and columns are two kinds of node, give an edge table with distinct ids for them."
        )


def matrix_weights(values: Any) -> Any:
    """A matrix cannot hold an edge with no value, so ones alone mean that there are no weights."""
    return None if (values == 1).all() else values


def from_matrix(matrix: Any, path: Path, arrays: Mapping[str, Any] = {}) -> Graph:
    """The entry in row i and column j of a SciPy matrix is an edge from i to j."""
    check_square(matrix.shape, path)
    check_size(matrix.shape[0], matrix.nnz, path)
    entries = matrix.tocoo()
    edges = edge_table(path, entries.row, entries.col, weight=matrix_weights(entries.data))
    return Graph(edges, numbered(matrix.shape[0]), arrays)
