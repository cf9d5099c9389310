"""`reference.neighbours`, and the renumbering of sampled nodes."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from distgnn.ops import threads
from distgnn.ops.hashing import RANGE, draw
from distgnn.ops.jit import Flags, Ints, Longs, address, helper, kernel, prefetch

AHEAD = 16
"""How many lookups ahead a table entry is prefetched."""
_LOOKUP = 40
"""What a random lookup costs, in the unit of `threads.GRAIN`."""


def neighbours(
    indptr: Tensor,
    indices: Tensor,
    nodes: Tensor,
    fanout: int | None = None,
    key: int = 0,
    shared: bool = False,
    inside: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    starts, counts = np.empty(len(nodes), np.int64), np.empty(len(nodes), np.int64)
    threads.over_ranges(_locate, len(nodes), _LOOKUP, indptr, nodes, starts, counts)
    if inside is not None:
        room = _offsets(counts)
        kept = torch.empty(int(room[-1]), dtype=torch.int32)
        threads.over_ranges(_confine, room, 8, starts, counts, indices, inside, room, kept)
        starts, indices = room, kept
    offsets = _offsets(counts if fanout is None else np.minimum(counts, fanout))
    out = torch.empty(int(offsets[-1]), dtype=torch.int32)
    choose = _choose_shared if shared else _choose
    arrays = starts, counts, indices, nodes, offsets, out
    threads.over_ranges(choose, offsets, _LOOKUP, *arrays, key, int(counts.max(initial=0)))
    return torch.from_numpy(offsets), out


def _offsets(counts: Longs) -> Longs:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


class Numbering:
    """Gives stored ids consecutive rows, through a table with an entry for every node."""

    def __init__(self, num_nodes: int) -> None:
        # Zero means no row, so the pages of nodes that are never reached are never touched.
        self._table = np.zeros(num_nodes, np.int32)

    def relabel(self, nodes: Tensor, ids: Tensor) -> Tensor:
        """Replace `ids` by rows, in place, and return each row's id: `nodes`, then the rest."""
        found = torch.empty(min(len(nodes) + len(ids), len(self._table)), dtype=torch.int32)
        return found[: _relabel(self._table, nodes, ids, found)]


@kernel
def _relabel(table: Ints, nodes: Ints, ids: Ints, found: Ints) -> int:
    count = len(nodes)
    for row in range(count):
        found[row] = nodes[row]
        table[nodes[row]] = row + 1
    for k in range(len(ids)):
        prefetch(address(table, ids[min(k + AHEAD, len(ids) - 1)]))
        if not table[ids[k]]:
            found[count] = ids[k]
            count += 1
            table[ids[k]] = count
        ids[k] = table[ids[k]] - 1
    for row in range(count):
        table[found[row]] = 0
    return count


@kernel
def _locate(
    start: int, stop: int, indptr: Longs, nodes: Ints, starts: Longs, counts: Longs
) -> None:
    for i in range(start, stop):
        prefetch(address(indptr, nodes[min(i + AHEAD, stop - 1)]))
        starts[i] = indptr[nodes[i]]
        counts[i] = indptr[nodes[i] + 1] - starts[i]


@kernel
def _confine(
    start: int,
    stop: int,
    starts: Longs,
    counts: Longs,
    indices: Ints,
    inside: Flags,
    room: Longs,
    kept: Ints,
) -> None:
    """Copy the neighbours that are `inside` to `kept[room[i]:]`, and update `counts`."""
    for i in range(start, stop):
        prefetch(address(indices, starts[min(i + 4, stop - 1)]))
        end = room[i]
        for edge in range(starts[i], starts[i] + counts[i]):
            kept[end] = indices[edge]
            end += inside[indices[edge]]
        counts[i] = end - room[i]


@kernel
def _choose(
    start: int,
    stop: int,
    starts: Longs,
    counts: Longs,
    indices: Ints,
    nodes: Ints,
    offsets: Longs,
    out: Ints,
    key: int,
    longest: int,
) -> None:
    """Floyd's algorithm. A row's positions are drawn and prefetched well before they are read."""
    taken = np.zeros(longest, np.bool_)
    for i in range(start, stop + AHEAD):
        if i < stop:
            picks = out[offsets[i] : offsets[i + 1]]
            if len(picks) == counts[i]:
                prefetch(address(indices, starts[i]))
            else:
                node_key = draw(key, nodes[i])
                for turn in range(len(picks)):
                    end = counts[i] - len(picks) + turn
                    pick = (draw(node_key, turn) * (end + 1)) >> 32
                    picks[turn] = end if taken[pick] else pick
                    taken[picks[turn]] = True
                    prefetch(address(indices, starts[i] + picks[turn]))
                for turn in range(len(picks)):
                    taken[picks[turn]] = False
        ready = i - AHEAD
        if ready >= start:
            picks = out[offsets[ready] : offsets[ready + 1]]
            whole = len(picks) == counts[ready]
            for turn in range(len(picks)):
                picks[turn] = indices[starts[ready] + (turn if whole else picks[turn])]


@helper
def _threshold(draws: NDArray[np.uint32], count: int, wanted: int) -> int:
    """A value that `wanted` of the first `count` draws are below. They are uniform and distinct."""
    low, below_low, high, below_high = 0, 0, RANGE, count
    while below_high != wanted and high - low > 1:
        step = (high - low) * (wanted - below_low) // (below_high - below_low)
        middle, below = low + max(step, 1), np.int32(0)
        for k in range(count):
            below = np.int32(below + (draws[k] < np.uint32(middle)))
        if below < wanted:
            low, below_low = middle, int(below)
        else:
            high, below_high = middle, int(below)
    return high


@kernel
def _choose_shared(
    start: int,
    stop: int,
    starts: Longs,
    counts: Longs,
    indices: Ints,
    nodes: Ints,
    offsets: Longs,
    out: Ints,
    key: int,
    longest: int,
) -> None:
    draws, picks = np.empty(longest, np.uint32), np.empty(longest + 1, np.int32)
    for i in range(start, stop):
        coming = min(i + 2, stop - 1)
        for edge in range(starts[coming], starts[coming] + min(counts[coming], 256), 16):
            prefetch(address(indices, edge))
        row = indices[starts[i] : starts[i] + counts[i]]
        for k in range(len(row)):
            draws[k] = draw(key, row[k])
        wanted = offsets[i + 1] - offsets[i]
        limit, found = _threshold(draws, len(row), wanted), np.uint64(0)
        for k in range(len(row)):
            picks[found] = row[k]
            found += np.uint64(draws[k] < limit)
        for k in range(wanted):
            out[offsets[i] + k] = picks[k]
