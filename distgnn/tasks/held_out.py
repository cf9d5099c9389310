"""The edges that link prediction is scored on, and never sees."""

import numpy as np
import torch

from distgnn.ops.block import Pairs
from distgnn.ops.hashing import Purpose, below, key
from distgnn.ops.jit import Longs
from distgnn.store import examples, hiding
from distgnn.store.edges import EdgeList
from distgnn.store.format import SPLITS, split_codes
from distgnn.store.graph import Graph
from distgnn.tasks.goal import Goal

MOST = 25_000, 50_000
"""The most edges that are drawn for validation, and for testing."""


def held_out(graph: Graph, goal: Goal, seed: int) -> dict[str, Pairs]:
    """By split, sorted as stored. With no `goal.held_out`, they are those that the user gave."""
    if goal.held_out is None:
        table = graph.store.examples("edge")
        pairs, split = examples.pairs(graph.store, table)[:2], split_codes(table)
        real = (pairs[0] != pairs[1]).numpy()
        given = (Pairs(*pairs).at(torch.from_numpy(real & (split == k))) for k in (1, 2))
        return dict(zip(SPLITS[1:], given, strict=True))
    edges = EdgeList(graph)
    distinct = len(edges) if graph.store.manifest.directed else len(edges) // 2
    counts = [min(round(s * distinct), most) for s, most in zip(goal.held_out, MOST, strict=True)]
    # Of the draws, repeats and reverse edges are passed over.
    turns = np.arange(3 * sum(counts) + 64 * bool(len(edges)))
    drawn = edges.at(below(key(seed, Purpose.HELD_OUT), turns, max(len(edges), 1)))
    first = np.sort(np.unique(_unordered(drawn), return_index=True)[1])
    parts = (drawn.at(torch.from_numpy(part)) for part in np.split(first, np.cumsum(counts))[:2])
    return {
        name: part.at(part.dst.argsort(stable=True))
        for name, part in zip(SPLITS[1:], parts, strict=True)
    }


def hidden(graph: Graph, held: dict[str, Pairs]) -> Graph:
    ends = zip(*(pairs[:2] for pairs in held.values()), strict=True)
    pairs = Pairs(*map(torch.cat, ends))
    return hiding.without(graph, pairs) if len(pairs.src) else graph


def _unordered(pairs: Pairs) -> Longs:
    src, dst = (end.numpy().astype(np.int64) for end in pairs[:2])
    return np.minimum(src, dst) << 32 | np.maximum(src, dst)
