"""A block's edges by source, which lets a backward pass write each row once and without locks."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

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
        own = np.full(block.num_src, -1, np.int32)
        own[block.dst_rows.numpy()] = np.arange(block.num_dst, dtype=np.int32)
        by_source = transpose(block.indptr, block.indices, block.num_src, with_edges)
        block.derived[name] = Transposed(*by_source, own)
    return block.derived[name]


def transpose(
    indptr: Tensor, indices: Tensor, columns: int, with_edges: bool
) -> tuple[Longs, Ints, Longs]:
    """The first three fields of `Transposed`."""
    starts, dst = np.zeros(columns + 1, np.int64), np.empty(len(indices), np.int32)
    edges = np.empty(len(indices) if with_edges else 0, np.int64)
    _transpose(indptr, indices, starts, dst, edges)
    return starts, dst, edges


@kernel
def _transpose(indptr: Longs, indices: Ints, starts: Longs, dst: Ints, edges: Longs) -> None:
    for j in indices:
        starts[j] += 1
    for j in range(len(starts) - 1):
        starts[j + 1] += starts[j]
    # Filling each row from its end leaves `starts` at the beginnings.
    for i in range(len(indptr) - 2, -1, -1):
        for edge in range(indptr[i], indptr[i + 1]):
            j = indices[edge]
            starts[j] -= 1
            dst[starts[j]] = i
            if len(edges):
                edges[starts[j]] = edge
