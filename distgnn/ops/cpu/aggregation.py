"""`reference.aggregate`. Its backward pass is the same kernel on the transposed block."""

import numpy as np
import torch
from torch import Tensor

from distgnn.ops import threads
from distgnn.ops.block import Block, Layout, Norm
from distgnn.ops.cpu import buffers
from distgnn.ops.cpu.lanes import kind_of
from distgnn.ops.cpu.simd import GROUP, prefetch_row, settle, sum_address, weighted_sum
from distgnn.ops.cpu.transpose import transposed
from distgnn.ops.jit import Ints, Longs, Rows, Vector, address, kernel, prefetch

AHEAD = 12
"""How many edges ahead a source's row is prefetched."""
_ONES, _NO_ROWS = np.empty(0, np.float32), np.empty(0, np.int32)


def or_ones(scales: Tensor | Vector | None) -> Tensor | Vector:
    """Kernels take an empty vector for one of ones."""
    return _ONES if scales is None else scales


def forward(block: Block, x: Tensor, norm: Norm, layout: Layout) -> Tensor:
    width = x.shape[1] // 2 if layout == "split" else x.shape[1]
    out = buffers.empty(
        block.num_dst, 2 * width if layout == "concat" else width, dtype=block.dtype
    )
    dst, src, own = block.scales(norm)
    edges = block.indptr.numpy(), block.indices, block.dst_rows
    scales = dst, or_ones(src), own, or_ones(block.weights)
    threads.over_ranges(_aggregate, edges[0], width, *edges, *scales, x, out)
    return out


def backward(block: Block, grad: Tensor, norm: Norm, columns: int, dtype: torch.dtype) -> Tensor:
    """The gradient of an `x` that has so many `columns` of `dtype`."""
    out = buffers.empty(block.num_src, columns, dtype=dtype)
    dst, src, own = block.scales(norm)
    by_source = transposed(block, with_edges=block.weights is not None)
    weights = _ONES if block.weights is None else block.weights.numpy()[by_source.edges]
    own_by_source = np.zeros(block.num_src, np.float32)
    own_by_source[block.dst_rows.numpy()] = own.numpy()
    edges = by_source.indptr, by_source.dst, by_source.own
    scales = or_ones(src), dst, own_by_source, weights
    threads.over_ranges(_aggregate, edges[0], columns, *edges, *scales, grad, out)
    return out


def sum_rows(
    x: Tensor,
    indptr: Longs,
    rows: Ints,
    dtype: torch.dtype,
    by_sum: Tensor | None = None,
    by_row: Tensor | None = None,
    by_entry: Vector | None = None,
) -> Tensor:
    """Sum `i` is of `x[rows[indptr[i]:indptr[i + 1]]]`. Each term is scaled `by` what is given."""
    out = buffers.empty(len(indptr) - 1, x.shape[1], dtype=dtype)
    scales = or_ones(by_sum), or_ones(by_row), _ONES, or_ones(by_entry)
    threads.over_ranges(_aggregate, indptr, x.shape[1], indptr, rows, _NO_ROWS, *scales, x, out)
    return out


@kernel
def _aggregate(
    start: int,
    stop: int,
    indptr: Longs,
    indices: Ints,
    own: Ints,
    row_scale: Vector,
    column_scale: Vector,
    own_scale: Vector,
    edge_scale: Vector,
    x: Rows,
    out: Rows,
) -> None:
    """Where `x` or `out` is twice as wide as the other, its right half is for the neighbours.

    A row of `out` has no own row where `own` is -1 or empty.
    """
    width = min(x.shape[1], out.shape[1])
    kind, size, sums = kind_of(x), x.itemsize * width, np.empty(out.shape[1], np.float32)
    x_shift, out_shift = x.itemsize * x.shape[1] - size, 4 * (out.shape[1] - width)
    rows, weights = np.empty(GROUP, np.int64), np.empty(GROUP, np.float32)
    last_edge = indptr[stop] - 1
    for i in range(start, stop):
        count, add, target = 0, False, sum_address(out, i, sums)
        if len(own):
            coming = own[min(i + 2, stop - 1)]
            if coming >= 0:
                prefetch_row(address(x, coming), size)
            rows[0], weights[0], count = address(x, own[i]), own_scale[i], int(own[i] >= 0)
        if out_shift:
            weighted_sum(target, rows, kind, weights, count, width, add)
            count = 0
        scale = row_scale[i] if len(row_scale) else np.float32(1)
        edge, end = indptr[i], indptr[i + 1]
        while edge < end or not add:
            while edge < end and count < GROUP:
                coming = indices[min(edge + AHEAD, last_edge)]
                prefetch_row(address(x, coming) + x_shift, size)
                rows[count], weights[count] = address(x, indices[edge]) + x_shift, scale
                if len(column_scale):
                    prefetch(address(column_scale, coming))
                    weights[count] *= column_scale[indices[edge]]
                if len(edge_scale):
                    weights[count] *= edge_scale[edge]
                count, edge = count + 1, edge + 1
            weighted_sum(target + out_shift, rows, kind, weights, count, width, add)
            count, add = 0, True
        settle(out, i, sums)
