"""`reference.layer_norm`. Torch's own is as fast, but would bring a second pool of threads."""

import numpy as np
import torch
from torch import Tensor

from distgnn.ops import threads
from distgnn.ops.cpu import buffers
from distgnn.ops.cpu.lanes import kind_of, rounded, widen
from distgnn.ops.jit import Rows, Vector, helper, kernel
from distgnn.ops.reference import EPSILON


def forward(x: Tensor, weight: Tensor) -> Tensor:
    out = buffers.empty(*x.shape, dtype=x.dtype)
    threads.over_ranges(_normalise, len(x), x.shape[1], x, weight, out)
    return out


def backward(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    d_x = buffers.empty(*x.shape, dtype=x.dtype)
    parts = threads.over_ranges(_normalise_backward, len(x), 2 * x.shape[1], grad, x, weight, d_x)
    return d_x, torch.from_numpy(np.sum(parts, axis=0))


@helper
def _moments(row: Vector) -> tuple[np.float32, np.float32]:
    """The mean, and one over the deviation."""
    mean, variance, count = np.float32(0), np.float32(0), np.float32(len(row))
    for k in range(len(row)):
        mean += widen(row[k])
    mean /= count
    for k in range(len(row)):
        variance += (widen(row[k]) - mean) * (widen(row[k]) - mean)
    return mean, np.float32(1) / np.sqrt(variance / count + np.float32(EPSILON))


@kernel
def _normalise(start: int, stop: int, x: Rows, weight: Vector, out: Rows) -> None:
    for i in range(start, stop):
        mean, scale = _moments(x[i])
        for k in range(len(weight)):
            out[i, k] = rounded(kind_of(out), (widen(x[i, k]) - mean) * scale * weight[k])


@kernel
def _normalise_backward(
    start: int, stop: int, grad: Rows, x: Rows, weight: Vector, d_x: Rows
) -> Vector:
    d_weight, count = np.zeros(len(weight), np.float32), np.float32(len(weight))
    for i in range(start, stop):
        mean, scale = _moments(x[i])
        level, tilt = np.float32(0), np.float32(0)
        for k in range(len(weight)):
            product = widen(grad[i, k]) * (widen(x[i, k]) - mean) * scale
            d_weight[k] += product
            level += widen(grad[i, k]) * weight[k]
            tilt += product * weight[k]
        level, tilt = level / count, tilt * scale / count
        for k in range(len(weight)):
            value = widen(grad[i, k]) * weight[k] - level - (widen(x[i, k]) - mean) * tilt
            d_x[i, k] = rounded(kind_of(d_x), value * scale)
    return d_weight
