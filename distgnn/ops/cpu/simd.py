"""The inner loops of the sparse kernels, on explicit vectors: a weighted sum of rows, and dots.

Left to itself, LLVM keeps a running sum in memory and re-checks for aliasing on every edge. Here
the sum stays in registers. LLVM maps the vectors to whatever the processor has. Rows are given by
their `address`, and by a `kind`: any value of their element type, float32 or the bits of bfloat16.
Sums are always float32.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from distgnn.ops.jit import Longs, Rows, Vector, address, helper, prefetch

WIDE, NARROW = 64, 16
"""Lanes of the vectors for the body of a row, and for its tail."""
GROUP = 16
"""Rows summed at a time: few enough to stay in the first-level cache."""

_FLOAT, _WORD, _HALF = ir.FloatType(), ir.IntType(32), ir.IntType(16)
FLOAT = np.float32(0)
"""The kind of float32."""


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


def _widened(builder: Any, bits: Any, result: Any) -> Any:
    """bfloat16 is the upper half of a float32."""
    words = ir.VectorType(_WORD, result.count) if isinstance(result, ir.VectorType) else _WORD
    return builder.bitcast(builder.shl(builder.zext(bits, words), words(16)), result)


@intrinsic
def kind_of(context: Any, rows: Any) -> Any:
    return rows.dtype(rows), lambda context, *_: context.get_constant(rows.dtype, 0)


@intrinsic
def _size(context: Any, kind: Any) -> Any:
    """The bytes of an element."""
    return types.int64(kind), lambda *_: ir.IntType(64)(kind.bitwidth // 8)


@intrinsic
def widen(context: Any, element: Any) -> Any:
    """An element of `Rows` as float32."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return args[0] if element == types.float32 else _widened(builder, args[0], _FLOAT)

    return types.float32(element), build


@intrinsic
def rounded(context: Any, kind: Any, value: Any) -> Any:
    """The element of this `kind` that is nearest to `value`, with ties to even."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if kind == types.float32:
            return args[1]
        bits = builder.bitcast(args[1], _WORD)
        odd = builder.and_(builder.lshr(bits, _WORD(16)), _WORD(1))
        bits = builder.add(bits, builder.add(odd, _WORD(0x7FFF)))
        return builder.trunc(builder.lshr(bits, _WORD(16)), _HALF)

    return kind(kind, types.float32), build


@intrinsic(prefer_literal=True)
def _load(context: Any, where: Any, used: Any, count: Any, kind: Any) -> Any:
    """A vector of `count` lanes: the `used` elements at `where`, then zeros."""
    lanes, half = _Lanes(count.literal_value), kind != types.float32
    stored = ir.VectorType(_HALF, lanes.count) if half else lanes.vector

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], stored.as_pointer())
        mask, zeros = _first(builder, args[1], lanes.count), ir.Constant(stored, None)
        name = f"llvm.masked.load.v{lanes.count}{'i16' if half else 'f32'}.p0"
        values = _call(builder, name, stored, pointer, _WORD(2), mask, zeros)
        return _widened(builder, values, lanes.vector) if half else values

    return lanes(types.int64, types.int64, count, kind), build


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
def weighted_sum(
    out: int, rows: Longs, kind: Any, weights: Vector, count: int, width: int, add: bool
) -> None:
    """Write the first `count` of `rows`, weighted and summed, to `out`; or `add` them to it."""
    body, size = width - width % WIDE, _size(kind)
    for first in range(0, max(count, 1), GROUP):
        group = range(np.uint64(first), np.uint64(min(first + GROUP, count)))
        for column in range(0, body, WIDE):
            at, to = size * column, out + 4 * column
            wide = _load(to, WIDE, WIDE, FLOAT) if add else _load(to, 0, WIDE, FLOAT)
            for k in group:
                wide = _add_product(wide, _load(rows[k] + at, WIDE, WIDE, kind), weights[k])
            _store(to, WIDE, wide)
        for column in range(body, width, NARROW):
            at, to, left = size * column, out + 4 * column, width - column
            narrow = _load(to, left, NARROW, FLOAT) if add else _load(to, 0, NARROW, FLOAT)
            for k in group:
                narrow = _add_product(narrow, _load(rows[k] + at, left, NARROW, kind), weights[k])
            _store(to, left, narrow)
        add = True


@helper
def dots(
    out: Vector, rows: Longs, kind: Any, count: int, vector: int, vector_kind: Any, width: int
) -> None:
    """Each of the first `count` of `rows` times `vector`. `out` has room for two more.

    Three rows go at a time, because each sum alone would wait for its own last step.
    """
    size, vector_size = _size(kind), _size(vector_kind)
    for k in range(np.uint64(0), np.uint64(count), np.uint64(3)):
        last, one, two = np.uint64(count - 1), k + np.uint64(1), k + np.uint64(2)
        first, second, third = rows[k], rows[min(one, last)], rows[min(two, last)]
        a = b = c = _load(vector, 0, NARROW, FLOAT)
        for column in range(0, width, NARROW):
            at, left = size * column, width - column
            factor = _load(vector + vector_size * column, left, NARROW, vector_kind)
            a = _add_product(a, _load(first + at, left, NARROW, kind), factor)
            b = _add_product(b, _load(second + at, left, NARROW, kind), factor)
            c = _add_product(c, _load(third + at, left, NARROW, kind), factor)
        out[k], out[one], out[two] = _total(a), _total(b), _total(c)


@helper
def sum_address(out: Rows, i: int, sums: Vector) -> int:
    """Where to sum row `i` of `out`: in place if it is float32, else in `sums` until `settle`."""
    return address(out, i) if _size(kind_of(out)) == 4 else address(sums, 0)


@helper
def settle(out: Rows, i: int, sums: Vector) -> None:
    if _size(kind_of(out)) == 2:
        for column in range(np.uint64(len(sums))):
            out[np.uint64(i), column] = rounded(kind_of(out), sums[column])


@helper
def prefetch_row(row: int, size: int) -> None:
    """Start loading a row of `size` bytes, or the first 1 kB of a longer one."""
    for line in range(row & -64, row + min(size, 1024), 64):
        prefetch(line)
