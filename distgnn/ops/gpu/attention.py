"""`reference.attend`, with a running softmax, so that each row is read once a pass.

A tile's rows are *lanes*: one head of one destination each. A *slot* is an edge, or after all of
those a destination's link to itself. `x` is taken as `SLICES` rows for each source: one that all
heads share, or one for each.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr

from distgnn.ops import reference
from distgnn.ops.block import Block
from distgnn.ops.gpu.jit import (
    Pointer,
    Size,
    Tile,
    below,
    helper,
    kernel,
    lookup,
    read,
    span_of,
    tile_of,
    tiling,
    write,
)
from distgnn.ops.gpu.transpose import transposed

SLOPE = constexpr(reference.SLOPE)
TILE = 16, 2
"""The values for each thread, and the warps."""
PROGRAMS = 2048
"""About so many keep a share of the attention vectors' gradients."""


def _shape(x: Tensor, a_src: Tensor) -> dict[str, Any]:
    heads, width = a_src.shape
    return {"HEADS": heads, "WIDTH": width, "SLICES": x.shape[1] // width, **tiling(width, *TILE)}


def forward(block: Block, x: Tensor, a_src: Tensor, a_dst: Tensor) -> tuple[Tensor, Tensor]:
    """Also returns each slot's scores, then each destination's largest, then its softmax's sum."""
    shape, count = _shape(x, a_src), block.num_dst
    out = x.new_empty(count, a_src.numel(), dtype=block.dtype)
    scores = a_src.new_empty(block.num_edges + 3 * count, len(a_src))
    grid = (triton.cdiv(count * len(a_src), shape["ROWS"]),)
    edges = block.indptr, block.indices, block.dst_rows, block.stands_for(), block.weights
    _attend(grid, x, a_src, a_dst, out, scores, *edges, count, block.num_edges, **shape)
    return out, scores


def backward(
    block: Block, grad: Tensor, x: Tensor, a_src: Tensor, a_dst: Tensor, scores: Tensor, of_x: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    """The gradients of `x`, if wanted, and of `a_src` and `a_dst`."""
    shape, (heads, width), sizes = _shape(x, a_src), a_src.shape, (block.num_dst, block.num_edges)
    # With a multiple of the heads, a lane meets the same head in each of its turns.
    programs = heads * min(triton.cdiv(block.num_dst, shape["ROWS"]), triton.cdiv(PROGRAMS, heads))
    d_a = a_src.new_empty(programs * shape["ROWS"] // heads, heads, 2, width)
    found = (torch.empty_like(scores), torch.empty_like(scores)) if of_x else (None, None)
    edges = block.indptr, block.indices, block.dst_rows, block.stands_for(), block.weights
    _by_destination((programs,), x, grad, scores, d_a, *found, *edges, *sizes, **shape)
    d_x = torch.empty_like(x) if of_x else None
    if of_x:
        grid = (triton.cdiv(len(x) * shape["SLICES"], shape["ROWS"]),)
        arrays = d_x, grad, a_src, a_dst, *found, *transposed(block)
        _by_source(grid, *arrays, len(x), *sizes, **shape)
    d_src, d_dst = d_a.sum(0).unbind(1)
    return d_x, d_src.contiguous(), d_dst.contiguous()


@helper
def _leaky(score: Tile) -> Tile:
    return tl.where(score > 0, score, score * SLOPE)


@helper
def _part(
    table: Pointer, rows: Tile, head: Tile, SLICES: constexpr, WIDTH: constexpr, SPAN: constexpr
) -> Tile:
    """What each `head` reads of its one of `rows`."""
    places = rows.to(tl.int64) * SLICES + head % SLICES
    return read(table, places, tl.arange(0, SPAN), WIDTH, WIDTH).to(tl.float32)


@kernel
def _attend(
    x: Pointer,
    a_src: Pointer,
    a_dst: Pointer,
    out: Pointer,
    scores: Pointer,
    indptr: Pointer,
    indices: Pointer,
    own: Pointer,
    stands_for: Pointer,
    edge_weights: Pointer,
    count: Size,
    edges: Size,
    HEADS: constexpr,
    WIDTH: constexpr,
    SLICES: constexpr,
    ROWS: constexpr,
    SPAN: constexpr,
) -> None:
    lanes, columns = tile_of(tl.program_id(0), ROWS), tl.arange(0, SPAN)
    i, head = below(lanes // HEADS, count), (lanes % HEADS).to(tl.int32)
    first, degree = span_of(indptr, i)
    times, vector = lookup(stands_for, i, 0.0), read(a_src, head, columns, WIDTH, WIDTH)
    sums = _part(x, lookup(own, i, -1), head, SLICES, WIDTH, SPAN)
    offset = tl.sum(sums * read(a_dst, head, columns, WIDTH, WIDTH), 1)
    top, total = _leaky(offset + tl.sum(sums * vector, 1)), tl.full((ROWS,), 1, tl.float32)
    tl.store(scores + edges * HEADS + lanes, top, i >= 0)
    for turn in range(tl.max(degree)):
        real = turn < degree
        row = _part(x, tl.load(indices + first + turn, real, -1), head, SLICES, WIDTH, SPAN)
        score = _leaky(offset + tl.sum(row * vector, 1))
        tl.store(scores + (first + turn) * HEADS + head, score, real)
        score = tl.where(real, score, -float("inf"))
        higher = tl.maximum(top, score)
        fade, weight, top = tl.exp(top - higher), tl.exp(score - higher) * times, higher
        if edge_weights is not None:
            weight *= tl.load(edge_weights + first + turn, real, 0.0)
        sums, total = sums * fade[:, None] + row * weight[:, None], total * fade + weight
    tl.store(scores + (edges + count) * HEADS + lanes, top, i >= 0)
    tl.store(scores + (edges + 2 * count) * HEADS + lanes, total, i >= 0)
    write(out, below(lanes, count * HEADS), columns, sums * (1 / total)[:, None], WIDTH, WIDTH)


@kernel
def _by_destination(
    x: Pointer,
    grad: Pointer,
    scores: Pointer,
    d_a: Pointer,
    alpha: Pointer,
    d_alpha: Pointer,
    indptr: Pointer,
    indices: Pointer,
    own: Pointer,
    stands_for: Pointer,
    edge_weights: Pointer,
    count: Size,
    edges: Size,
    HEADS: constexpr,
    WIDTH: constexpr,
    SLICES: constexpr,
    ROWS: constexpr,
    SPAN: constexpr,
) -> None:
    """Give `d_a` each lane's share of the gradients of `a_src` and `a_dst`.

    `alpha` gets each slot's weight, negated on the leaky side. `d_alpha` gets the weights'
    gradients, then each destination's weighted mean of those, then the gradient of its own score.
    A slot's score has the gradient `weight * slope * (d_weight - mean)`. The mean is known last,
    so the two terms are summed apart.
    """
    columns = tl.arange(0, SPAN)
    d_src, d_dst = tl.zeros((ROWS, SPAN), tl.float32), tl.zeros((ROWS, SPAN), tl.float32)
    for tile in range(tl.program_id(0), tl.cdiv(count * HEADS, ROWS), tl.num_programs(0)):
        lanes = tile_of(tl.cast(tile, tl.int64), ROWS)
        i, head = below(lanes // HEADS, count), (lanes % HEADS).to(tl.int32)
        first, degree = span_of(indptr, i)
        itself, times = lookup(own, i, -1), lookup(stands_for, i, 0.0)
        top = tl.load(scores + (edges + count) * HEADS + lanes, i >= 0, 0.0)
        share = 1 / tl.load(scores + (edges + 2 * count) * HEADS + lanes, i >= 0, 1.0)
        wanted = _part(grad, i, head, HEADS, WIDTH, SPAN)
        mean, slopes, d_own = tl.zeros_like(top), tl.zeros_like(top), tl.zeros_like(top)
        sloped = tl.zeros_like(wanted)
        for turn in range(-1, tl.max(degree)):
            real = (turn < degree) & (i >= 0)
            source = tl.where(turn < 0, itself, tl.load(indices + first + turn, real & (turn >= 0)))
            row = _part(x, tl.where(real, source, -1), head, SLICES, WIDTH, SPAN)
            slot = tl.where(turn < 0, edges + i, first + turn) * HEADS + head
            score = tl.load(scores + slot, real, -float("inf"))
            weight = tl.exp(score - top) * share * tl.where(turn < 0, 1.0, times)
            if edge_weights is not None:
                weight *= tl.load(edge_weights + first + turn, real & (turn >= 0), 1.0)
            d_weight, slope = tl.sum(row * wanted, 1), tl.where(score > 0, weight, weight * SLOPE)
            mean, slopes, d_own = mean + weight * d_weight, slopes + slope, d_own + slope * d_weight
            d_src, sloped = d_src + row * (slope * d_weight)[:, None], sloped + row * slope[:, None]
            if alpha is not None:
                tl.store(alpha + slot, tl.where(score > 0, weight, -weight), real)
                tl.store(d_alpha + slot, d_weight, real)
        d_own -= mean * slopes
        d_src -= sloped * mean[:, None]
        d_dst += _part(x, itself, head, SLICES, WIDTH, SPAN) * d_own[:, None]
        if alpha is not None:
            tl.store(d_alpha + (edges + count) * HEADS + lanes, mean, i >= 0)
            tl.store(d_alpha + (edges + 2 * count) * HEADS + lanes, d_own, i >= 0)
    write(d_a, tile_of(tl.program_id(0), ROWS), columns, d_src, 2 * WIDTH, WIDTH)
    write(d_a + WIDTH, tile_of(tl.program_id(0), ROWS), columns, d_dst, 2 * WIDTH, WIDTH)


@kernel
def _by_source(
    d_x: Pointer,
    grad: Pointer,
    a_src: Pointer,
    a_dst: Pointer,
    alpha: Pointer,
    d_alpha: Pointer,
    indptr: Pointer,
    dst: Pointer,
    places: Pointer,
    own: Pointer,
    sources: Size,
    count: Size,
    edges: Size,
    HEADS: constexpr,
    WIDTH: constexpr,
    SLICES: constexpr,
    ROWS: constexpr,
    SPAN: constexpr,
) -> None:
    """Here a lane is one slice of one source. Heads that read the same slice add up in it."""
    lanes, columns = tile_of(tl.program_id(0), ROWS), tl.arange(0, SPAN)
    j = below(lanes // SLICES, sources)
    first, degree = span_of(indptr, j)
    itself, sums = lookup(own, j, -1), tl.zeros((ROWS, SPAN), tl.float32)
    for turn in range(tl.where(tl.max(itself) < 0, 0, -1), tl.max(degree)):
        entry = tl.where((turn >= 0) & (turn < degree), first + turn, -1)
        i = tl.where(turn < 0, itself, lookup(dst, entry, -1))
        slot = tl.where(turn < 0, edges + i, lookup(places, entry, 0))
        for k in range(HEADS // SLICES):
            head = (lanes % SLICES).to(tl.int32) + k
            signed = tl.load(alpha + slot * HEADS + head, i >= 0, 0.0)
            change = tl.load(d_alpha + slot * HEADS + head, i >= 0, 0.0)
            change -= tl.load(d_alpha + (edges + count + i) * HEADS + head, i >= 0, 0.0)
            change *= tl.where(signed > 0, signed, signed * -SLOPE)
            sums += _part(grad, i, head, HEADS, WIDTH, SPAN) * tl.abs(signed)[:, None]
            sums += read(a_src, head, columns, WIDTH, WIDTH) * change[:, None]
            if turn < 0:
                d_own = tl.load(d_alpha + (edges + 2 * count + i) * HEADS + head, i >= 0, 0.0)
                sums += read(a_dst, head, columns, WIDTH, WIDTH) * d_own[:, None]
    write(d_x, below(lanes, sources * SLICES), columns, sums, WIDTH, WIDTH)
