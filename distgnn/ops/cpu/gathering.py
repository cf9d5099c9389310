"""Copying rows out of a table."""

from torch import Tensor

from distgnn.ops import threads
from distgnn.ops.cpu.simd import prefetch_row
from distgnn.ops.jit import Ints, Longs, Matrix, address, kernel

AHEAD = 4


def gather(table: Tensor, rows: Tensor, chosen: Tensor, out: Tensor) -> None:
    """`out[chosen] = table[rows[chosen]]`."""
    threads.over_ranges(_gather, len(chosen), 2 * table.shape[1], table, rows, chosen, out)


@kernel
def _gather(start: int, stop: int, table: Matrix, rows: Ints, chosen: Longs, out: Matrix) -> None:
    for k in range(start, stop):
        prefetch_row(address(table, rows[chosen[min(k + AHEAD, stop - 1)]]), table.shape[1])
        source, target = table[rows[chosen[k]]], out[chosen[k]]
        for column in range(len(target)):
            target[column] = source[column]
