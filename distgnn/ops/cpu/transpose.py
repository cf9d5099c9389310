"""A block's edges by source, which lets a backward pass write each row once and without locks."""

from typing import NamedTuple

import numpy as np

from distgnn.ops.block import Block
from distgnn.ops.jit import Ints, Longs, kernel


class Transposed(NamedTuple):
    """Source `j` owns `indptr[j]:indptr[j + 1]` of `dst` and `edges`."""

    indptr: Longs
    dst: Ints
    """The destination of each entry."""
    edges: Longs
    """The position of each entry among the block's edges; empty unless asked for."""
    own: Ints
    """[sources] the destination that each source is, or -1."""


def transposed(block: Block, with_edges: bool = False) -> Transposed:
    name = f"transposed {with_edges}"
    if name not in block.derived:
        result = Transposed(
            np.zeros(block.num_src + 1, np.int64),
            np.empty(block.num_edges, np.int32),
            np.empty(block.num_edges if with_edges else 0, np.int64),
            np.full(block.num_src, -1, np.int32),
        )
        _transpose(block.indptr, block.indices, block.dst_rows, *result)
        block.derived[name] = result
    return block.derived[name]


@kernel
def _transpose(
    indptr: Longs, indices: Ints, dst_rows: Ints, starts: Longs, dst: Ints, edges: Longs, own: Ints
) -> None:
    for j in indices:
        starts[j] += 1
    for j in range(len(own)):
        starts[j + 1] += starts[j]
    # Filling each row from its end leaves `starts` at the beginnings.
    for i in range(len(dst_rows) - 1, -1, -1):
        own[dst_rows[i]] = i
        for edge in range(indptr[i], indptr[i + 1]):
            j = indices[edge]
            starts[j] -= 1
            dst[starts[j]] = i
            if len(edges):
                edges[starts[j]] = edge
