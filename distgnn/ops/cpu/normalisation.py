"""`reference.layer_norm`. Torch's own is as fast, but would bring a second pool of threads."""

import numpy as np
import torch
from torch import Tensor

from distgnn.ops import threads
from distgnn.ops.cpu import buffers
from distgnn.ops.jit import Matrix, Vector, helper, kernel
from distgnn.ops.reference import EPSILON


def forward(x: Tensor, weight: Tensor) -> Tensor:
    out = buffers.empty(*x.shape)
    threads.over_ranges(_normalise, len(x), x.shape[1], x, weight, out)
    return out


def backward(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    d_x = buffers.empty(*x.shape)
    parts = threads.over_ranges(_normalise_backward, len(x), 2 * x.shape[1], grad, x, weight, d_x)
    return d_x, torch.from_numpy(np.sum(parts, axis=0))


@helper
def _moments(row: Vector) -> tuple[np.float32, np.float32]:
    """The mean, and one over the deviation."""
    mean, variance, count = np.float32(0), np.float32(0), np.float32(len(row))
    for k in range(len(row)):
        mean += row[k]
    mean /= count
    for k in range(len(row)):
        variance += (row[k] - mean) * (row[k] - mean)
    return mean, np.float32(1) / np.sqrt(variance / count + np.float32(EPSILON))


@kernel
def _normalise(start: int, stop: int, x: Matrix, weight: Vector, out: Matrix) -> None:
    for i in range(start, stop):
        mean, scale = _moments(x[i])
        for k in range(len(weight)):
            out[i, k] = (x[i, k] - mean) * scale * weight[k]


@kernel
def _normalise_backward(
    start: int, stop: int, grad: Matrix, x: Matrix, weight: Vector, d_x: Matrix
) -> Vector:
    d_weight, count = np.zeros(len(weight), np.float32), np.float32(len(weight))
    for i in range(start, stop):
        mean, scale = _moments(x[i])
        level, tilt = np.float32(0), np.float32(0)
        for k in range(len(weight)):
            product = grad[i, k] * (x[i, k] - mean) * scale
            d_weight[k] += product
            level += grad[i, k] * weight[k]
            tilt += product * weight[k]
        level, tilt = level / count, tilt * scale / count
        for k in range(len(weight)):
            d_x[i, k] = (grad[i, k] * weight[k] - level - (x[i, k] - mean) * tilt) * scale
    return d_weight
