"""Explicit vectors of float32 for kernels, which LLVM maps to whatever the processor has.

They take `+`, `-`, `*` and `/`, with a vector or a float32 on the right. Memory is given by its
`address`, and by a `kind`: any value of its element type, float32 or the bits of bfloat16.
"""

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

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


def _masks(context: Any, builder: Any, used: Any, count: int) -> Iterator[Any]:
    """`_first`. Before AVX-512 masks are slow, so a whole vector gets a branch that needs none."""
    if "+avx512bw" in context.codegen().magic_tuple()[2]:
        yield _first(builder, used, count)
        return
    with builder.if_else(builder.icmp_signed(">=", used, used.type(count)), True) as (whole, part):
        with whole:
            yield _first(builder, used.type(count), count)
        with part:
            yield _first(builder, used, count)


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
def size_of(context: Any, kind: Any) -> Any:
    """The bytes of an element."""
    return types.int64(kind), lambda *_: ir.IntType(64)(kind.bitwidth // 8)


@intrinsic
def lowest_bit(context: Any, word: Any) -> Any:
    """Its place in a `word` that is not 0."""
    return word(word), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(1))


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
def load(context: Any, where: Any, used: Any, count: Any, kind: Any) -> Any:
    """A vector of `count` lanes: the `used` elements at `where`, then zeros."""
    lanes, half = _Lanes(count.literal_value), kind != types.float32
    stored = ir.VectorType(_HALF, lanes.count) if half else lanes.vector

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], stored.as_pointer())
        name = f"llvm.masked.load.v{lanes.count}{'i16' if half else 'f32'}.p0"
        slot = cgutils.alloca_once(builder, stored)
        for mask in _masks(context, builder, args[1], lanes.count):
            builder.store(_call(builder, name, stored, pointer, _WORD(2), mask, stored(None)), slot)
        values = builder.load(slot)
        return _widened(builder, values, lanes.vector) if half else values

    return lanes(types.int64, types.int64, count, kind), build


@intrinsic
def store(context: Any, where: Any, used: Any, lanes: Any) -> Any:
    """Write the first `used` lanes to `where`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.inttoptr(args[0], lanes.vector.as_pointer())
        name = f"llvm.masked.store.v{lanes.count}f32.p0"
        for mask in _masks(context, builder, args[1], lanes.count):
            _call(builder, name, ir.VoidType(), args[2], pointer, _WORD(4), mask)

    return types.void(types.int64, types.int64, lanes), build


@intrinsic
def add_product(context: Any, lanes: Any, left: Any, right: Any) -> Any:
    """`lanes + left * right`, where `right` is a vector or a float32."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        factor = args[2] if right == lanes else _spread(builder, args[2], lanes.count)
        name = f"llvm.fmuladd.v{lanes.count}f32"
        return _call(builder, name, lanes.vector, args[1], factor, args[0])

    return lanes(lanes, left, right), build


def _define(symbol: Any, instruction: str) -> None:
    @intrinsic
    def apply(context: Any, lanes: Any, other: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            right = args[1] if other == lanes else _spread(builder, args[1], lanes.count)
            return getattr(builder, instruction)(args[0], right)

        return lanes(lanes, lanes if other == lanes else types.float32), build

    @overload(symbol)
    def on_lanes(left: Any, right: Any) -> Any:
        def call(left: Any, right: Any) -> Any:
            return apply(left, right)

        return call if isinstance(left, _Lanes) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@intrinsic
def if_positive(context: Any, lanes: Any, then: Any, otherwise: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        positive = builder.fcmp_ordered(">", args[0], ir.Constant(lanes.vector, None))
        return builder.select(positive, args[1], args[2])

    return lanes(lanes, lanes, lanes), build


@intrinsic
def keep_larger(context: Any, top: Any, marks: Any, lanes: Any, mark: Any) -> Any:
    """`top` and `marks`, with `lanes` and `mark` put in wherever `lanes` is larger or NaN.

    Marks are the low 32 bits of integers, and take no arithmetic.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        larger = builder.fcmp_ordered(">", args[2], args[0])
        wins = builder.or_(larger, builder.fcmp_unordered("uno", args[2], args[2]))
        bits = _spread(builder, builder.bitcast(builder.trunc(args[3], _WORD), _FLOAT), lanes.count)
        kept = builder.select(wins, args[2], args[0]), builder.select(wins, bits, args[1])
        return context.make_tuple(builder, signature.return_type, kept)

    return types.UniTuple(lanes, 2)(lanes, lanes, lanes, types.int64), build


@intrinsic
def if_marked(context: Any, marks: Any, mark: Any, lanes: Any) -> Any:
    """`lanes` wherever `keep_larger` left `mark` in `marks`, and 0 elsewhere."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wanted = _spread(builder, builder.trunc(args[1], _WORD), lanes.count)
        same = builder.icmp_signed("==", builder.bitcast(args[0], wanted.type), wanted)
        return builder.select(same, args[2], lanes.vector(None))

    return lanes(lanes, types.int64, lanes), build


@intrinsic
def exp(context: Any, lanes: Any) -> Any:
    """Of values up to 0, to within a few roundings. Those below -80 count as -80."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def constant(value: float) -> Any:
            return lanes.vector([_FLOAT(value)] * lanes.count)

        floor, words = constant(-80), ir.VectorType(_WORD, lanes.count)
        x = builder.select(builder.fcmp_ordered("<", args[0], floor), floor, args[0])
        scaled = builder.fmul(x, constant(1 / math.log(2)))
        power = _call(builder, f"llvm.rint.v{lanes.count}f32", lanes.vector, scaled)
        rest, series = builder.fsub(x, builder.fmul(power, constant(math.log(2)))), constant(0)
        for order in range(6, -1, -1):
            series = builder.fadd(builder.fmul(series, rest), constant(1 / math.factorial(order)))
        # Adding 2 ** 23 leaves an integer in the last bits, from where it moves to the exponent.
        bits = builder.bitcast(builder.fadd(power, constant(2**23 + 127)), words)
        return builder.fmul(series, builder.bitcast(builder.shl(bits, words(23)), lanes.vector))

    return lanes(lanes), build


@intrinsic
def totals(context: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Four lanes: the sum of each vector."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def fold(left: Any, right: Any, run: int, count: int) -> Any:
            """Join two vectors, and add each `run` of lanes to the next."""
            starts = [k for k in range(2 * count) if k // run % 2 == 0]
            picks = (ir.VectorType(_WORD, count)([k + shift for k in starts]) for shift in (0, run))
            return builder.fadd(*(builder.shuffle_vector(left, right, pick) for pick in picks))

        count = a.count
        halves = [fold(args[k], args[k + 1], count // 2, count) for k in (0, 2)]
        sums = fold(halves[0], halves[1], count // 4, count)
        while (count := count // 2) >= 4:
            sums = fold(sums, sums, count // 4, count)
        return sums

    return _Lanes(4)(a, b, c, d), build
