"""The inner loops of the sparse kernels, on explicit vectors: a weighted sum of rows, and a dot.

Left to itself, LLVM keeps a running sum in memory and re-checks for aliasing on every edge. Here
the sum stays in registers. LLVM maps the vectors to whatever the processor has. Rows are given by
their `address`, and hold float32.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from distgnn.ops.jit import Longs, Vector, helper, prefetch

WIDE, NARROW = 32, 8
"""Lanes of the vectors for the body of a row, and for its tail."""
GROUP = 16
"""Rows summed at a time: few enough to stay in the first-level cache."""

_FLOAT, _WORD = ir.FloatType(), ir.IntType(32)


class _Lanes(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        self.vector = ir.VectorType(_FLOAT, count)
        super().__init__(f"distgnn.Lanes({count})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, lanes.vector)


def _spread(builder: Any, value: Any, count: int) -> Any:
    blank = ir.Constant(ir.VectorType(value.type, count), ir.Undefined)
    first = builder.insert_element(blank, value, _WORD(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_WORD, count), None))


def _first(builder: Any, used: Any, count: int) -> Any:
    """A mask of the first `used` lanes."""
    lanes = ir.Constant(ir.VectorType(_WORD, count), list(range(count)))
    return builder.icmp_signed("<", lanes, _spread(builder, builder.trunc(used, _WORD), count))


def _call(builder: Any, name: str, result: Any, *args: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **flags)


@intrinsic(prefer_literal=True)
def _load(context: Any, where: Any, used: Any, count: Any) -> Any:
    """A vector of `count` lanes: the `used` floats at `where`, then zeros."""
    lanes = _Lanes(count.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], lanes.vector.as_pointer())
        mask, zeros = _first(builder, args[1], lanes.count), ir.Constant(lanes.vector, None)
        name = f"llvm.masked.load.v{lanes.count}f32.p0"
        return _call(builder, name, lanes.vector, pointer, _WORD(4), mask, zeros)

    return lanes(types.int64, types.int64, count), build


@intrinsic
def _store(context: Any, where: Any, used: Any, lanes: Any) -> Any:
    """Write the first `used` lanes to `where`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.inttoptr(args[0], lanes.vector.as_pointer())
        mask, name = (
            _first(builder, args[1], lanes.count),
            f"llvm.masked.store.v{lanes.count}f32.p0",
        )
        _call(builder, name, ir.VoidType(), args[2], pointer, _WORD(4), mask)

    return types.void(types.int64, types.int64, lanes), build


@intrinsic
def _add_product(context: Any, lanes: Any, left: Any, right: Any) -> Any:
    """`lanes + left * right`, where `right` is a vector or a float32."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        factor = args[2] if right == lanes else _spread(builder, args[2], lanes.count)
        name = f"llvm.fmuladd.v{lanes.count}f32"
        return _call(builder, name, lanes.vector, args[1], factor, args[0])

    return lanes(lanes, left, right), build


@intrinsic
def _total(context: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{lanes.count}f32"
        return _call(builder, name, _FLOAT, _FLOAT(0), args[0], fastmath=("reassoc", "nsz"))

    return types.float32(lanes), build


@helper
def weighted_sum(out: int, rows: Longs, weights: Vector, count: int, width: int, add: bool) -> None:
    """Write the first `count` of `rows`, weighted and summed, to `out`; or `add` them to it."""
    body = width - width % WIDE
    for first in range(0, max(count, 1), GROUP):
        group = range(np.uint64(first), np.uint64(min(first + GROUP, count)))
        for at in range(0, 4 * body, 4 * WIDE):
            wide = _load(out + at, WIDE, WIDE) if add else _load(out, 0, WIDE)
            for k in group:
                wide = _add_product(wide, _load(rows[k] + at, WIDE, WIDE), weights[k])
            _store(out + at, WIDE, wide)
        for column in range(body, width, NARROW):
            at, left = 4 * column, width - column
            narrow = _load(out + at, left, NARROW) if add else _load(out, 0, NARROW)
            for k in group:
                narrow = _add_product(narrow, _load(rows[k] + at, left, NARROW), weights[k])
            _store(out + at, left, narrow)
        add = True


@helper
def dot(first: int, second: int, width: int) -> np.float32:
    """The dot product of two rows."""
    body = width - width % WIDE
    wide, narrow = _load(first, 0, WIDE), _load(first, 0, NARROW)
    for at in range(0, 4 * body, 4 * WIDE):
        wide = _add_product(wide, _load(first + at, WIDE, WIDE), _load(second + at, WIDE, WIDE))
    for column in range(body, width, NARROW):
        at, left = 4 * column, width - column
        narrow = _add_product(
            narrow, _load(first + at, left, NARROW), _load(second + at, left, NARROW)
        )
    return _total(wide) + _total(narrow)


@helper
def prefetch_row(row: int, width: int) -> None:
    """Start loading a row, or the first 1 kB of a longer one."""
    for line in range(row & -64, row + 4 * min(width, 256), 64):
        prefetch(line)
