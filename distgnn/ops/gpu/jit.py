"""Compiling kernels with Triton, and what they share."""

# Triton reads annotations, and does not see through a `type` statement.
# ruff: noqa: UP040

import functools
import types
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr

from distgnn.ops import hashing

Pointer: TypeAlias = tl.tensor
Tile: TypeAlias = tl.tensor
Size: TypeAlias = tl.int64
"""An argument whose value no kernel is specialised on, so that a new batch compiles nothing."""
helper = triton.jit

# The CPU's own source, on uint32. Triton looks up its annotations, and `tl`, among its globals.
draw = helper(types.FunctionType(hashing.draw.__code__, globals() | {"Any": Tile}))


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """The result takes the grid, then the arguments. It runs where the first of those lives."""
    sizes = [name for name, kind in function.__annotations__.items() if kind is Size]
    compiled = triton.jit(function, do_not_specialize=sizes)

    @functools.wraps(function)
    def launch(grid: tuple[int, ...], *args: Any, **options: Any) -> None:
        if all(grid):
            with torch.cuda.device_of(args[0]):
                compiled[grid](*args, **options, enable_fp_fusion=True)

    return launch


def key_at(key: int, device: torch.device) -> Tensor:
    """Kernels read a key from memory, so that None can stand for no key."""
    return torch.full((), key, device=device)


def tiling(width: int, values: int, warps: int) -> dict[str, int]:
    """Launch options for tiles of whole rows, with about so many `values` for each thread."""
    span = triton.next_power_of_2(width)
    warps = min(max(warps, span // (32 * values)), 16)
    return {"ROWS": min(max(1, 32 * warps * values // span), 32), "SPAN": span, "num_warps": warps}


@helper
def tile_of(program: Tile, COUNT: constexpr) -> Tile:
    """The `COUNT` consecutive numbers that are a program's."""
    return program.to(tl.int64) * COUNT + tl.arange(0, COUNT)


@helper
def read(table: Pointer, rows: Tile, columns: Tile, STRIDE: constexpr, WIDTH: constexpr) -> Tile:
    """`table[rows, columns]`. It is 0 in a negative row, and from column `WIDTH` on."""
    wanted = (rows >= 0)[:, None] & (columns < WIDTH)[None, :]
    return tl.load(table + rows.to(tl.int64)[:, None] * STRIDE + columns[None, :], wanted, 0.0)


@helper
def write(
    table: Pointer, rows: Tile, columns: Tile, values: Tile, STRIDE: constexpr, WIDTH: constexpr
) -> None:
    """The reverse of `read`."""
    wanted = (rows >= 0)[:, None] & (columns < WIDTH)[None, :]
    tl.store(table + rows.to(tl.int64)[:, None] * STRIDE + columns[None, :], values, wanted)


@helper
def below(rows: Tile, count: Tile) -> Tile:
    """`rows`, with -1 for those from `count` on."""
    return tl.where(rows < count, rows, -1)


@helper
def lookup(vector: Pointer, places: Tile, ABSENT: constexpr) -> Tile:
    """`vector[places]`, or `ABSENT` for a negative place."""
    return tl.load(vector + places, places >= 0, ABSENT)


@helper
def span_of(indptr: Pointer, rows: Tile) -> tuple[Tile, Tile]:
    """Where the entries of `rows` start, and how many they are."""
    first = lookup(indptr, rows, 0)
    return first, (lookup(indptr + 1, rows, 0) - first).to(tl.int32)
