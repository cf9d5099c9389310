"""`reference.batch_norm`. Each pass sums the columns, joins the workers' sums, and maps the rows.

Sums and all that is made of them are float64. Rows meet a float32 near the mean before any factor,
so a large mean costs no digits.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from distgnn.ops import threads
from distgnn.ops.cpu import buffers
from distgnn.ops.cpu.aggregation import or_ones
from distgnn.ops.cpu.lanes import kind_of, rounded, widen
from distgnn.ops.jit import Matrix, Rows, Vector, kernel
from distgnn.ops.reference import EPSILON

Doubles = NDArray[np.float64]


@np.errstate(all="ignore")
def forward(
    x: Tensor, weight: Tensor, shares: Tensor | None, total: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    # Any row is near enough the mean to keep the rounding of a long sum out of the variance.
    centre = x[0].detach().float().numpy() if len(x) else np.zeros(x.shape[1], np.float32)
    rows = len(x) if shares is None else shares.numpy().sum(dtype=np.float64)
    offsets, squares = _sums(x, centre, x, centre, shares)
    sums = offsets + rows * centre.astype(np.float64)
    local = np.stack([np.full_like(sums, rows), sums, squares + centre * (offsets + sums)])
    count, sums, squares = total(torch.from_numpy(local)).numpy()
    mean = sums / np.maximum(count, 1)
    variance = np.maximum(squares / np.maximum(count, 1) - mean**2, 0)
    gain, zeros = (
        weight.detach().double().numpy() / np.sqrt(variance + EPSILON),
        np.zeros_like(mean),
    )
    out = _mapped(x, mean, gain, zeros, None, x[:0], zeros)
    return out, torch.from_numpy(np.stack([count, mean, variance]))


@np.errstate(all="ignore")
def backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    shares: Tensor | None,
    total: Callable[[Tensor], Tensor],
    moments: Tensor,
    of_x: bool,
) -> tuple[Tensor | None, Tensor]:
    """The gradient of `x`, if wanted, and this worker's share of that of `weight`."""
    count, mean, variance = moments.numpy()
    centre, scale = mean.astype(np.float32), 1 / np.sqrt(variance + EPSILON)
    local = _sums(grad, np.zeros_like(centre), x, centre, None)
    local[1] = (local[1] - (mean - centre) * local[0]) * scale
    d_weight = torch.tensor(local[1], dtype=weight.dtype)
    level, tilt = total(torch.from_numpy(local)).numpy() / np.maximum(count, 1)
    if not of_x:
        return None, d_weight
    gain = weight.detach().double().numpy() * scale
    return _mapped(x, mean, -gain * scale * tilt, -gain * level, shares, grad, gain), d_weight


def _sums(
    a: Tensor, a_centre: Vector, b: Tensor, b_centre: Vector, shares: Tensor | None
) -> Doubles:
    """[2, width] the sums of `a`, and of `a * b`, both taken from their centres."""
    arrays = a, a_centre, b, b_centre, or_ones(shares)
    return np.sum(threads.over_ranges(_sum_columns, len(a), 2 * a.shape[1], *arrays), axis=0)


def _mapped(
    x: Tensor,
    mean: Doubles,
    slope: Doubles,
    level: Doubles,
    shares: Tensor | None,
    grad: Tensor,
    gain: Doubles,
) -> Tensor:
    """`shares * ((x - mean) * slope + level) + grad * gain`, where `grad` may have no rows."""
    out, centre = buffers.empty(*x.shape, dtype=x.dtype), mean.astype(np.float32)
    terms = np.array([centre, slope, level + (centre - mean) * slope, gain], np.float32)
    threads.over_ranges(_map_rows, len(x), 2 * x.shape[1], x, terms, or_ones(shares), grad, out)
    return out


@kernel
def _sum_columns(
    start: int, stop: int, a: Rows, a_centre: Vector, b: Rows, b_centre: Vector, shares: Vector
) -> Doubles:
    sums = np.zeros((2, a.shape[1]))
    for i in range(start, stop):
        share = np.float64(shares[i]) if len(shares) else 1.0
        for k in range(a.shape[1]):
            value = share * (np.float64(widen(a[i, k])) - a_centre[k])
            sums[0, k] += value
            sums[1, k] += value * (np.float64(widen(b[i, k])) - b_centre[k])
    return sums


@kernel
def _map_rows(
    start: int, stop: int, x: Rows, terms: Matrix, shares: Vector, grad: Rows, out: Rows
) -> None:
    for i in range(start, stop):
        share = shares[i] if len(shares) else np.float32(1)
        for k in range(x.shape[1]):
            value = share * ((widen(x[i, k]) - terms[0, k]) * terms[1, k] + terms[2, k])
            if len(grad):
                value += widen(grad[i, k]) * terms[3, k]
            out[i, k] = rounded(kind_of(out), value)
