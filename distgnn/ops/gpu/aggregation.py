"""`reference.aggregate`. Its backward pass is the same kernel on the transposed block."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr

from distgnn.ops.block import Block, Layout, Norm
from distgnn.ops.gpu.jit import (
    Pointer,
    Size,
    below,
    kernel,
    lookup,
    read,
    span_of,
    tile_of,
    tiling,
    write,
)
from distgnn.ops.gpu.transpose import transposed

COLUMNS = 256
"""The most in a tile."""
TILES = {False: (8, 2, 5), True: (16, 4, 1)}
"""By direction: the values for each thread, the warps, and the edges that are read at once."""


def forward(block: Block, x: Tensor, norm: Norm, layout: Layout) -> Tensor:
    width = x.shape[1] // 2 if layout == "split" else x.shape[1]
    out = x.new_empty(block.num_dst, 2 * width if layout == "concat" else width, dtype=block.dtype)
    dst, src, own = block.scales(norm)
    edges = block.indptr, block.indices, block.dst_rows
    return _launch(x, out, False, *edges, dst, src, own, block.weights)


def backward(block: Block, grad: Tensor, norm: Norm, columns: int, dtype: torch.dtype) -> Tensor:
    """The gradient of an `x` that has so many `columns` of `dtype`."""
    out = grad.new_empty(block.num_src, columns, dtype=dtype)
    dst, src, own = block.scales(norm)
    edges = transposed(block)
    weights = None if block.weights is None else block.weights[edges.edges]
    return _launch(grad, out, True, edges.indptr, edges.dst, edges.own, src, dst, own, weights)


def _launch(x: Tensor, out: Tensor, back: bool, *arrays: Tensor | None) -> Tensor:
    width, (values, warps, edges) = min(x.shape[1], out.shape[1]), TILES[back]
    tiles = tiling(min(width, COLUMNS), values, warps)
    grid = triton.cdiv(len(out), tiles["ROWS"]), triton.cdiv(width, tiles["SPAN"])
    _aggregate(grid, x, out, *arrays, len(out), x.shape[1], out.shape[1], back, edges, **tiles)
    return out


@kernel
def _aggregate(
    x: Pointer,
    out: Pointer,
    indptr: Pointer,
    indices: Pointer,
    own: Pointer,
    row_scale: Pointer,
    column_scale: Pointer,
    own_scale: Pointer,
    edge_scale: Pointer,
    count: Size,
    INPUTS: constexpr,
    OUTPUTS: constexpr,
    BACK: constexpr,
    EDGES: constexpr,
    ROWS: constexpr,
    SPAN: constexpr,
) -> None:
    """Where `x` or `out` is twice as wide as the other, its right half is for the neighbours."""
    WIDTH: constexpr = INPUTS if INPUTS < OUTPUTS else OUTPUTS
    rows = below(tile_of(tl.program_id(0), ROWS), count)
    columns = tl.program_id(1) * SPAN + tl.arange(0, SPAN)
    first, degree = span_of(indptr, rows)
    itself = lookup(own, rows, -1)
    mine = read(x, itself, columns, INPUTS, WIDTH).to(tl.float32)
    mine *= lookup(own_scale, itself if BACK else rows, 0.0)[:, None]
    total = tl.zeros((ROWS, SPAN), tl.float32)
    for turn in range(0, tl.max(degree), EDGES):
        for k in tl.static_range(EDGES):
            source = tl.load(indices + first + turn + k, turn + k < degree, -1)
            row = read(x + (INPUTS - WIDTH), source, columns, INPUTS, WIDTH).to(tl.float32)
            if column_scale is not None:
                row *= lookup(column_scale, source, 0.0)[:, None]
            if edge_scale is not None:
                row *= tl.load(edge_scale + first + turn + k, turn + k < degree, 0.0)[:, None]
            total += row
    if row_scale is not None:
        total *= lookup(row_scale, rows, 0.0)[:, None]
    if OUTPUTS > WIDTH:
        write(out, rows, columns, mine, OUTPUTS, WIDTH)
    else:
        total += mine
    write(out + (OUTPUTS - WIDTH), rows, columns, total, OUTPUTS, WIDTH)
