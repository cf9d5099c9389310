"""Moving nodes between parts: to cut fewer edges, or to even the parts out.

There are two kinds of load, the columns `NODES` and `TRAIN`. METIS, through pymetis, takes one.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from distgnn.ops.hashing import draw
from distgnn.ops.jit import Ints, Longs, Vector, address, helper, kernel, prefetch
from distgnn.partitioner.adjacency import Adjacency, tally

NODES, TRAIN = 0, 1
Loads = Annotated[NDArray[np.int32], types.int32[:, ::1]]
"""[nodes or parts, 2]"""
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
    """Label propagation, in place: each node joins the part that most of its edges lead to."""
    held = part_loads(loads, part, len(bounds.cap))
    # Small nodes go first, so that they gather before the hubs choose among them.
    order = np.argsort(np.frexp(np.diff(graph.indptr))[1].astype(np.int8), kind="stable")
    for turn in range(rounds):
        moved = _propagate(*graph, loads, order, part, held, *bounds, draw(key, turn))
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


@kernel
def _propagate(
    indptr: Longs,
    indices: Ints,
    weights: Ints,
    loads: Loads,
    order: Longs,
    part: Ints,
    held: Loads,
    floor: Loads,
    cap: Loads,
    key: int,
) -> int:
    totals, seen = np.zeros(len(held), np.int32), np.zeros(len(held) + 1, np.int32)
    moved = 0
    for turn in range(len(order)):
        prefetch(address(indices, indptr[order[min(turn + 2, len(order) - 1)]]))
        node = order[turn]
        own = best = part[node]
        count = tally(node, indptr, indices, weights, part, totals, seen, 0)
        salt = draw(key, node)
        before = np.int64(totals[own])
        top = before << 32 | draw(salt, own)
        for k in range(count):
            other = seen[k]
            score = np.int64(totals[other]) << 32 | draw(salt, other)
            totals[other] = 0
            if (
                score > top
                and _fits(node, own, other, NODES, loads, held, floor, cap)
                and _fits(node, own, other, TRAIN, loads, held, floor, cap)
            ):
                best, top = other, score
        moved += top >> 32 > before
        _move(node, best, loads, part, held)
    return moved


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
                and _fits(node, own, other, kind, loads, held, floor, cap)
                and _fits(node, own, other, TRAIN, loads, held, floor, cap)
            ):
                best, top = other, totals[other]
        costs[turn] = (totals[own] - top) / loads[node, kind]
        for k in range(count):
            totals[seen[k]] = 0
        if act and best >= 0:
            _move(node, best, loads, part, held)
