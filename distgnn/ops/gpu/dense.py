"""`reference.linear` and `reference.activate`.

Products run on the tensor cores, and bias, ReLU and dropout meet their results in registers. Each
float32 is split into parts that those cores take, so float32 keeps its accuracy. Tiles that hold
only padding are not computed, but set to 0.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr

from distgnn.ops.block import Activation
from distgnn.ops.gpu.jit import (
    Pointer,
    Size,
    Tile,
    below,
    draw,
    helper,
    kernel,
    key_at,
    read,
    tile_of,
    tiling,
    write,
)
from distgnn.ops.hashing import RANGE

PRODUCT = {4: ("tf32x3", 128, 128, 32, 8, 3), 2: ("ieee", 128, 128, 64, 4, 3)}
"""By the bytes of a value: the split, a tile's rows, columns and depth, the warps and stages."""
WEIGHTS = {4: ("tf32x3", 128, 128, 32, 8, 3), 2: ("ieee", 128, 128, 64, 4, 3)}
"""The same for the gradient of the weights."""
PROGRAMS = 264
"""Enough to fill a card. A product with fewer tiles gets smaller ones, or is summed in parts."""
COLUMNS = 256
"""The most in a tile of the kernels that do not multiply."""


def _tiles(choice: tuple[Any, ...], rows: int, columns: int, depth: int) -> dict[str, Any]:
    split, *largest, warps, stages = choice
    sizes = [
        max(16, min(most, triton.next_power_of_2(size)))
        for most, size in zip(largest, (rows, columns, depth), strict=True)
    ]
    options = dict(zip(("ROWS", "SPAN", "DEPTH"), sizes, strict=True))
    warps = warps if sizes[0] == largest[0] else 4
    return {**options, "SPLIT": split, "num_warps": warps, "num_stages": stages}


def _multiply(x: Tensor, weight: Tensor, out: Tensor, *finish: Any) -> None:
    """`weight` is [groups, outputs, inputs], the order in which the tensor cores read it."""
    groups, outputs, inputs = weight.shape
    few = len(x) * groups * outputs < PROGRAMS * 64 * 128
    tiles = _tiles(PRODUCT[x.itemsize], 64 if few else 2**31, outputs, inputs)
    count = triton.cdiv(len(x), tiles["ROWS"]) * groups * triton.cdiv(outputs, tiles["SPAN"])
    weight = weight.to(x.dtype, memory_format=torch.contiguous_format).contiguous()
    _product((count,), x, weight, out, *finish, len(x), groups, inputs, outputs, **tiles)


def forward(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, activation: Activation | None
) -> Tensor:
    """With no `weight`, there is no product."""
    ids, key, rate = activation or (None, 0, 0.0)
    finish = bias, ids, key_at(key, x.device) if rate else None, int(rate * RANGE), 1 / (1 - rate)
    if weight is None:
        out, tiles = torch.empty_like(x), tiling(min(x.shape[1], COLUMNS), 16, 4)
        grid = triton.cdiv(len(x), tiles["ROWS"]), triton.cdiv(x.shape[1], tiles["SPAN"])
        _activate(grid, x, out, *finish, *x.shape, **tiles)
    else:
        out = x.new_empty(len(x), weight.shape[0] * weight.shape[2])
        _multiply(x, weight.mT, out, *finish)
    return out


def backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    out: Tensor | None,
    activation: Activation | None,
    d_x: Tensor | None,
) -> tuple[Tensor | None, Tensor]:
    """As on the CPU."""
    count, columns = grad.shape
    ids, _, rate = activation or (None, 0, 0.0)
    real = None if ids is None else (ids >= 0).sum()
    masked = d_x if weight is None else None if out is None else torch.empty_like(grad)
    tiles = tiling(min(columns, COLUMNS), 16, 4)
    across = triton.cdiv(columns, tiles["SPAN"])
    parts = min(triton.cdiv(count, tiles["ROWS"]), triton.cdiv(4 * PROGRAMS, across))
    d_bias = grad.new_empty(parts, columns, dtype=torch.float32)
    _mask((parts, across), grad, out, masked, d_bias, real, 1 / (1 - rate), *grad.shape, **tiles)
    if weight is None:
        return None, d_bias.sum(0)
    grad, (groups, inputs, outputs) = grad if masked is None else masked, weight.shape
    tiles = _tiles(WEIGHTS[x.itemsize], inputs, outputs, 2**31)
    across = groups * triton.cdiv(inputs, tiles["ROWS"]) * triton.cdiv(outputs, tiles["SPAN"])
    parts = max(1, min(triton.cdiv(count, 2 * tiles["DEPTH"]), PROGRAMS // across))
    d_weight = weight.new_empty(parts, *weight.shape)
    _weights((across, parts), x, grad, d_weight, real, count, *weight.shape, **tiles)
    if d_x is not None:
        _multiply(grad, weight, d_x, None, None, None, 0, 1.0)
    return d_weight.sum(0), d_bias.sum(0)


@helper
def _finish(
    values: Tile,
    rows: Tile,
    columns: Tile,
    inside: Tile,
    bias: Pointer,
    ids: Pointer,
    key: Pointer,
    drop_below: Size,
    scale: Tile,
) -> Tile:
    """With no `ids` it only adds the bias, and with no `key` it drops nothing. NaN passes."""
    if bias is not None:
        values += tl.load(bias + columns, inside, 0.0)[None, :]
    if ids is not None:
        values = tl.where(values <= 0, 0.0, values)
    if key is not None:
        keys = draw(tl.load(key).to(tl.uint32), tl.load(ids + rows, rows >= 0, 0).to(tl.uint32))
        draws = draw(keys[:, None], columns.to(tl.uint32)[None, :])
        values = tl.where(draws < drop_below.to(tl.uint32), 0.0, values * scale)
    return values


@kernel
def _activate(
    x: Pointer,
    out: Pointer,
    bias: Pointer,
    ids: Pointer,
    key: Pointer,
    drop_below: Size,
    scale: tl.float32,
    count: Size,
    WIDTH: constexpr,
    ROWS: constexpr,
    SPAN: constexpr,
) -> None:
    rows = below(tile_of(tl.program_id(0), ROWS), count)
    columns = tl.program_id(1) * SPAN + tl.arange(0, SPAN)
    values = read(x, rows, columns, WIDTH, WIDTH).to(tl.float32)
    values = _finish(values, rows, columns, columns < WIDTH, bias, ids, key, drop_below, scale)
    write(out, rows, columns, values, WIDTH, WIDTH)


@kernel
def _product(
    x: Pointer,
    weight: Pointer,
    out: Pointer,
    bias: Pointer,
    ids: Pointer,
    key: Pointer,
    drop_below: Size,
    scale: tl.float32,
    count: Size,
    GROUPS: constexpr,
    INPUTS: constexpr,
    OUTPUTS: constexpr,
    SPLIT: constexpr,
    ROWS: constexpr,
    SPAN: constexpr,
    DEPTH: constexpr,
) -> None:
    # Programs that read the same rows are neighbours, so that those come from the cache.
    ACROSS: constexpr = (OUTPUTS + SPAN - 1) // SPAN
    down, group = tl.program_id(0) // (GROUPS * ACROSS), tl.program_id(0) // ACROSS % GROUPS
    rows = below(tile_of(down, ROWS), count)
    columns = tl.program_id(0) % ACROSS * SPAN + tl.arange(0, SPAN)
    total = tl.zeros((ROWS, SPAN), tl.float32)
    if True if ids is None else tl.load(ids + down.to(tl.int64) * ROWS) >= 0:
        units = tl.where(columns < OUTPUTS, group * OUTPUTS + columns, -1)
        for start in range(0, INPUTS, DEPTH):
            inner = start + tl.arange(0, DEPTH)
            left = read(x + group * INPUTS, rows, inner, GROUPS * INPUTS, INPUTS)
            total = tl.dot(left, read(weight, units, inner, INPUTS, INPUTS).T, total, SPLIT)
        units = group * OUTPUTS + columns
        total = _finish(total, rows, units, columns < OUTPUTS, bias, ids, key, drop_below, scale)
    write(out + group * OUTPUTS, rows, columns, total, GROUPS * OUTPUTS, OUTPUTS)


@kernel
def _mask(
    grad: Pointer,
    out: Pointer,
    masked: Pointer,
    sums: Pointer,
    real: Pointer,
    scale: tl.float32,
    count: Size,
    WIDTH: constexpr,
    ROWS: constexpr,
    SPAN: constexpr,
) -> None:
    """With no `out`, all of the gradient passes. Rows from `real` on are padding."""
    columns = tl.program_id(1) * SPAN + tl.arange(0, SPAN)
    total, end = tl.zeros((ROWS, SPAN), tl.float32), count if real is None else tl.load(real)
    for tile in range(tl.program_id(0), tl.cdiv(count, ROWS), tl.num_programs(0)):
        rows = tile_of(tl.cast(tile, tl.int64), ROWS)
        values = read(grad, below(rows, end), columns, WIDTH, WIDTH).to(tl.float32)
        if out is not None:
            passed = read(out, below(rows, end), columns, WIDTH, WIDTH).to(tl.float32) > 0
            values *= tl.where(passed, scale, 0.0)
        if masked is not None:
            write(masked, below(rows, count), columns, values, WIDTH, WIDTH)
        total += values
    tl.store(sums + tl.program_id(0) * WIDTH + columns, tl.sum(total, 0), columns < WIDTH)


@kernel
def _weights(
    x: Pointer,
    grad: Pointer,
    d_weight: Pointer,
    real: Pointer,
    count: Size,
    GROUPS: constexpr,
    INPUTS: constexpr,
    OUTPUTS: constexpr,
    SPLIT: constexpr,
    ROWS: constexpr,
    SPAN: constexpr,
    DEPTH: constexpr,
) -> None:
    """One tile of `x.T @ grad`, summed over one part of their rows."""
    DOWN: constexpr = (INPUTS + ROWS - 1) // ROWS
    ACROSS: constexpr = (OUTPUTS + SPAN - 1) // SPAN
    group, part = tl.program_id(0) // (DOWN * ACROSS), tl.program_id(1)
    inputs = tl.program_id(0) // ACROSS % DOWN * ROWS + tl.arange(0, ROWS)
    outputs = tl.program_id(0) % ACROSS * SPAN + tl.arange(0, SPAN)
    total, end = tl.zeros((ROWS, SPAN), tl.float32), count if real is None else tl.load(real)
    for tile in range(part, tl.cdiv(end, DEPTH).to(tl.int32), tl.num_programs(1)):
        rows = below(tile_of(tl.cast(tile, tl.int64), DEPTH), end)
        left = read(x + group * INPUTS, rows, inputs, GROUPS * INPUTS, INPUTS)
        right = read(grad + group * OUTPUTS, rows, outputs, GROUPS * OUTPUTS, OUTPUTS)
        total = tl.dot(left.T, right, total, SPLIT)
    rows = tl.where(inputs < INPUTS, (part * GROUPS + group) * INPUTS + inputs, -1)
    write(d_weight, rows, outputs, total, OUTPUTS, OUTPUTS)
