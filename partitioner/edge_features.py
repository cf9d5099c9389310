"""The features of the stored edges, from those of the rows given."""

import numpy as np

from distgnn import progress
from distgnn.ops import threads
from distgnn.ops.cpu.entries import place_of
from distgnn.ops.jit import Ints, Longs, Matrix, Vector, kernel
from distgnn.partitioner import streams
from distgnn.partitioner.adjacency import Adjacency
from distgnn.partitioner.sources.source import Edges, Features


def load(features: Features, rows: int) -> Matrix:
    values, done = np.empty((rows, features.width), np.float32), 0
    with progress.bar("Reading edge features", rows) as advance:
        for piece in streams.dense(features):
            values[done : done + len(piece)] = piece
            done += len(piece)
            advance(len(piece))
    return values


class Means:
    """For each edge of a graph, the mean of the rows of `values` that it stands for.

    Blanks do not count, and nor do rows of weight 0, which make no edge. Rows are added in the
    order given, so the two directions of an undirected edge agree to the bit.
    """

    def __init__(self, values: Matrix, edges: Edges, graph: Adjacency, directed: bool) -> None:
        self._values, self.width = values, values.shape[1]
        weights = np.empty(0, np.float32) if edges.weights is None else edges.weights
        given = graph.indptr, graph.indices, edges.src, edges.dst, weights, not directed
        # A counting sort. Filling from the back turns each edge's end into its start.
        self._starts = np.zeros(len(graph.indices) + 1, np.int64)
        with progress.bar("Sorting edge features"):
            threads.over_ranges(_file, graph.indptr, 40, *given, self._starts, self._starts[:0])
            self._rows = np.empty(self._starts.cumsum(out=self._starts)[-1], np.int64)
            threads.over_ranges(_file, graph.indptr, 40, *given, self._starts, self._rows)

    def at(self, places: Longs) -> Matrix:
        """Of the edges at those `places` in the graph's `indices`."""
        means = np.empty((len(places), self.width), np.float32)
        arrays = places, self._starts, self._rows, self._values, means
        threads.over_ranges(_average, len(places), 40 + self.width, *arrays)
        return means


@kernel
def _file(
    start: int,
    stop: int,
    indptr: Longs,
    indices: Ints,
    src: Ints,
    dst: Ints,
    weights: Vector,
    symmetric: bool,
    ends: Longs,
    rows: Longs,
) -> None:
    """Put each row in `rows`, under its edges into a range of nodes. With no `rows`, count."""
    for row in range(len(src) - 1, -1, -1):
        owner, source = dst[row], src[row]
        if owner == source or (len(weights) and weights[row] == 0):
            continue
        for _ in range(1 + symmetric):
            if start <= owner < stop:
                place = place_of(indices, indptr[owner], indptr[owner + 1], source)
                if len(rows):
                    ends[place] -= 1
                    rows[ends[place]] = row
                else:
                    ends[place] += 1
            owner, source = source, owner


@kernel
def _average(
    start: int, stop: int, places: Longs, starts: Longs, rows: Longs, values: Matrix, out: Matrix
) -> None:
    width = values.shape[1]
    sums, counts = np.empty(width), np.empty(width)
    for i in range(start, stop):
        sums[:], counts[:] = 0, 0
        for entry in range(starts[places[i]], starts[places[i] + 1]):
            for k in range(width):
                value = values[rows[entry], k]
                if not np.isnan(value):
                    sums[k] += value
                    counts[k] += 1
        for k in range(width):
            out[i, k] = sums[k] / counts[k]  # NaN if all are blank
