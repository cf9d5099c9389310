"""`reference.maximum`. The first of the rows that tie wins, and takes the whole gradient."""

import numpy as np
from torch import Tensor

from distgnn.ops import threads
from distgnn.ops.block import Block, Layout
from distgnn.ops.cpu import buffers
from distgnn.ops.cpu.lanes import FLOAT, if_marked, keep_larger, load, store
from distgnn.ops.cpu.simd import GROUP, NARROW, prefetch_row
from distgnn.ops.cpu.slots import source
from distgnn.ops.cpu.transpose import transposed
from distgnn.ops.jit import Ints, Longs, Matrix, address, kernel, prefetch

AHEAD = 4
"""How many edges ahead the backward pass prefetches a destination's two rows."""


def forward(block: Block, x: Tensor, layout: Layout, of_x: bool) -> tuple[Tensor, Tensor]:
    """Also returns, if `x` needs a gradient, a mark for the row that each value came from.

    It is the row's place among those compared. Its number would not do, since edges may repeat.
    """
    width = x.shape[1]
    out = buffers.empty(block.num_dst, width if layout == "add" else 2 * width)
    winners = buffers.empty(block.num_dst if of_x else 0, width)
    edges = block.indptr.numpy(), block.indices, block.dst_rows
    threads.over_ranges(_largest, edges[0], width, *edges, x, winners, out)
    return out, winners


def backward(block: Block, grad: Tensor, winners: Tensor) -> Tensor:
    d_x = buffers.empty(block.num_src, winners.shape[1])
    by_source = transposed(block, with_edges=True)
    arrays = block.indptr, grad, winners, d_x
    threads.over_ranges(_to_winners, by_source.indptr, 2 * d_x.shape[1], *by_source, *arrays)
    return d_x


@kernel
def _largest(
    start: int,
    stop: int,
    indptr: Longs,
    indices: Ints,
    own: Ints,
    x: Matrix,
    winners: Matrix,
    out: Matrix,
) -> None:
    """Where `out` is twice as wide as `x`, its left half is for the own row."""
    width, rows = x.shape[1], np.empty(GROUP, np.int64)
    shift = 4 * (out.shape[1] - width)
    lowest = 1 if shift else 0
    for i in range(start, stop):
        count, target = indptr[i + 1] - indptr[i] + 1, address(out, i) + shift
        for first in range(0, count, GROUP):
            last = min(first + GROUP, count)
            for k in range(first, last):
                rows[k - first] = source(k, i, indptr, indices, own, x)
            for column in range(0, width, NARROW):
                at, left = 4 * column, width - column
                top = marks = load(0, 0, NARROW, FLOAT)
                if first:
                    top = load(target + at, left, NARROW, FLOAT)
                    if len(winners):
                        marks = load(address(winners, i) + at, left, NARROW, FLOAT)
                else:
                    if shift:
                        store(address(out, i) + at, left, load(rows[0] + at, left, NARROW, FLOAT))
                    if lowest < count:
                        top = load(rows[lowest] + at, left, NARROW, FLOAT)
                for k in range(max(first, lowest + 1), last):
                    values = load(rows[np.uint64(k - first)] + at, left, NARROW, FLOAT)
                    top, marks = keep_larger(top, marks, values, k - lowest)
                store(target + at, left, top)
                if len(winners):
                    store(address(winners, i) + at, left, marks)


@kernel
def _to_winners(
    start: int,
    stop: int,
    indptr: Longs,
    dst: Ints,
    edges: Longs,
    own: Ints,
    dst_indptr: Longs,
    grad: Matrix,
    winners: Matrix,
    d_x: Matrix,
) -> None:
    width = d_x.shape[1]
    shift = 4 * (grad.shape[1] - width)
    lowest = 1 if shift else 0
    for j in range(start, stop):
        i, target = own[j], address(d_x, j)
        for column in range(0, width, NARROW):
            at, left = 4 * column, width - column
            total = load(0, 0, NARROW, FLOAT)
            if i >= 0:
                total = load(address(grad, i) + at, left, NARROW, FLOAT)
                if not shift:
                    total = if_marked(load(address(winners, i) + at, left, NARROW, FLOAT), 0, total)
            store(target + at, left, total)
        for entry in range(indptr[j], indptr[j + 1]):
            i, coming = dst[entry], dst[min(entry + AHEAD, len(dst) - 1)]
            prefetch(address(dst_indptr, coming))
            prefetch_row(address(grad, coming) + shift, 4 * width)
            prefetch_row(address(winners, coming), 4 * width)
            mark = edges[entry] - dst_indptr[i] + 1 - lowest
            for column in range(0, width, NARROW):
                at, left = 4 * column, width - column
                marks = load(address(winners, i) + at, left, NARROW, FLOAT)
                won = if_marked(
                    marks, mark, load(address(grad, i) + shift + at, left, NARROW, FLOAT)
                )
                store(target + at, left, load(target + at, left, NARROW, FLOAT) + won)
