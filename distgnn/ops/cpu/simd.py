"""The inner loops of the sparse kernels: weighted sums of rows, and dots.

Left to itself, LLVM keeps a running sum in memory and re-checks for aliasing on every edge. Here
the sum stays in registers, always as float32. Rows are given as in `lanes`.
"""

from typing import Any

import numpy as np

from distgnn.ops.cpu.lanes import FLOAT, add_product, kind_of, load, rounded, size_of, store, totals
from distgnn.ops.jit import Longs, Matrix, Rows, Vector, address, helper, prefetch

WIDE, NARROW = 64, 16
"""Lanes of the vectors for the body of a row, and for its tail."""
GROUP = 16
"""Rows summed at a time: few enough to stay in the first-level cache."""


@helper
def weighted_sum(
    out: int, rows: Longs, kind: Any, weights: Vector, count: int, width: int, add: bool
) -> None:
    """Write the first `count` of `rows`, weighted and summed, to `out`; or `add` them to it."""
    body, size = width - width % WIDE, size_of(kind)
    for first in range(0, max(count, 1), GROUP):
        group = range(np.uint64(first), np.uint64(min(first + GROUP, count)))
        for column in range(0, body, WIDE):
            at, to = size * column, out + 4 * column
            wide = load(to, WIDE, WIDE, FLOAT) if add else load(to, 0, WIDE, FLOAT)
            for k in group:
                wide = add_product(wide, load(rows[k] + at, WIDE, WIDE, kind), weights[k])
            store(to, WIDE, wide)
        for column in range(body, width, NARROW):
            at, to, left = size * column, out + 4 * column, width - column
            narrow = load(to, left, NARROW, FLOAT) if add else load(to, 0, NARROW, FLOAT)
            for k in group:
                narrow = add_product(narrow, load(rows[k] + at, left, NARROW, kind), weights[k])
            store(to, left, narrow)
        add = True


@helper
def _four(step: int, heads: int) -> tuple[int, int, int]:
    """Where the second, third and fourth head lie. Absent ones repeat the last."""
    return step * min(1, heads - 1), step * min(2, heads - 1), step * min(3, heads - 1)


@helper
def _slices(row: int, kind: Any, offsets: tuple[int, int, int], left: int) -> Any:
    first = load(row, left, NARROW, kind)
    if not offsets[2]:
        return first, first, first, first
    second, third = (
        load(row + offsets[0], left, NARROW, kind),
        load(row + offsets[1], left, NARROW, kind),
    )
    return first, second, third, load(row + offsets[2], left, NARROW, kind)


@helper
def head_dots(
    row: int, kind: Any, step: int, vectors: int, vector_kind: Any, heads: int, width: int
) -> Any:
    """Four lanes: for each of up to four `heads`, its slice of `row` times its vector.

    Slices lie `step` bytes apart, so with 0 all heads read the same. Vectors lie side by side.
    """
    slices, others = _four(step, heads), _four(size_of(vector_kind) * width, heads)
    a = b = c = d = load(row, 0, NARROW, FLOAT)
    for column in range(0, width, NARROW):
        x = _slices(row + size_of(kind) * column, kind, slices, width - column)
        y = _slices(vectors + size_of(vector_kind) * column, vector_kind, others, width - column)
        a, b = add_product(a, x[0], y[0]), add_product(b, x[1], y[1])
        c, d = add_product(c, x[2], y[2]), add_product(d, x[3], y[3])
    return totals(a, b, c, d)


@helper
def head_sums(
    out: int,
    rows: Longs,
    kind: Any,
    step: int,
    weights: Matrix,
    count: int,
    heads: int,
    width: int,
    add: bool,
) -> None:
    """`weighted_sum` for up to four `heads`, side by side in `out`. `weights` is [rows, 4]."""
    slices, parts = _four(step, heads), _four(4 * width, heads)
    for first in range(0, count, GROUP):
        for column in range(0, width, NARROW):
            to, left = out + 4 * column, width - column
            a = b = c = d = load(to, 0, NARROW, FLOAT)
            if add:
                a, b, c, d = _slices(to, FLOAT, parts, left)
            for k in range(np.uint64(first), np.uint64(min(first + GROUP, count))):
                x = _slices(rows[k] + size_of(kind) * column, kind, slices, left)
                a, b = add_product(a, x[0], weights[k, 0]), add_product(b, x[1], weights[k, 1])
                c, d = add_product(c, x[2], weights[k, 2]), add_product(d, x[3], weights[k, 3])
            # The last real head is written after any that repeat it.
            store(to + parts[2], left, d)
            store(to + parts[1], left, c)
            store(to + parts[0], left, b)
            store(to, left, a)
        add = True


@helper
def sum_address(out: Rows, i: int, sums: Vector) -> int:
    """Where to sum row `i` of `out`: in place if it is float32, else in `sums` until `settle`."""
    return address(out, i) if size_of(kind_of(out)) == 4 else address(sums, 0)


@helper
def settle(out: Rows, i: int, sums: Vector) -> None:
    if size_of(kind_of(out)) == 2:
        for column in range(np.uint64(len(sums))):
            out[np.uint64(i), column] = rounded(kind_of(out), sums[column])


@helper
def prefetch_row(row: int, size: int) -> None:
    """Start loading a row of `size` bytes, or the first 1 kB of a longer one."""
    for line in range(row & -64, row + min(size, 1024), 64):
        prefetch(line)
