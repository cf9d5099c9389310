"""Features for nodes that have none, made from the edges."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from distgnn import progress
from distgnn.ops.jit import Flags
from distgnn.partitioner import fitting
from distgnn.partitioner.adjacency import Adjacency
from distgnn.partitioner.fitting import Fitted
from distgnn.partitioner.sources.source import Features, Source
from distgnn.store import structure
from distgnn.store.encoding import Encoding
from distgnn.store.inputs import Inputs
from distgnn.store.scaling import Rows

PIECE_ROWS = 1 << 17
MAX_DEGREE = 63
"""Higher degrees share its category. It is fixed, so that one store's model reads any other."""
DEGREES = (("degree", 1), ("degree category", MAX_DEGREE + 1))


def made(inputs: Inputs) -> bool:
    """Whether a store's features come from here."""
    return inputs.structural or tuple(inputs.feature_columns) == DEGREES


def fit(source: Source, graph: Adjacency, visible: Adjacency, seen: Flags | None) -> Fitted:
    """The features are those of the `graph`, and the scaling that of its `visible` subgraph."""
    if source.graphs:
        # The sketch is drawn from ids, by which a model would tell the graphs apart.
        progress.say(
            "The graphs have no node features, so each node gets the logarithm of its degree, and "
            f"its degree up to {MAX_DEGREE} as a category"
        )
        fitted = fitting.of_nodes(_degrees(graph), graph.nodes)
    else:
        progress.say(
            f"The graph has no features, so each node gets {structure.WIDTH} structural ones: "
            "its degree, and a sketch of its neighbourhood"
        )
        ids = source.ids if seen is None else source.ids.filter(seen)
        fitted = fitting.of_nodes(_sketch(ids, visible), visible.nodes)
    assert fitted
    return fitted if seen is None else replace(fitted, features=_sketch(source.ids, graph))


def _sketch(ids: pa.Array, graph: Adjacency) -> Features:
    found = structure.rows(ids, graph.indptr, graph.indices, np.diff(graph.indptr))

    def stream() -> Iterator[Rows]:
        return (found[start : start + PIECE_ROWS] for start in range(0, len(found), PIECE_ROWS))

    name = structure.NAME
    return Features(((name, structure.WIDTH),), stream, {name: Encoding("structure")})


def _degrees(graph: Adjacency) -> Features:
    degrees = np.diff(graph.indptr)

    def stream() -> Iterator[Rows]:
        for degree in np.split(degrees, range(PIECE_ROWS, len(degrees), PIECE_ROWS)):
            rows = np.zeros((len(degree), MAX_DEGREE + 2), np.float32)
            rows[:, 0] = np.log1p(degree)
            rows[np.arange(len(degree)), 1 + degree.clip(max=MAX_DEGREE)] = 1
            yield rows

    categories = [*map(str, range(MAX_DEGREE)), f"{MAX_DEGREE}+"]
    return Features(DEGREES, stream, {DEGREES[1][0]: Encoding("category", categories)})
