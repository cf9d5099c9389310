"""`reference.attend`. Scores, softmax and sums are made while a destination's rows are in cache.

`slots` says how they are laid out.
"""

import numpy as np
import torch
from torch import Tensor

from distgnn.ops import threads
from distgnn.ops.block import Block
from distgnn.ops.cpu import buffers
from distgnn.ops.cpu.aggregation import or_ones
from distgnn.ops.cpu.lanes import FLOAT, if_positive, kind_of, load, store
from distgnn.ops.cpu.simd import (
    head_dots,
    head_sums,
    prefetch_row,
    settle,
    sum_address,
    weighted_sum,
)
from distgnn.ops.cpu.slots import exponentials, most_slots, score_gradients, source
from distgnn.ops.cpu.transpose import transposed
from distgnn.ops.jit import Ints, Longs, Matrix, Rows, Vector, address, kernel
from distgnn.ops.reference import SLOPE


def forward(block: Block, x: Tensor, a_src: Tensor, a_dst: Tensor) -> tuple[Tensor, Tensor]:
    """Also returns the [slots, heads] weights, negated where the score was on the leaky side."""
    out = buffers.empty(block.num_dst, a_src.numel(), dtype=block.dtype)
    alpha = buffers.empty(block.num_dst + block.num_edges, len(a_src))
    edges = block.indptr.numpy(), block.indices, block.dst_rows
    arrays = block.stands_for(), or_ones(block.weights), x, a_src, a_dst, alpha, out
    threads.over_ranges(_attend, edges[0], 2 * a_src.numel(), *edges, *arrays)
    return out, alpha


def backward(
    block: Block, grad: Tensor, x: Tensor, a_src: Tensor, a_dst: Tensor, alpha: Tensor, of_x: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    """The gradients of `x`, if wanted, and of `a_src` and `a_dst`."""
    cost = 2 * a_src.numel()
    d_score, d_own = buffers.empty(*alpha.shape), buffers.empty(block.num_dst, len(a_src))
    edges = block.indptr.numpy(), block.indices, block.dst_rows
    parts = threads.over_ranges(
        _by_destination, edges[0], cost, *edges, x, grad, alpha, d_score, d_own
    )
    d_src, d_dst = torch.from_numpy(np.sum(parts, axis=0)).chunk(2)
    if not of_x:
        return None, d_src, d_dst
    d_x = buffers.empty(*x.shape, dtype=x.dtype)
    by_source = transposed(block, with_edges=True)
    arrays = block.indptr, grad, a_src, a_dst, alpha, d_score, d_own, d_x
    threads.over_ranges(_by_source, by_source.indptr, cost, *by_source, *arrays)
    return d_x, d_src, d_dst


@kernel
def _attend(
    start: int,
    stop: int,
    indptr: Longs,
    indices: Ints,
    own: Ints,
    stands_for: Vector,
    edge_weights: Vector,
    x: Rows,
    a_src: Matrix,
    a_dst: Matrix,
    alpha: Matrix,
    out: Rows,
) -> None:
    (heads, width), kind = a_src.shape, kind_of(x)
    step = x.itemsize * width if x.shape[1] > width else 0
    room = most_slots(indptr, start, stop)
    rows, sums = np.empty(room, np.int64), np.empty(out.shape[1], np.float32)
    scores, weights = np.empty((room, 4), np.float32), np.empty((room, 4), np.float32)
    for i in range(start, stop):
        count, slot = indptr[i + 1] - indptr[i] + 1, indptr[i] + i
        for head in range(0, heads, 4):
            used, itself = heads - head, address(x, own[i]) + head * step
            offset = head_dots(itself, kind, step, address(a_dst, head), FLOAT, used, width)
            for k in range(count):
                rows[k] = source(k, i, indptr, indices, own, x) + head * step
                score = offset + head_dots(
                    rows[k], kind, step, address(a_src, head), FLOAT, used, width
                )
                store(address(scores, k), 4, if_positive(score, score, score * SLOPE))
            total = exponentials(i, indptr, stands_for, edge_weights, scores, weights)
            for k in range(count):
                weight = load(address(weights, k), 4, 4, FLOAT) / total
                store(address(weights, k), 4, weight)
                signed = if_positive(load(address(scores, k), 4, 4, FLOAT), weight, weight * -1.0)
                store(address(alpha, slot + k) + 4 * head, used, signed)
            target = sum_address(out, i, sums) + 4 * width * head
            head_sums(target, rows, kind, step, weights, count, used, width, False)
        settle(out, i, sums)


@kernel
def _by_destination(
    start: int,
    stop: int,
    indptr: Longs,
    indices: Ints,
    own: Ints,
    x: Rows,
    grad: Rows,
    alpha: Matrix,
    d_score: Matrix,
    d_own: Matrix,
) -> Matrix:
    """Fill `d_score`, the gradient of each raw score, and `d_own`, its sum for each destination.

    Returns this range's share of the gradient of `a_src`, stacked on that of `a_dst`.
    """
    heads, kind = alpha.shape[1], kind_of(x)
    width = grad.shape[1] // heads
    step = x.itemsize * width if x.shape[1] > width else 0
    room = most_slots(indptr, start, stop)
    rows, weights = np.empty(room, np.int64), np.empty((room, 4), np.float32)
    d_a = np.zeros((2 * heads, width), np.float32)
    for i in range(start, stop):
        count = indptr[i + 1] - indptr[i] + 1
        for head in range(0, heads, 4):
            used = heads - head
            total = score_gradients(
                i, head, indptr, indices, own, x, grad, alpha, d_score, rows, weights
            )
            head_sums(address(d_a, head), rows, kind, step, weights, count, used, width, True)
            store(address(d_own, i) + 4 * head, used, total)
            store(address(weights, 0), 4, total)
            head_sums(address(d_a, heads + head), rows, kind, step, weights, 1, used, width, True)
    return d_a


@kernel
def _by_source(
    start: int,
    stop: int,
    indptr: Longs,
    dst: Ints,
    edges: Longs,
    own: Ints,
    dst_indptr: Longs,
    grad: Rows,
    a_src: Matrix,
    a_dst: Matrix,
    alpha: Matrix,
    d_score: Matrix,
    d_own: Matrix,
    d_x: Rows,
) -> None:
    heads, width = a_src.shape
    sliced = d_x.shape[1] > width
    room = most_slots(indptr, start, stop) * heads
    rows, weights = np.empty(room, np.int64), np.empty(room, np.float32)
    vectors, factors = np.empty(2 * heads, np.int64), np.empty(2 * heads, np.float32)
    sums = np.empty(d_x.shape[1], np.float32)
    for j in range(start, stop):
        i, count, used = own[j], 0, 0
        for head in range(heads):
            at, total = grad.itemsize * width * head, np.float32(0)
            for entry in range(indptr[j], indptr[j + 1]):
                coming = dst[min(entry + 2, len(dst) - 1)]
                prefetch_row(address(grad, coming) + at, grad.itemsize * width)
                slot = edges[entry] + dst[entry] + 1
                rows[count], weights[count] = address(grad, dst[entry]) + at, abs(alpha[slot, head])
                total += d_score[slot, head]
                count += 1
            if i >= 0:
                slot = dst_indptr[i] + i
                rows[count], weights[count] = address(grad, i) + at, abs(alpha[slot, head])
                vectors[used], factors[used] = address(a_dst, head), d_own[i, head]
                total += d_score[slot, head]
                count, used = count + 1, used + 1
            vectors[used], factors[used] = address(a_src, head), total
            used += 1
            # Heads that read the same row add up in one sum.
            if sliced or head == heads - 1:
                target = sum_address(d_x, j, sums) + 4 * width * head * sliced
                weighted_sum(target, vectors, FLOAT, factors, used, width, False)
                weighted_sum(target, rows, kind_of(grad), weights, count, width, True)
                count, used = 0, 0
        settle(d_x, j, sums)
