"""`reference.linear` and `reference.activate`.

Each thread takes its rows a tile at a time, so bias, ReLU and dropout meet them in cache. Products
go through NumPy's OpenBLAS, which on AMD processors is up to twice as fast as torch's MKL.
"""

import functools

import numpy as np
import torch
from torch import Tensor

from distgnn.ops import threads
from distgnn.ops.block import Activation
from distgnn.ops.cpu import buffers
from distgnn.ops.hashing import RANGE, draw
from distgnn.ops.jit import Ints, Matrix, Vector, kernel

TILE = 1024
"""Rows in a tile."""
_NO_ACTIVATION = Activation(torch.empty(0, dtype=torch.int32), 0, 0.0)


def _by_group(matrix: Matrix, groups: int) -> Matrix:
    """View [rows, groups * width] as [groups, rows, width]."""
    return matrix.reshape(len(matrix), groups, -1).swapaxes(0, 1)


def _row_cost(weight: Tensor | None, columns: int) -> float:
    return columns if weight is None else weight.numel() / 10


def forward(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, activation: Activation | None
) -> Tensor:
    """With no `weight`, there is no product."""
    columns = x.shape[1] if weight is None else weight.shape[0] * weight.shape[2]
    out = buffers.empty(len(x), columns)
    inputs, outputs = x.numpy(force=True), out.numpy()
    shift = np.zeros(columns, np.float32) if bias is None else bias.numpy(force=True)
    ids, key, rate = activation or _NO_ACTIVATION
    settings = ids.numpy(), key, int(rate * RANGE), 1 / (1 - rate)

    @np.errstate(all="ignore")
    def work(start: int, stop: int, matrices: Matrix | None) -> None:
        for first in range(start, stop, TILE):
            last = min(first + TILE, stop)
            tile = outputs[first:last]
            if matrices is None:
                tile[:] = inputs[first:last]
            else:
                groups = len(matrices)
                np.matmul(_by_group(inputs[first:last], groups), matrices, _by_group(tile, groups))
            if bias is not None or activation is not None:
                _activate(first, last, outputs, shift, *settings)

    matrices = None if weight is None else weight.numpy(force=True)
    threads.over_ranges(work, len(x), _row_cost(weight, columns), matrices)
    return out


def backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    out: Tensor | None,
    rate: float,
    d_x: Tensor | None,
) -> tuple[Tensor | None, Tensor]:
    """The gradients of `weight` and of the bias. That of `x` goes to `d_x`, which may be `x`.

    `out` is the result, given if it was activated. It is positive exactly where both ReLU and
    dropout let the gradient through, so no mask is kept.
    """
    columns = grad.shape[1]
    grads, inputs = grad.numpy(force=True), x.numpy(force=True)

    @np.errstate(all="ignore")
    def work(start: int, stop: int, matrices: Matrix | None) -> tuple[Matrix, Vector]:
        d_weight = np.zeros(() if matrices is None else matrices.shape, np.float32)
        d_bias = np.zeros(columns, np.float32)
        masked = np.empty((min(TILE, stop - start), columns), np.float32)
        for first in range(start, stop, TILE):
            last = min(first + TILE, stop)
            tile = grads[first:last]
            if out is None:
                d_bias += tile.sum(axis=0)
            else:
                _mask(first, last, grads, out, 1 / (1 - rate), masked, d_bias)
                tile = masked[: last - first]
            if matrices is not None:
                groups = len(matrices)
                tile = _by_group(tile, groups)
                d_weight += _by_group(inputs[first:last], groups).mT @ tile
                if d_x is not None:
                    np.matmul(tile, matrices.mT, _by_group(d_x.numpy()[first:last], groups))
            elif d_x is not None:
                d_x.numpy()[first:last] = tile
        return d_weight, d_bias

    matrices = None if weight is None else weight.numpy(force=True)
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
    x: Matrix,
    bias: Vector,
    ids: Ints,
    key: int,
    drop_below: int,
    scale: float,
) -> None:
    """In place. With no `ids` it only adds the bias. NaN passes through."""
    zero = np.float32(0)
    for i in range(start, stop):
        row = x[i]
        if not len(ids):
            for column in range(len(row)):
                row[column] += bias[column]
        elif not drop_below:
            for column in range(len(row)):
                value = row[column] + bias[column]
                row[column] = zero if value <= 0 else value
        else:
            row_key = draw(key, ids[i])
            for column in range(len(row)):
                value = row[column] + bias[column]
                dropped = np.uint32(draw(row_key, column)) < np.uint32(drop_below)
                row[column] = zero if dropped | (value <= 0) else value * scale


@kernel
def _mask(
    start: int, stop: int, grad: Matrix, out: Matrix, scale: float, masked: Matrix, sums: Vector
) -> None:
    for i in range(start, stop):
        grads, outs, result = grad[i], out[i], masked[i - start]
        for column in range(len(sums)):
            result[column] = grads[column] * (scale if outs[column] > 0 else np.float32(0))
        for column in range(len(sums)):
            sums[column] += result[column]
