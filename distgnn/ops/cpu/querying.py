"""`reference.attend_to`, in float32. It is laid out like `attention`, with other scores.

The kernels take the queries as [destinations, heads * width], and no rows of `vectors` for none.
"""

import numpy as np
import torch
from torch import Tensor

from distgnn.ops import threads
from distgnn.ops.block import Block
from distgnn.ops.cpu import buffers
from distgnn.ops.cpu.aggregation import or_ones
from distgnn.ops.cpu.lanes import FLOAT, add_product, if_positive, load, store
from distgnn.ops.cpu.simd import NARROW, head_dots, head_sums, prefetch_row
from distgnn.ops.cpu.slots import exponentials, most_slots, score_gradients, source
from distgnn.ops.cpu.transpose import transposed
from distgnn.ops.jit import Ints, Longs, Matrix, Vector, address, kernel, prefetch
from distgnn.ops.reference import SLOPE

AHEAD = 4
"""How many edges ahead the pass by source prefetches a destination's two rows."""


def forward(
    block: Block, x: Tensor, queries: Tensor, vectors: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Also returns the [slots, heads] weights."""
    _, heads, width = queries.shape
    out = buffers.empty(block.num_dst, heads * width)
    alpha = buffers.empty(block.num_dst + block.num_edges, heads)
    edges = block.indptr.numpy(), block.indices, block.dst_rows
    arrays = block.stands_for(), or_ones(block.weights), x, *_matrices(queries, vectors), alpha, out
    threads.over_ranges(_attend_to, edges[0], 2 * heads * width, *edges, *arrays)
    return out, alpha


def backward(
    block: Block,
    grad: Tensor,
    x: Tensor,
    queries: Tensor,
    vectors: Tensor | None,
    alpha: Tensor,
    of_x: bool,
) -> tuple[Tensor | None, Tensor, Tensor | None]:
    """The gradients of `x`, if wanted, and of `queries` and `vectors`."""
    cost, d_score, d_queries = (
        2 * grad.shape[1],
        buffers.empty(*alpha.shape),
        buffers.empty(*grad.shape),
    )
    edges = block.indptr.numpy(), block.indices, block.dst_rows
    arrays = x, *_matrices(queries, vectors), grad, alpha, d_score
    parts = threads.over_ranges(_to_queries, edges[0], cost, *edges, *arrays, d_queries)
    d_x, d_vectors = None, None if vectors is None else torch.from_numpy(np.sum(parts, axis=0))
    if of_x:
        d_x, by_source = buffers.empty(*x.shape), transposed(block, with_edges=True)
        threads.over_ranges(_to_rows, by_source.indptr, cost, *by_source, edges[0], *arrays, d_x)
    return d_x, d_queries.view(queries.shape), d_vectors


def _matrices(queries: Tensor, vectors: Tensor | None) -> tuple[Tensor, Tensor]:
    return queries.flatten(1), queries.new_empty(
        0, queries.shape[2]
    ) if vectors is None else vectors


@kernel
def _attend_to(
    start: int,
    stop: int,
    indptr: Longs,
    indices: Ints,
    own: Ints,
    stands_for: Vector,
    edge_weights: Vector,
    x: Matrix,
    queries: Matrix,
    vectors: Matrix,
    alpha: Matrix,
    out: Matrix,
) -> None:
    heads, width = alpha.shape[1], vectors.shape[1]
    step = 4 * width if x.shape[1] > width else 0
    room = most_slots(indptr, start, stop)
    rows, hidden = np.empty(room, np.int64), np.empty((4, width + NARROW), np.float32)
    scores, weights = np.empty((room, 4), np.float32), np.empty((room, 4), np.float32)
    for i in range(start, stop):
        count, slot = indptr[i + 1] - indptr[i] + 1, indptr[i] + i
        for head in range(0, heads, 4):
            used, query = heads - head, address(queries, i) + 4 * width * head
            for k in range(count):
                rows[k] = source(k, i, indptr, indices, own, x) + head * step
                row, factor = rows[k], query
                if len(vectors):
                    row, factor = address(hidden, 0), address(vectors, head)
                    span = min(used, 4) * width
                    for column in range(0, span, NARROW):
                        at, left = 4 * column, span - column
                        sums = load(rows[k] + at, left, NARROW, FLOAT)
                        sums = sums + load(query + at, left, NARROW, FLOAT)
                        store(row + at, NARROW, if_positive(sums, sums, sums * SLOPE))
                store(
                    address(scores, k), 4, head_dots(row, FLOAT, step, factor, FLOAT, used, width)
                )
            total = exponentials(i, indptr, stands_for, edge_weights, scores, weights)
            for k in range(count):
                weight = load(address(weights, k), 4, 4, FLOAT) / total
                store(address(weights, k), 4, weight)
                store(address(alpha, slot + k) + 4 * head, used, weight)
            target = address(out, i) + 4 * width * head
            head_sums(target, rows, FLOAT, step, weights, count, used, width, False)


@kernel
def _to_queries(
    start: int,
    stop: int,
    indptr: Longs,
    indices: Ints,
    own: Ints,
    x: Matrix,
    queries: Matrix,
    vectors: Matrix,
    grad: Matrix,
    alpha: Matrix,
    d_score: Matrix,
    d_queries: Matrix,
) -> Matrix:
    """Fill `d_score` and `d_queries`. Returns this range's share of the gradient of `vectors`."""
    heads, width = alpha.shape[1], vectors.shape[1]
    step = 4 * width if x.shape[1] > width else 0
    room = most_slots(indptr, start, stop)
    rows, weights = np.empty(room, np.int64), np.empty((room, 4), np.float32)
    d_vectors, zeros = np.zeros((len(vectors), width), np.float32), load(0, 0, NARROW, FLOAT)
    for i in range(start, stop):
        count = indptr[i + 1] - indptr[i] + 1
        for head in range(0, heads, 4):
            score_gradients(i, head, indptr, indices, own, x, grad, alpha, d_score, rows, weights)
            used, part = heads - head, 4 * width * head
            query, target = address(queries, i) + part, address(d_queries, i) + part
            if not len(vectors):
                head_sums(target, rows, FLOAT, step, weights, count, used, width, False)
                continue
            for lane in range(min(used, 4)):
                for column in range(0, width, NARROW):
                    at, left = 4 * (lane * width + column), width - column
                    shift, d_shift, d_vector = load(query + at, left, NARROW, FLOAT), zeros, zeros
                    for k in range(count):
                        sums = load(rows[k] + at, left, NARROW, FLOAT) + shift
                        change = if_positive(sums, zeros + 1, zeros + SLOPE) * weights[k, lane]
                        d_shift, d_vector = d_shift + change, add_product(d_vector, change, sums)
                    vector, to = address(vectors, head) + at, address(d_vectors, head) + at
                    store(target + at, left, d_shift * load(vector, left, NARROW, FLOAT))
                    store(to, left, d_vector + load(to, left, NARROW, FLOAT))
    return d_vectors


@kernel
def _to_rows(
    start: int,
    stop: int,
    indptr: Longs,
    dst: Ints,
    edges: Longs,
    own: Ints,
    dst_indptr: Longs,
    x: Matrix,
    queries: Matrix,
    vectors: Matrix,
    grad: Matrix,
    alpha: Matrix,
    d_score: Matrix,
    d_x: Matrix,
) -> None:
    heads, width = alpha.shape[1], vectors.shape[1]
    step, zeros = 4 * width if x.shape[1] > width else 0, load(0, 0, NARROW, FLOAT)
    # Masked stores are slow before AVX-512. With room to spare, the sums need none.
    padded = -(-width // NARROW) * NARROW
    sums = np.zeros((heads if step else 1, padded), np.float32)
    for j in range(start, stop):
        # The entry before the first stands for the source's own slot.
        for entry in range(indptr[j] - (own[j] >= 0), indptr[j + 1]):
            if entry < indptr[j]:
                i = own[j]
                slot = dst_indptr[i] + i
            else:
                i, ahead = dst[entry], min(entry + AHEAD, len(dst) - 1)
                slot, coming = edges[entry] + i + 1, dst[ahead]
                prefetch(address(alpha, edges[ahead] + coming + 1))
                prefetch(address(d_score, edges[ahead] + coming + 1))
                prefetch_row(address(grad, coming), grad.strides[0])
                prefetch_row(address(queries, coming), grad.strides[0])
            for head in range(heads):
                weight, change = alpha[slot, head], d_score[slot, head]
                for column in range(0, width, NARROW):
                    at, left = 4 * (head * width + column), width - column
                    slope = load(address(queries, i) + at, left, NARROW, FLOAT)
                    if len(vectors):
                        side = slope + load(address(x, j) + at, left, NARROW, FLOAT)
                        vector = load(address(vectors, 0) + at, left, NARROW, FLOAT)
                        slope = if_positive(side, vector, vector * SLOPE)
                    to = address(sums, head if step else 0) + 4 * column
                    total = add_product(load(to, NARROW, NARROW, FLOAT), slope, change)
                    grads = load(address(grad, i) + at, left, NARROW, FLOAT)
                    store(to, NARROW, add_product(total, grads, weight))
        for head in range(len(sums)):
            for column in range(0, width, NARROW):
                to, total = (
                    address(d_x, j) + step * head + 4 * column,
                    address(sums, head) + 4 * column,
                )
                store(to, width - column, load(total, NARROW, NARROW, FLOAT))
                store(total, NARROW, zeros)
