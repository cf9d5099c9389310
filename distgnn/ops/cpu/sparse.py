"""The product of sparse rows and a matrix. Its backward pass is the same kernel on the columns."""

import numpy as np
from torch import Tensor

from distgnn.ops import threads
from distgnn.ops.cpu import buffers
from distgnn.ops.cpu.lanes import FLOAT
from distgnn.ops.cpu.simd import GROUP, weighted_sum
from distgnn.ops.cpu.transpose import transpose
from distgnn.ops.jit import Ints, Longs, Matrix, Vector, address, kernel
from distgnn.ops.sparse import SparseRows


def forward(x: SparseRows, matrix: Tensor) -> Tensor:
    return _product(x.indptr.numpy(), x.columns.numpy(), x.values.numpy(), matrix)


def backward(x: SparseRows, grad: Tensor) -> Tensor:
    """The gradient of the matrix."""
    if "transposed" not in x.derived:
        indptr, rows, entries = transpose(x.indptr, x.columns, x.width, with_edges=True)
        x.derived["transposed"] = indptr, rows, x.values.numpy()[entries]
    indptr, rows, values = x.derived["transposed"]
    return _product(indptr, rows, values, grad)


def _product(indptr: Longs, indices: Ints, values: Vector, matrix: Tensor) -> Tensor:
    out = buffers.empty(len(indptr) - 1, matrix.shape[1])
    threads.over_ranges(
        _multiply, indptr, matrix.shape[1] / 2, indptr, indices, values, matrix, out
    )
    return out


@kernel
def _multiply(
    start: int, stop: int, indptr: Longs, indices: Ints, values: Vector, matrix: Matrix, out: Matrix
) -> None:
    rows = np.empty(GROUP, np.int64)
    for i in range(start, stop):
        for first in range(indptr[i], max(indptr[i + 1], indptr[i] + 1), GROUP):
            count = min(GROUP, indptr[i + 1] - first)
            for k in range(count):
                rows[k] = address(matrix, indices[first + k])
            add = first > indptr[i]
            weighted_sum(address(out, i), rows, FLOAT, values[first:], count, out.shape[1], add)
