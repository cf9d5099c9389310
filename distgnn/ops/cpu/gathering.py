"""Copying rows from one table to another."""

from distgnn.ops import threads
from distgnn.ops.cpu.simd import prefetch_row
from distgnn.ops.jit import Ints, Longs, Matrix, address, kernel

AHEAD = 8


def copy_rows(table: Matrix, rows: Ints, out: Matrix, places: Longs) -> None:
    """`out[places] = table[rows]`."""
    threads.over_ranges(_copy_rows, len(rows), 2 * table.shape[1], table, rows, out, places)


@kernel
def _copy_rows(
    start: int, stop: int, table: Matrix, rows: Ints, out: Matrix, places: Longs
) -> None:
    for k in range(start, stop):
        prefetch_row(address(table, rows[min(k + AHEAD, stop - 1)]), table.strides[0])
        source, target = table[rows[k]], out[places[k]]
        for column in range(len(target)):
            target[column] = source[column]
