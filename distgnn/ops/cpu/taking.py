"""`reference.take`. Its backward pass sums the copies of each row."""

import numpy as np
import torch
from torch import Tensor

from distgnn.ops.cpu import buffers
from distgnn.ops.cpu.aggregation import sum_rows
from distgnn.ops.cpu.gathering import copy_rows
from distgnn.ops.cpu.transpose import transpose


def forward(x: Tensor, rows: Tensor) -> Tensor:
    if x.dtype != torch.float32:  # Sums of one row each are slower, but take bfloat16.
        return sum_rows(x, np.arange(len(rows) + 1), rows.numpy(), x.dtype)
    out = buffers.empty(len(rows), x.shape[1])
    copy_rows(x.numpy(force=True), rows.numpy(), out.numpy(), np.arange(len(rows)))
    return out


def backward(grad: Tensor, rows: Tensor, count: int) -> Tensor:
    """The gradient of an `x` that has `count` rows."""
    indptr, copies, _ = transpose(torch.arange(len(rows) + 1), rows, count, with_edges=False)
    return sum_rows(grad, indptr, copies, grad.dtype)
