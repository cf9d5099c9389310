"""What every reader returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


@dataclass(frozen=True)
class Source:
    """A checked graph in the user's own order. A node's *position* is its row in `ids`.

    Attributes:
        ids: [nodes] the user's ids, in their own type; unique, never null, at least one.
        src, dst: [edges] positions. Every edge given is here: duplicates and self-loops too.
        labels: [nodes] the user's labels, in their own type; null where a node has none. None if
            the graph has no labels.
        split: [nodes] positions in `SPLITS`, -1 where a node is in none. None if no split is given.
        feature_columns: the name and width of each column that makes up the features, in order.
        features: streams the features in position order, as finite, C-contiguous
            [rows, total width] pieces of some tens of MB. Bad values raise `UserError` on the way.
            Never called if there are no feature columns.
    """

    ids: pa.Array
    src: NDArray[np.int32]
    dst: NDArray[np.int32]
    labels: pa.Array | None
    split: NDArray[np.int8] | None
    feature_columns: tuple[tuple[str, int], ...]
    features: Callable[[], Iterator[NDArray[np.float32]]]
