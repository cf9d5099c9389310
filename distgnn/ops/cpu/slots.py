"""Walking a destination's rows, and the softmax over them.

Destination `i` has the *slots* from `indptr[i] + i` on: one for itself, then one for each edge.
Heads go four at a time, one in each lane of a vector, so scratch matrices are [slots, 4].
"""

from typing import Any

import numpy as np

from distgnn.ops.cpu.aggregation import AHEAD
from distgnn.ops.cpu.lanes import FLOAT, exp, if_positive, kind_of, load, store
from distgnn.ops.cpu.simd import head_dots, prefetch_row
from distgnn.ops.jit import Ints, Longs, Matrix, Rows, Vector, address, helper
from distgnn.ops.reference import SLOPE


@helper
def most_slots(indptr: Longs, start: int, stop: int) -> int:
    longest = 0
    for i in range(start, stop):
        longest = max(longest, indptr[i + 1] - indptr[i])
    return longest + 1


@helper
def source(k: int, i: int, indptr: Longs, indices: Ints, own: Ints, x: Rows) -> int:
    """The address of the row in destination `i`'s slot `k`. A later slot's is prefetched."""
    if k:
        edge = indptr[i] + k - 1
        row, coming = indices[edge], indices[min(edge + AHEAD, len(indices) - 1)]
    else:
        row, coming = own[i], own[min(i + 2, len(own) - 1)]
    prefetch_row(address(x, coming), x.strides[0])
    return address(x, row)


@helper
def exponentials(
    i: int, indptr: Longs, stands_for: Vector, edge_weights: Vector, scores: Matrix, out: Matrix
) -> Any:
    """Write the numerators of destination `i`'s softmax to `out`, and return their sum."""
    count = indptr[i + 1] - indptr[i] + 1
    top, total = load(address(scores, 0), 4, 4, FLOAT), load(0, 0, 4, FLOAT)
    for k in range(1, count):
        score = load(address(scores, k), 4, 4, FLOAT)
        top = if_positive(score - top, score, top)
    for k in range(count):
        times = stands_for[i] if k else np.float32(1)
        if k and len(edge_weights):
            times *= edge_weights[indptr[i] + k - 1]
        weight = exp(load(address(scores, k), 4, 4, FLOAT) - top) * times
        store(address(out, k), 4, weight)
        total = total + weight
    return total


@helper
def score_gradients(
    i: int,
    head: int,
    indptr: Longs,
    indices: Ints,
    own: Ints,
    x: Rows,
    grad: Rows,
    alpha: Matrix,
    d_score: Matrix,
    rows: Longs,
    out: Matrix,
) -> Any:
    """Write the gradients of `i`'s raw scores, from `head` on, to `d_score` and to `out`.

    `alpha` holds the weights, negated where a score went through the leaky side of a ReLU. `rows`
    gets the address of `head`'s slice in each slot. Returns the sum of the gradients.
    """
    count, slot = indptr[i + 1] - indptr[i] + 1, indptr[i] + i
    used, width = alpha.shape[1] - head, grad.shape[1] // alpha.shape[1]
    step = x.itemsize * width if x.shape[1] > width else 0
    parts = address(grad, i) + grad.itemsize * width * head
    mean = total = load(0, 0, 4, FLOAT)
    for k in range(count):
        rows[k] = source(k, i, indptr, indices, own, x) + head * step
        d_weight = head_dots(rows[k], kind_of(x), step, parts, kind_of(grad), used, width)
        store(address(out, k), 4, d_weight)
        signed = load(address(alpha, slot + k) + 4 * head, used, 4, FLOAT)
        mean = mean + if_positive(signed, signed, signed * -1.0) * d_weight
    for k in range(count):
        signed = load(address(alpha, slot + k) + 4 * head, used, 4, FLOAT)
        change = load(address(out, k), 4, 4, FLOAT) - mean
        change = change * if_positive(signed, signed, signed * -SLOPE)
        store(address(out, k), 4, change)
        store(address(d_score, slot + k) + 4 * head, used, change)
        total = total + change
    return total
