"""What every reader returns."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distgnn.store.encoding import Encoding
from distgnn.store.scaling import Rows


class Features(NamedTuple):
    """
    Attributes:
        columns: the name and width of each column that makes up the features, in order.
        stream: yields the features in position order, as [rows, total width] float32 pieces of
            some tens of MB: all C-contiguous, or all CSR with sorted, distinct entries. NaN stands
            for a blank, and nothing is infinite. Bad values raise `UserError` on the way.
        encodings: of those `columns` that do not hold the user's own numbers.
    """

    columns: tuple[tuple[str, int], ...] = ()
    stream: Callable[[], Iterator[Rows]] = lambda: iter(())
    encodings: Mapping[str, Encoding] = {}

    @property
    def width(self) -> int:
        return sum(width for _, width in self.columns)

    def sparse(self) -> Any:
        """All rows, as one `csr_array` of the values that are not zero."""
        from scipy.sparse import csr_array, vstack

        whole = vstack([csr_array(piece) for piece in self.stream()], "csr")
        whole.eliminate_zeros()
        return whole


class Edges(NamedTuple):
    """Every edge given, between positions: repeats and self-loops too.

    `weights` are finite and not negative, or None if the graph has none.
    """

    src: NDArray[np.int32]
    dst: NDArray[np.int32]
    weights: NDArray[np.float32] | None = None

    def weighty(self) -> "Edges":
        """Without the edges of weight 0."""
        if self.weights is None or self.weights.all():
            return self
        kept = self.weights > 0
        return Edges(self.src[kept], self.dst[kept], self.weights[kept])


NO_EDGES = Edges(np.empty(0, np.int32), np.empty(0, np.int32))


class EdgeData(NamedTuple):
    """As in a `Source`, with a row for each of its `Edges`, in their order."""

    labels: pa.Array | None = None
    split: NDArray[np.int8] | None = None
    features: Features = Features()


class Graphs(NamedTuple):
    """Of a source that is many graphs. No edge joins two, and each has a node.

    Attributes:
        of: [nodes] the position of each node's graph.
        ids, labels, split: [graphs] as in a `Source`.
    """

    of: NDArray[np.int32]
    ids: pa.Array
    labels: pa.Array | None = None
    split: NDArray[np.int8] | None = None


@dataclass(frozen=True)
class Source:
    """A checked graph in the user's own order. A node's *position* is its row in `ids`.

    Attributes:
        ids: [nodes] the user's ids, in their own type; unique, never null, at least one.
        labels: [nodes] the user's labels, in their own type; null where a node has none. None if
            the graph has no labels. `Labelling` lists the types.
        split: [nodes] positions in `SPLITS`, -1 where a node is in none. None if no split is given.
        passed_on: those of the options `label` and `split` that the edge or graph table took.
    """

    ids: pa.Array
    edges: Edges
    labels: pa.Array | None = None
    split: NDArray[np.int8] | None = None
    features: Features = Features()
    edge_data: EdgeData = EdgeData()
    graphs: Graphs | None = None
    passed_on: tuple[str, ...] = ()
