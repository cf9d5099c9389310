"""`reference.neighbours`, and the renumbering of sampled nodes. Both give the CPU's very order.

A result's length is known only on the device. Given `room`, a bound on it, the result has a length
that depends on nothing else, and is padded with -1. Without, the host waits for the exact length.
A node of -1 is padding, and has no neighbours.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr

from distgnn.ops import reference
from distgnn.ops.gpu.jit import (
    Pointer,
    Size,
    Tile,
    below,
    draw,
    helper,
    kernel,
    key_at,
    lookup,
    span_of,
    tile_of,
)
from distgnn.ops.hashing import RANGE

LARGEST_FANOUT = 1024
"""A row's picks are held in registers. Plain torch draws more than so many, and takes no `room`."""
SCAN = {"ROWS": 1, "SPAN": 256, "num_warps": 1}
"""The tile in which lists of neighbours are read."""
ENTRIES = 512
"""In a tile of the other kernels."""
_RANGE, _FREE = constexpr(RANGE), constexpr(2**31 - 1)


def neighbours(
    indptr: Tensor,
    indices: Tensor,
    nodes: Tensor,
    fanout: int | None = None,
    key: int = 0,
    shared: bool = False,
    inside: Tensor | None = None,
    room: int | None = None,
) -> tuple[Tensor, Tensor]:
    """`room` bounds the candidates of all `nodes` together."""
    if fanout and fanout > LARGEST_FANOUT and not shared:
        return reference.neighbours(indptr, indices, nodes, fanout, key, shared, inside)
    count, lists = len(nodes), nodes
    scans = (triton.cdiv(count, SCAN["ROWS"]),)
    if inside is not None:
        counts = indptr.new_zeros(count + 1)
        _count_inside(scans, counts[1:], indptr, indices, nodes, inside, count, **SCAN)
        offsets, kept = _allotted(counts, room)
        _keep(scans, kept, offsets, indptr, indices, nodes, inside, None, count, **SCAN)
        if fanout is None:
            return offsets, kept
        indptr, indices = offsets, kept
        lists = torch.arange(count, dtype=torch.int32, device=nodes.device)
    counts, most = indptr.new_zeros(count + 1), fanout or 2**31 - 1
    _count((triton.cdiv(count, ENTRIES),), counts[1:], indptr, lists, most, count, ENTRIES)
    offsets, out = _allotted(counts, None if room is None else min(room, count * most))
    arrays = out, offsets, indptr, indices, lists
    if fanout is None or shared:
        _keep(scans, *arrays, None, key_at(key, out.device) if fanout else None, count, **SCAN)
    else:
        span = triton.next_power_of_2(fanout)
        rows = max(1, ENTRIES // span)
        grid = (triton.cdiv(count, rows),)
        _choose(grid, *arrays, nodes, key_at(key, out.device), count, fanout, rows, span)
    return offsets, out


def _allotted(counts: Tensor, room: int | None) -> tuple[Tensor, Tensor]:
    offsets = counts.cumsum(0)
    length = int(offsets[-1]) if room is None else room
    return offsets, offsets.new_full((length,), -1, dtype=torch.int32)


class Numbering:
    """As on the CPU. `room` bounds the distinct nodes."""

    def __init__(self, num_nodes: int, device: torch.device, room: int | None = None) -> None:
        self._firsts = torch.full((num_nodes,), _FREE.value, dtype=torch.int32, device=device)
        self._room = room

    def relabel(self, nodes: Tensor, ids: Tensor) -> Tensor:
        both = torch.cat([nodes, ids])
        grid, sizes = (triton.cdiv(len(both), ENTRIES),), (len(both), ENTRIES)
        firsts, new = torch.empty_like(both), torch.empty_like(both)
        _claim(grid, both, self._firsts, *sizes)
        _find_first(grid, both, self._firsts, firsts, new, *sizes)
        numbers = new.cumsum(0, dtype=torch.int32)
        length = int(new.sum()) if self._room is None else min(self._room, len(both))
        found = both.new_full((length,), -1)
        _renumber(grid, both, self._firsts, firsts, numbers, found, ids, len(nodes), *sizes)
        return found


@kernel
def _claim(ids: Pointer, table: Pointer, count: Size, SPAN: constexpr) -> None:
    """Leave each id's first place in `table`."""
    places = tile_of(tl.program_id(0), SPAN)
    found = lookup(ids, below(places, count), -1)
    tl.atomic_min(table + found, places.to(tl.int32), found >= 0, sem="relaxed")


@kernel
def _find_first(
    ids: Pointer, table: Pointer, firsts: Pointer, new: Pointer, count: Size, SPAN: constexpr
) -> None:
    places = tile_of(tl.program_id(0), SPAN)
    first = lookup(table, lookup(ids, below(places, count), -1), -1)
    tl.store(firsts + places, first, places < count)
    tl.store(new + places, (first == places).to(tl.int32), places < count)


@kernel
def _renumber(
    ids: Pointer,
    table: Pointer,
    firsts: Pointer,
    numbers: Pointer,
    found: Pointer,
    rows: Pointer,
    skipped: Size,
    count: Size,
    SPAN: constexpr,
) -> None:
    """Also frees the table."""
    places = tile_of(tl.program_id(0), SPAN)
    node, first = lookup(ids, below(places, count), -1), lookup(firsts, below(places, count), -1)
    row = lookup(numbers, first, 0) - 1
    tl.store(found + row, node, first == places)
    tl.store(table + node, _FREE, first == places)
    tl.store(rows + places - skipped, row, (skipped <= places) & (places < count))


@kernel
def _count(
    counts: Pointer, indptr: Pointer, nodes: Pointer, most: Size, count: Size, SPAN: constexpr
) -> None:
    rows = below(tile_of(tl.program_id(0), SPAN), count)
    _, degree = span_of(indptr, lookup(nodes, rows, -1))
    tl.store(counts + rows, tl.minimum(degree, most), rows >= 0)


@kernel
def _choose(
    out: Pointer,
    offsets: Pointer,
    indptr: Pointer,
    indices: Pointer,
    lists: Pointer,
    nodes: Pointer,
    key: Pointer,
    count: Size,
    FANOUT: constexpr,
    ROWS: constexpr,
    SPAN: constexpr,
) -> None:
    """Floyd's algorithm."""
    rows, turns = below(tile_of(tl.program_id(0), ROWS), count), tl.arange(0, SPAN)[None, :]
    first, degree = span_of(indptr, lookup(lists, rows, -1))
    keys = draw(tl.load(key).to(tl.uint32), lookup(nodes, rows, 0).to(tl.uint32))
    picks = tl.full((ROWS, SPAN), -1, tl.int32)
    for turn in range(FANOUT):
        end = degree - FANOUT + turn
        pick = tl.umulhi(draw(keys, tl.cast(turn, tl.uint32)), (end + 1).to(tl.uint32)).to(tl.int32)
        taken = tl.max((picks == pick[:, None]).to(tl.int32), 1) > 0
        pick = tl.where(degree <= FANOUT, turn, tl.where(taken, end, pick))
        picks = tl.where(turns == turn, pick[:, None], picks)
    real = turns < tl.minimum(degree, FANOUT)[:, None]
    chosen = tl.load(indices + first[:, None] + picks, real)
    tl.store(out + lookup(offsets, rows, 0)[:, None] + turns, chosen, real)


@helper
def _passing(
    at: Pointer, left: Tile, inside: Pointer, key: Pointer, limit: Tile, SPAN: constexpr
) -> tuple[Tile, Tile]:
    """The next ids of lists that have so many `left`, and as 1 or 0 whether each is to be kept."""
    passes = tl.arange(0, SPAN)[None, :] < left[:, None]
    ids = tl.load(at[:, None] + tl.arange(0, SPAN)[None, :], passes, 0)
    if inside is not None:
        passes &= tl.load(inside + ids, passes, False)
    if key is not None:
        draws = draw(tl.load(key).to(tl.uint32), ids.to(tl.uint32))
        passes &= draws <= (limit - 1).to(tl.uint32)[:, None]
    return ids, passes.to(tl.int32)


@helper
def _tally(
    at: Pointer, degree: Tile, inside: Pointer, key: Pointer, limit: Tile, SPAN: constexpr
) -> Tile:
    sums = tl.zeros((degree.shape[0], SPAN), tl.int32)
    for start in range(0, tl.max(degree), SPAN):
        sums += _passing(at + start, degree - start, inside, key, limit, SPAN)[1]
    return tl.sum(sums, 1)


@helper
def _threshold(at: Pointer, degree: Tile, wanted: Tile, key: Pointer, SPAN: constexpr) -> Tile:
    """A value that `wanted` of each list's draws are below. They are uniform and distinct."""
    low, below_low = tl.zeros(degree.shape, tl.int64), tl.zeros_like(degree)
    high, below_high = low + _RANGE, degree
    searching = below_high != wanted
    while tl.max(searching.to(tl.int32)) > 0:
        share = (wanted - below_low).to(tl.float32) / tl.maximum(below_high - below_low, 1)
        step = ((high - low).to(tl.float32) * share).to(tl.int64)
        middle = tl.minimum(low + tl.maximum(step, 1), high - 1)
        found = _tally(at, tl.where(searching, degree, 0), None, key, middle, SPAN)
        rises, falls = searching & (found < wanted), searching & (found >= wanted)
        low, below_low = tl.where(rises, middle, low), tl.where(rises, found, below_low)
        high, below_high = tl.where(falls, middle, high), tl.where(falls, found, below_high)
        searching = (below_high != wanted) & (high - low > 1)
    return high


@kernel
def _count_inside(
    counts: Pointer,
    indptr: Pointer,
    indices: Pointer,
    nodes: Pointer,
    inside: Pointer,
    count: Size,
    ROWS: constexpr,
    SPAN: constexpr,
) -> None:
    rows = below(tile_of(tl.program_id(0), ROWS), count)
    first, degree = span_of(indptr, lookup(nodes, rows, -1))
    tl.store(counts + rows, _tally(indices + first, degree, inside, None, None, SPAN), rows >= 0)


@kernel
def _keep(
    out: Pointer,
    offsets: Pointer,
    indptr: Pointer,
    indices: Pointer,
    nodes: Pointer,
    inside: Pointer,
    key: Pointer,
    count: Size,
    ROWS: constexpr,
    SPAN: constexpr,
) -> None:
    """Copy all neighbours, or those that are `inside`, or those with the smallest draws."""
    rows = below(tile_of(tl.program_id(0), ROWS), count)
    first, degree = span_of(indptr, lookup(nodes, rows, -1))
    target, wanted = span_of(offsets, rows)
    limit = None if key is None else _threshold(indices + first, degree, wanted, key, SPAN)
    done = tl.zeros_like(degree)
    for start in range(0, tl.max(degree), SPAN):
        ids, kept = _passing(indices + first + start, degree - start, inside, key, limit, SPAN)
        places = done[:, None] + tl.cumsum(kept, 1) - 1
        tl.store(out + target[:, None] + places, ids, (kept > 0) & (places < wanted[:, None]))
        done += tl.sum(kept, 1)
