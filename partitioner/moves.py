"""Moving nodes between parts: to cut fewer edges, or to even the parts out.

There are two kinds of load, the columns `NODES` and `TRAIN`. METIS, through pymetis, takes one.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from distgnn.ops import threads
from distgnn.ops.hashing import draw
from distgnn.ops.jit import Ints, Longs, Vector, address, helper, kernel, prefetch
from distgnn.ops.ranges import ranges
from distgnn.partitioner.adjacency import Adjacency, tally

NODES, TRAIN = 0, 1
Loads = Annotated[NDArray[np.int32], types.int32[:, ::1]]
"""[nodes or parts, 2]"""
BATCHES = 256
"""In a round of propagation. With few, many nodes would choose a part that others fill first."""
SETTLED = 0.01
"""Propagation stops after a round in which less than this share of the nodes moves."""


class Bounds(NamedTuple):
    """The least and the most that each part may hold."""

    floor: Loads
    cap: Loads


def part_loads(loads: Loads, part: Ints, parts: int) -> Loads:
    sums = [np.bincount(part, column, parts) for column in loads.T]
    return np.stack(sums, axis=1).astype(np.int32)


def propagate(
    graph: Adjacency, loads: Loads, part: Ints, bounds: Bounds, rounds: int, key: int
) -> None:
    """Label propagation, in place: each node joins the part that most of its edges lead to.

    Nodes choose a batch at a time, on any number of threads, and then move in turn.
    """
    held = part_loads(loads, part, len(bounds.cap))
    degree = np.diff(graph.indptr)
    # Small nodes go first, so that they gather before the hubs choose among them.
    order = np.argsort(np.frexp(degree)[1].astype(np.int8), kind="stable")
    costs = degree[order] + 1
    batches = ranges(costs, int(costs.sum()) // BATCHES + 1)
    state = loads, part, held, *bounds
    for turn in range(rounds):
        moved = 0
        for start, stop in batches:
            nodes, choices = order[start:stop], np.empty((stop - start, 2), np.int32)
            how = draw(key, turn), choices
            threads.over_ranges(_choose, len(nodes), 20 * costs[start], nodes, *graph, *state, *how)
            moved += _follow(nodes, choices, *state)
        if moved < SETTLED * graph.nodes:
            break


def rebalance(graph: Adjacency, loads: Loads, part: Ints, bounds: Bounds) -> None:
    """Bring the parts within `bounds`, in place, moving the nodes that cost least first.

    Where a node stands for several, some parts may stay out of bounds.
    """
    held = part_loads(loads, part, len(bounds.cap))
    for kind in (TRAIN, NODES):
        for level, sign in ((bounds.cap[:, kind].copy(), 1), (bounds.floor[:, kind].copy(), -1)):
            if (sign * (held[:, kind] - level) > 0).any():
                nodes = np.flatnonzero((held[:, kind] > level)[part] & (loads[:, kind] > 0))
                state = *graph, loads, part, held, *bounds, kind, level
                costs = np.empty(len(nodes), np.float32)
                _drain(*state, nodes, costs, False)
                _drain(*state, nodes[np.argsort(costs, kind="stable")], costs, True)


@helper
def _fits(
    node: int, own: int, other: int, kind: int, loads: Loads, held: Loads, floor: Loads, cap: Loads
) -> bool:
    load = loads[node, kind]
    return (load == 0) | (
        (held[other, kind] + load <= cap[other, kind])
        & (held[own, kind] - load >= floor[own, kind])
    )


@helper
def _move(node: int, other: int, loads: Loads, part: Ints, held: Loads) -> None:
    for kind in range(2):
        held[part[node], kind] -= loads[node, kind]
        held[other, kind] += loads[node, kind]
    part[node] = other


@helper
def _may_move(
    node: int,
    other: int,
    kind: int,
    loads: Loads,
    part: Ints,
    held: Loads,
    floor: Loads,
    cap: Loads,
) -> bool:
    """Whether the move keeps the bounds on this `kind` of load, and those on training nodes."""
    fits = _fits(node, part[node], other, kind, loads, held, floor, cap)
    return fits and _fits(node, part[node], other, TRAIN, loads, held, floor, cap)


@kernel
def _choose(
    start: int,
    stop: int,
    nodes: Longs,
    indptr: Longs,
    indices: Ints,
    weights: Ints,
    loads: Loads,
    part: Ints,
    held: Loads,
    floor: Loads,
    cap: Loads,
    key: int,
    choices: Loads,
) -> None:
    """Fill `choices` with each node's best part, and whether that is better than its own.

    Edges are tallied in a hash table that stays in cache. One slot for each part would not.
    """
    longest = 0
    for k in range(start, stop):
        longest = max(longest, indptr[nodes[k] + 1] - indptr[nodes[k]])
    size = 64
    while size < min(4 * longest, len(held)):
        size *= 2
    mask, asked = np.uint64(size - 1), np.empty(longest, np.int32)
    names, totals = np.full(size, -1, np.int32), np.zeros(size, np.int32)
    slots = np.empty(longest + 1, np.uint64)
    for k in range(start, stop):
        coming = indptr[nodes[min(k + 2, stop - 1)]]
        for line in range(4):
            prefetch(address(indices, coming + 16 * line))
        node = nodes[k]
        first, edges, salt = indptr[node], indptr[node + 1] - indptr[node], draw(key, node)
        for edge in range(edges):
            asked[edge] = part[indices[first + edge]]
        count = 0
        for edge in range(edges):
            slot = np.uint64(asked[edge]) & mask
            while (names[slot] != asked[edge]) & (names[slot] >= 0):
                slot = (slot + np.uint64(1)) & mask
            slots[count] = slot
            count += names[slot] < 0
            names[slot] = asked[edge]
            totals[slot] += weights[first + edge] if len(weights) else 1
        own, before = part[node], np.int64(0)
        for seen in range(count):
            before += totals[slots[seen]] * (names[slots[seen]] == own)
        best, top = own, before << 32 | draw(salt, own)
        for seen in range(count):
            other = names[slots[seen]]
            score = np.int64(totals[slots[seen]]) << 32 | draw(salt, other)
            names[slots[seen]], totals[slots[seen]] = -1, 0
            if score > top and _may_move(node, other, NODES, loads, part, held, floor, cap):
                best, top = other, score
        choices[k, 0], choices[k, 1] = best, top >> 32 > before


@kernel
def _follow(
    nodes: Longs, choices: Loads, loads: Loads, part: Ints, held: Loads, floor: Loads, cap: Loads
) -> int:
    """Make the moves that still fit, and count those that gain."""
    gains = 0
    for k in range(len(nodes)):
        node, other = nodes[k], choices[k, 0]
        if other != part[node] and _may_move(node, other, NODES, loads, part, held, floor, cap):
            _move(node, other, loads, part, held)
            gains += choices[k, 1]
    return gains


@kernel
def _drain(
    indptr: Longs,
    indices: Ints,
    weights: Ints,
    loads: Loads,
    part: Ints,
    held: Loads,
    floor: Loads,
    cap: Loads,
    kind: int,
    level: Ints,
    nodes: Longs,
    costs: Vector,
    act: bool,
) -> None:
    """Move `nodes`, in turn, from parts above `level` to parts below it; or only find the `costs`.

    Training nodes are evened out first, so that step need not keep the other bounds.
    """
    totals, seen = np.zeros(len(held), np.int32), np.zeros(len(held) + 1, np.int32)
    first_open = 0
    for turn in range(len(nodes)):
        node = nodes[turn]
        own, best, top = part[node], -1, -1
        while first_open < len(held) and held[first_open, kind] >= level[first_open]:
            first_open += 1
        if first_open == len(held) or held[own, kind] <= level[own]:
            costs[turn] = np.inf
            continue
        count = tally(node, indptr, indices, weights, part, totals, seen, 0)
        # With no neighbour's part to go to, any open part will do.
        seen[count] = first_open
        for k in range(count + 1):
            other = seen[k]
            if (
                totals[other] > top
                and held[other, kind] < level[other]
                and _may_move(node, other, kind, loads, part, held, floor, cap)
            ):
                best, top = other, totals[other]
        costs[turn] = (totals[own] - top) / loads[node, kind]
        for k in range(count):
            totals[seen[k]] = 0
        if act and best >= 0:
            _move(node, best, loads, part, held)
