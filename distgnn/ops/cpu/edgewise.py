"""`reference.edge_states` and `reference.edge_sum`: from nodes to a row for each edge, and back."""

import numpy as np
import torch
from torch import Tensor

from distgnn.ops import threads
from distgnn.ops.block import Block, Norm
from distgnn.ops.cpu import buffers
from distgnn.ops.cpu.aggregation import AHEAD, sum_rows
from distgnn.ops.cpu.lanes import kind_of, rounded, widen
from distgnn.ops.cpu.simd import prefetch_row
from distgnn.ops.cpu.transpose import transposed
from distgnn.ops.jit import Ints, Longs, Matrix, Rows, Vector, address, kernel


def states(block: Block, src: Tensor, dst: Tensor, edges: Tensor | None) -> Tensor:
    out = buffers.empty(block.num_edges, src.shape[1], dtype=block.dtype)
    indptr, arrays = block.indptr.numpy(), (src, dst, out[:0] if edges is None else edges, out)
    threads.over_ranges(_states, indptr, 2 * src.shape[1], indptr, block.indices, *arrays)
    return out


def states_backward(
    block: Block, grad: Tensor, out: Tensor, of_src: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    """The gradients of `src`, if wanted, and of `dst` and `edges`."""
    indptr, width = block.indptr.numpy(), out.shape[1]
    d_dst, d_edges = buffers.empty(block.num_dst, width), buffers.empty(*out.shape, dtype=out.dtype)
    threads.over_ranges(_states_backward, indptr, 2 * width, indptr, grad, out, d_dst, d_edges)
    if not of_src:
        return None, d_dst, d_edges
    by_source = transposed(block, with_edges=True)
    d_src = sum_rows(d_edges, by_source.indptr, by_source.edges.astype(np.int32), torch.float32)
    return d_src, d_dst, d_edges


def sums(block: Block, edges: Tensor, norm: Norm) -> Tensor:
    rows = block.indptr.numpy(), np.arange(block.num_edges, dtype=np.int32)
    by_sum, by_edge = block.scales(norm).dst, _edge_scales(block, norm)
    return sum_rows(edges, *rows, block.dtype, by_sum=by_sum, by_entry=by_edge)


def sums_backward(block: Block, grad: Tensor, norm: Norm, dtype: torch.dtype) -> Tensor:
    """The gradient of `edges`, which are of `dtype`."""
    dst = np.arange(block.num_dst, dtype=np.int32).repeat(np.diff(block.indptr.numpy()))
    by_row, by_edge = block.scales(norm).dst, _edge_scales(block, norm)
    return sum_rows(grad, np.arange(len(dst) + 1), dst, dtype, by_row=by_row, by_entry=by_edge)


def _edge_scales(block: Block, norm: Norm) -> Vector | None:
    """What each edge counts, but for its destination's scale. None means 1."""
    src, weights = block.scales(norm).src, None if block.weights is None else block.weights.numpy()
    if src is None:
        return weights
    name = f"{norm} by edge"
    if name not in block.derived:
        scales = src.numpy().take(block.indices.numpy())
        block.derived[name] = scales if weights is None else scales * weights
    return block.derived[name]


@kernel
def _states(
    start: int,
    stop: int,
    indptr: Longs,
    indices: Ints,
    src: Matrix,
    dst: Matrix,
    edges: Rows,
    out: Rows,
) -> None:
    """`edges` may have no rows. NaN passes through."""
    zero, last_edge = np.float32(0), indptr[stop] - 1
    for i in range(start, stop):
        for edge in range(indptr[i], indptr[i + 1]):
            prefetch_row(address(src, indices[min(edge + AHEAD, last_edge)]), src.strides[0])
            j = indices[edge]
            for column in range(out.shape[1]):
                value = src[j, column] + dst[i, column]
                if len(edges):
                    value += widen(edges[edge, column])
                out[edge, column] = rounded(kind_of(out), zero if value <= 0 else value)


@kernel
def _states_backward(
    start: int, stop: int, indptr: Longs, grad: Rows, out: Rows, d_dst: Matrix, d_edges: Rows
) -> None:
    for i in range(start, stop):
        for column in range(out.shape[1]):
            d_dst[i, column] = 0
        for edge in range(indptr[i], indptr[i + 1]):
            for column in range(out.shape[1]):
                value, state = widen(grad[edge, column]), widen(out[edge, column])
                value = np.float32(0) if state <= 0 else value
                d_edges[edge, column] = rounded(kind_of(d_edges), value)
                d_dst[i, column] += value
