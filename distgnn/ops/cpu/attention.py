"""`reference.attend`. Scores, softmax and sums are made while a destination's rows are in cache.

Destination `i` has the *slots* from `indptr[i] + i` on: one for itself, then one for each edge.
"""

import numpy as np
import torch
from torch import Tensor

from distgnn.ops import threads
from distgnn.ops.block import Block
from distgnn.ops.cpu import buffers
from distgnn.ops.cpu.aggregation import AHEAD
from distgnn.ops.cpu.simd import dot, prefetch_row, weighted_sum
from distgnn.ops.cpu.transpose import transposed
from distgnn.ops.jit import Ints, Longs, Matrix, Vector, address, helper, kernel
from distgnn.ops.reference import SLOPE


def forward(block: Block, x: Tensor, a_src: Tensor, a_dst: Tensor) -> tuple[Tensor, Tensor]:
    """Also returns the [slots, heads] weights, negated where the score was on the leaky side."""
    out = buffers.empty(block.num_dst, a_src.numel())
    alpha = buffers.empty(block.num_dst + block.num_edges, len(a_src))
    edges = block.indptr.numpy(), block.indices, block.dst_rows
    arrays = block.stands_for(), x, a_src, a_dst, alpha, out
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
    d_x = buffers.empty(*x.shape)
    by_source = transposed(block, with_edges=True)
    arrays = block.indptr, grad, a_src, a_dst, alpha, d_score, d_own, d_x
    threads.over_ranges(_by_source, by_source.indptr, cost, *by_source, *arrays)
    return d_x, d_src, d_dst


@helper
def _longest(indptr: Longs, start: int, stop: int) -> int:
    longest = 0
    for i in range(start, stop):
        longest = max(longest, indptr[i + 1] - indptr[i])
    return longest


@helper
def _list_rows(rows: Longs, i: int, indptr: Longs, indices: Ints, own: Ints, x: Matrix) -> int:
    """Put the addresses of destination `i` and its sources in `rows`, and count them."""
    prefetch_row(address(x, own[min(i + 2, len(own) - 1)]), x.shape[1])
    rows[0] = address(x, own[i])
    count = 1
    for edge in range(indptr[i], indptr[i + 1]):
        prefetch_row(address(x, indices[min(edge + AHEAD, len(indices) - 1)]), x.shape[1])
        rows[count] = address(x, indices[edge])
        count += 1
    return count


@kernel
def _attend(
    start: int,
    stop: int,
    indptr: Longs,
    indices: Ints,
    own: Ints,
    stands_for: Vector,
    x: Matrix,
    a_src: Matrix,
    a_dst: Matrix,
    alpha: Matrix,
    out: Matrix,
) -> None:
    heads, width = a_src.shape
    head_step = 4 * width if x.shape[1] > width else 0
    room = _longest(indptr, start, stop) + 1
    rows, scores = np.empty(room, np.int64), np.empty(room, np.float32)
    weights = np.empty(room, np.float32)
    for i in range(start, stop):
        count, slot = _list_rows(rows, i, indptr, indices, own, x), indptr[i] + i
        for head in range(heads):
            offset = dot(rows[0], address(a_dst, head), width)
            top = np.float32(-np.inf)
            for k in range(count):
                score = offset + dot(rows[k], address(a_src, head), width)
                scores[k] = score * (np.float32(1) if score > 0 else np.float32(SLOPE))
                top = max(top, scores[k])
            total = np.float32(0)
            for k in range(count):
                weights[k] = np.exp(scores[k] - top) * (stands_for[i] if k else np.float32(1))
                total += weights[k]
            for k in range(count):
                weights[k] /= total
                alpha[slot + k, head] = weights[k] if scores[k] > 0 else -weights[k]
            weighted_sum(address(out, i) + 4 * width * head, rows, weights, count, width, False)
            for k in range(count if head_step else 0):
                rows[k] += head_step


@kernel
def _by_destination(
    start: int,
    stop: int,
    indptr: Longs,
    indices: Ints,
    own: Ints,
    x: Matrix,
    grad: Matrix,
    alpha: Matrix,
    d_score: Matrix,
    d_own: Matrix,
) -> Matrix:
    """Fill `d_score`, the gradient of each raw score, and `d_own`, its sum for each destination.

    Returns this range's share of the gradient of `a_src`, stacked on that of `a_dst`.
    """
    heads = alpha.shape[1]
    width = grad.shape[1] // heads
    head_step = 4 * width if x.shape[1] > width else 0
    room = _longest(indptr, start, stop) + 1
    rows, weights = np.empty(room, np.int64), np.empty(room, np.float32)
    d_a = np.zeros((2 * heads, width), np.float32)
    for i in range(start, stop):
        count, slot = _list_rows(rows, i, indptr, indices, own, x), indptr[i] + i
        for head in range(heads):
            mean, total = np.float32(0), np.float32(0)
            for k in range(count):
                weights[k] = dot(rows[k], address(grad, i) + 4 * width * head, width)
                mean += abs(alpha[slot + k, head]) * weights[k]
            for k in range(count):
                signed = alpha[slot + k, head]
                weights[k] = (weights[k] - mean) * max(signed, signed * np.float32(-SLOPE))
                d_score[slot + k, head] = weights[k]
                total += weights[k]
            weighted_sum(address(d_a, head), rows, weights, count, width, True)
            d_own[i, head] = weights[0] = total
            weighted_sum(address(d_a, heads + head), rows, weights, 1, width, True)
            for k in range(count if head_step else 0):
                rows[k] += head_step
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
    grad: Matrix,
    a_src: Matrix,
    a_dst: Matrix,
    alpha: Matrix,
    d_score: Matrix,
    d_own: Matrix,
    d_x: Matrix,
) -> None:
    heads, width = a_src.shape
    sliced = d_x.shape[1] > width
    room = (_longest(indptr, start, stop) + 3) * heads
    rows, weights = np.empty(room, np.int64), np.empty(room, np.float32)
    for j in range(start, stop):
        i, count = own[j], 0
        for head in range(heads):
            at, total = 4 * width * head, np.float32(0)
            for entry in range(indptr[j], indptr[j + 1]):
                prefetch_row(address(grad, dst[min(entry + 2, len(dst) - 1)]) + at, width)
                slot = edges[entry] + dst[entry] + 1
                rows[count], weights[count] = address(grad, dst[entry]) + at, abs(alpha[slot, head])
                total += d_score[slot, head]
                count += 1
            if i >= 0:
                slot = dst_indptr[i] + i
                rows[count], weights[count] = address(grad, i) + at, abs(alpha[slot, head])
                rows[count + 1], weights[count + 1] = address(a_dst, head), d_own[i, head]
                total += d_score[slot, head]
                count += 2
            rows[count], weights[count] = address(a_src, head), total
            count += 1
            # Heads that read the same row add up in one sum.
            if sliced or head == heads - 1:
                weighted_sum(address(d_x, j) + at * sliced, rows, weights, count, width, False)
                count = 0
