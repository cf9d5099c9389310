"""Products with a factor that ReLU and dropout have left mostly zeros.

The zeros fall at random, so BLAS cannot skip them. Here the bits of a word mark the nonzeros among
64 terms of a sum, whose rows of the other factor are packed to stay in the first-level cache.
"""

from functools import cached_property

import numpy as np
import torch

from distgnn.ops.cpu import buffers
from distgnn.ops.cpu.lanes import FLOAT, add_product, load, lowest_bit, store
from distgnn.ops.cpu.simd import WIDE
from distgnn.ops.jit import Longs, Matrix, Rows, Vector, address, helper, kernel

DENSEST = 0.35 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 0.55
"""With a larger share of nonzeros, BLAS is faster."""
TERMS = 64
ROWS = 128
"""The rows of an input's gradient that are summed at a time."""


def pays(x: Rows) -> bool:
    """By a sample of its rows."""
    sample = x[:: 1 + len(x) // 16]
    return x.itemsize == 4 and int(np.count_nonzero(sample)) < DENSEST * sample.size


class Products:
    """As `dense` has them with BLAS."""

    def __init__(self, weight: Matrix) -> None:
        groups, inputs, outputs = weight.shape
        self._sums = buffers.aligned(groups * -(-inputs // WIDE) * outputs * WIDE)
        self._sums[:], self._weight = 0, weight

    @cached_property
    def _transposed(self) -> Matrix:
        return np.ascontiguousarray(self._weight.mT).reshape(-1, self._weight.shape[1])

    def add(self, x: Matrix, grad: Matrix, d_x: Matrix | None) -> None:
        groups, _, outputs = self._weight.shape
        _add_weights(x, grad, groups, outputs, self._sums)
        if d_x is not None:
            multiply(grad, self._transposed, groups, d_x)

    @property
    def d_weight(self) -> Matrix:
        groups, inputs, outputs = self._weight.shape
        pieces = self._sums.reshape(groups, -1, outputs, WIDE).swapaxes(2, 3)
        # A view would keep the strides of the padding, which DDP warns of.
        return pieces.reshape(groups, -1, outputs)[:, :inputs].copy()


@helper
def _aligned(memory: Vector) -> int:
    return (address(memory, 0) + 63) & -64


@helper
def _pack(panel: int, rows: Matrix, first: int, count: int, column: int, used: int) -> None:
    for k in range(count):
        values = load(address(rows, first + k) + 4 * column, used, WIDE, FLOAT)
        store(panel + 4 * WIDE * k, WIDE, values)


@helper
def _add(out: int, word: int, panel: int, factors: Vector, first: int, step: int) -> None:
    """For each bit `k` of `word`, add row `k` of `panel`, times `factors[first + k * step]`."""
    sums = load(out, WIDE, WIDE, FLOAT)
    while word:
        k, word = lowest_bit(word), word & (word - 1)
        row = load(panel + 4 * WIDE * k, WIDE, WIDE, FLOAT)
        sums = add_product(sums, row, factors[np.uint64(first + k * step)])
    store(out, WIDE, sums)


@kernel
def _add_weights(x: Matrix, grad: Matrix, groups: int, outputs: int, sums: Vector) -> None:
    """Add each group's `x.T @ grad` to `sums`."""
    inputs, factors = x.shape[1] // groups, grad.reshape(-1)
    words, memory = np.empty(groups * outputs, np.int64), np.empty((TERMS + 1) * WIDE, np.float32)
    for first in range(0, len(x), TERMS):
        count, out, panel = min(TERMS, len(x) - first), address(sums, 0), _aligned(memory)
        words[:] = 0
        for k in range(count):
            row = grad[first + k]
            for column in range(len(words)):
                words[column] |= np.int64(row[column] != 0) << k
        for group in range(groups):
            for start in range(0, inputs, WIDE):
                _pack(panel, x, first, count, group * inputs + start, inputs - start)
                for column in range(group * outputs, (group + 1) * outputs):
                    at = first * grad.shape[1] + column
                    _add(out, words[column], panel, factors, at, grad.shape[1])
                    out += 4 * WIDE


@helper
def _mark(grad: Matrix, first: int, count: int, column: int, terms: int, words: Longs) -> None:
    for i in range(count):
        word = np.int64(0)
        for k in range(np.uint64(terms)):
            word |= np.int64(grad[np.uint64(first + i), np.uint64(column) + k] != 0) << np.int64(k)
        words[i] = word


@kernel
def multiply(grad: Matrix, weight: Matrix, groups: int, d_x: Matrix) -> None:
    """`d_x = grad @ weight` in each group. `weight` has the groups' matrices one below another."""
    outputs, width, factors = len(weight) // groups, weight.shape[1], grad.reshape(-1)
    words = np.empty((-(-outputs // TERMS), ROWS), np.int64)
    memory = np.empty((TERMS + ROWS + 1) * WIDE, np.float32)
    panel, sums = _aligned(memory), _aligned(memory) + 4 * WIDE * TERMS
    for first in range(0, len(d_x), ROWS):
        count = min(ROWS, len(d_x) - first)
        for group in range(groups):
            for part in range(len(words)):
                terms = min(TERMS, outputs - part * TERMS)
                _mark(grad, first, count, group * outputs + part * TERMS, terms, words[part])
            for start in range(0, width, WIDE):
                _pack(sums, d_x, first, count, 0, 0)
                for part in range(len(words)):
                    column = group * outputs + part * TERMS
                    terms = min(TERMS, outputs - part * TERMS)
                    _pack(panel, weight, column, terms, start, width - start)
                    for i in range(count):
                        at = (first + i) * grad.shape[1] + column
                        _add(sums + 4 * WIDE * i, words[part, i], panel, factors, at, 1)
                for i in range(count):
                    values = load(sums + 4 * WIDE * i, WIDE, WIDE, FLOAT)
                    store(
                        address(d_x, first + i) + 4 * (group * width + start), width - start, values
                    )
