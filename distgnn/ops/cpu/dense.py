"""`reference.linear` and `reference.activate`.

Each thread takes its rows a tile at a time, so bias, ReLU and dropout meet them in cache. Products
in float32 go through NumPy's OpenBLAS, which on AMD processors is up to twice as fast as MKL.
"""

import functools

import numpy as np
import torch
from torch import Tensor

from distgnn.ops import threads
from distgnn.ops.block import Activation
from distgnn.ops.cpu import buffers, thinned
from distgnn.ops.cpu.lanes import kind_of, rounded, widen
from distgnn.ops.cpu.simd import WIDE
from distgnn.ops.hashing import RANGE, draw
from distgnn.ops.jit import Ints, Matrix, Rows, Vector, array, kernel

TILE = 1024
"""Rows in a tile of float32. One of bfloat16 has as many bytes."""
_NO_ACTIVATION = Activation(torch.empty(0, dtype=torch.int32), 0, 0.0)


@functools.cache
def warm_up(count: int) -> None:
    """Have OpenBLAS touch all of its buffers for `count` threads.

    Its kernels prefetch past what a small product packs. While those pages have never been written,
    each such prefetch walks the page tables, which in a virtual machine can triple the time.
    """
    factor = np.ones((768, 768), np.float32)
    threads.over_ranges(lambda *_: factor[:, :384] @ factor[:384], count, threads.GRAIN)


def _by_group(matrix: Rows, groups: int) -> Rows:
    """View [rows, groups * width] as [groups, rows, width]."""
    return matrix.reshape(len(matrix), groups, -1).swapaxes(0, 1)


def _multiply(left: Rows, right: Rows, out: Rows) -> None:
    """A product for each group."""
    if out.itemsize == 4:
        np.matmul(left, right, out)
        return
    torch.get_num_threads()  # Until it is asked, a new thread would take all cores for itself.
    factors = (torch.from_numpy(bits).view(torch.bfloat16) for bits in (left, right, out))
    for first, second, product in zip(*factors, strict=True):
        torch.mm(first, second, out=product)


class _Products:
    """The backward pass of a product by `weight`, a tile at a time."""

    def __init__(self, weight: Rows) -> None:
        self.d_weight, self._weight = np.zeros(weight.shape, np.float32), weight
        self._product = np.empty_like(weight)

    def add(self, x: Rows, grad: Rows, d_x: Rows | None) -> None:
        """The rows of `grad` may end in unused columns. `d_x` may be `x`."""
        groups, _, outputs = self._weight.shape
        grad = _by_group(grad[:, : groups * outputs], groups)
        _multiply(_by_group(x, groups).mT, grad, self._product)
        _add(self._product.reshape(1, -1), self.d_weight.reshape(-1))
        if d_x is not None:
            _multiply(grad, self._weight.mT, _by_group(d_x, groups))


class _Copies(_Products):
    """The same where there is no product."""

    def add(self, x: Rows, grad: Rows, d_x: Rows | None) -> None:
        if d_x is not None:
            d_x[:] = grad[:, : d_x.shape[1]]


def _row_cost(weight: Tensor | None, columns: int) -> float:
    return columns if weight is None else weight.numel() / 10


def forward(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, activation: Activation | None
) -> Tensor:
    """With no `weight`, there is no product."""
    columns = x.shape[1] if weight is None else weight.shape[0] * weight.shape[2]
    out = buffers.empty(len(x), columns, dtype=x.dtype)
    inputs, outputs, height = array(x), array(out), TILE * 4 // x.itemsize
    shift = np.zeros(columns, np.float32) if bias is None else bias.numpy(force=True)
    ids, key, rate = activation or _NO_ACTIVATION
    thin = weight is not None and weight.shape[2] >= WIDE and thinned.pays(inputs)
    settings = ids.numpy(), key, int(rate * RANGE), 1 / (1 - rate)

    @np.errstate(all="ignore")
    def work(start: int, stop: int, matrices: Rows | None) -> None:
        for first in range(start, stop, height):
            last = min(first + height, stop)
            tile = outputs[first:last]
            if matrices is None:
                tile[:] = inputs[first:last]
            elif thin:
                thinned.multiply(
                    inputs[first:last], matrices.reshape(x.shape[1], -1), len(matrices), tile
                )
            else:
                groups = len(matrices)
                _multiply(_by_group(inputs[first:last], groups), matrices, _by_group(tile, groups))
            if bias is not None or activation is not None:
                _activate(first, last, outputs, shift, *settings)

    matrices = None if weight is None else array(weight.to(x.dtype))
    threads.over_ranges(work, len(x), _row_cost(weight, columns), matrices)
    return out


def add(first: Tensor, second: Tensor, out: Tensor) -> Tensor:
    """Of float32. `out` may be `first`."""
    arrays = [*map(array, (first, second, out))]

    def work(start: int, stop: int) -> None:
        np.add(*(each[start:stop] for each in arrays))

    threads.over_ranges(work, len(out), out.shape[1])
    return out


def backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    out: Tensor | None,
    activation: Activation | None,
    d_x: Tensor | None,
) -> tuple[Tensor | None, Tensor]:
    """The gradients of `weight` and of the bias. That of `x` goes to `d_x`, which may be `x`.

    `out` is the result, given if it was activated. It is positive exactly where both ReLU and
    dropout let the gradient through, so no mask is kept.
    """
    columns, rate = grad.shape[1], (activation or _NO_ACTIVATION).rate
    grads, inputs, height = array(grad), array(x), TILE * 4 // x.itemsize
    d_inputs = None if d_x is None else array(d_x)
    mask = grads[:0] if out is None else array(out)
    products = _Copies if weight is None else thinned.Products if thinned.pays(mask) else _Products

    @np.errstate(all="ignore")
    def work(start: int, stop: int, matrices: Rows) -> tuple[Matrix, Vector]:
        sums, d_bias = products(matrices), np.zeros(columns, np.float32)
        # Rows whose length is a power of two would share a few sets of the cache.
        masked = np.empty((min(height, stop - start), columns + 16), grads.dtype)
        for first in range(start, stop, height):
            last = min(first + height, stop)
            _mask(first, last, grads, mask, 1 / (1 - rate), masked, d_bias)
            d_tile = None if d_inputs is None else d_inputs[first:last]
            sums.add(inputs[first:last], masked[: last - first], d_tile)
        return sums.d_weight, d_bias

    matrices = grads[:0] if weight is None else array(weight.to(x.dtype))
    parts = threads.over_ranges(work, len(x), 2 * _row_cost(weight, columns), matrices)
    d_weight, d_bias = (
        functools.reduce(torch.add, map(torch.from_numpy, part))
        for part in zip(*parts, strict=True)
    )
    return None if weight is None else d_weight, d_bias


@kernel
def _activate(
    start: int,
    stop: int,
    x: Rows,
    bias: Vector,
    ids: Ints,
    key: int,
    drop_below: int,
    scale: float,
) -> None:
    """In place. With no `ids` it only adds the bias. NaN passes through."""
    zero, kind = np.float32(0), kind_of(x)
    for i in range(start, stop):
        row = x[i]
        if not len(ids):
            for column in range(len(row)):
                row[column] = rounded(kind, widen(row[column]) + bias[column])
        elif not drop_below:
            for column in range(len(row)):
                value = widen(row[column]) + bias[column]
                row[column] = rounded(kind, zero if value <= 0 else value)
        else:
            row_key = draw(key, ids[i])
            for column in range(len(row)):
                value = widen(row[column]) + bias[column]
                dropped = np.uint32(draw(row_key, column)) < np.uint32(drop_below)
                row[column] = rounded(kind, zero if dropped | (value <= 0) else value * scale)


@kernel
def _mask(
    start: int, stop: int, grad: Rows, out: Rows, scale: float, masked: Rows, sums: Vector
) -> None:
    """With no rows in `out`, all of the gradient passes."""
    for i in range(start, stop):
        grads, result = grad[i], masked[i - start]
        if len(out):
            outs = out[i]
            for column in range(len(sums)):
                factor = scale if widen(outs[column]) > 0 else np.float32(0)
                result[column] = rounded(kind_of(masked), widen(grads[column]) * factor)
        else:
            for column in range(len(sums)):
                result[column] = grads[column]
        for column in range(len(sums)):
            sums[column] += widen(result[column])


@kernel
def _add(values: Rows, sums: Vector) -> None:
    for k in range(len(sums)):
        sums[k] += widen(values[0, k])
