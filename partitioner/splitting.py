"""Takes or draws the split of nodes, edges and graphs."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distgnn import progress
from distgnn.ops import hashing
from distgnn.ops.jit import Flags, Longs
from distgnn.partitioner.shards import Placement
from distgnn.partitioner.sources.source import Edges, Source
from distgnn.store.format import SPLITS
from distgnn.store.labels import Labelling, coded

type Split = NDArray[np.int8]
"""Positions in `SPLITS`, or -1 for none."""

HELD_OUT = 0.2
"""The share of what is labelled for validation, and again for testing, where no split is given."""
TURNS = np.array([0, 1, 0, 2, 0], np.int8)
"""The same shares, dealt out in turn. Any stretch has them to within one."""


def of_nodes(source: Source, seed: int) -> Split:
    """Each node's split. A node with no label is in none."""
    split = np.full(len(source.ids), -1, np.int8)
    if source.labels is None:
        return split
    labelling(source.labels, "nodes", "--label")
    labelled = np.flatnonzero(source.labels.is_valid())
    if source.split is not None:
        split[labelled] = source.split[labelled]
        progress.say(f"Split: {listed(sizes(split))}")
        if dropped := np.count_nonzero(split != source.split):
            progress.say(f"{dropped:,} nodes have a split but no label, and are left out of it")
        return split
    split[labelled] = drawn(labelled, seed)
    return split


def drawn(nodes: NDArray[np.intp], seed: int, whose: str = "") -> Split:
    held, split = int(HELD_OUT * len(nodes)), np.empty(len(nodes), np.int8)
    split[shuffled(nodes, seed)] = np.repeat([0, 1, 2], [len(nodes) - 2 * held, held, held])
    progress.say(
        f"No split is given{whose}, so one is drawn with seed {seed}: {listed(sizes(split))}"
    )
    return split


def drawn_for_pairs(edges: Edges, labels: pa.Array, seen: Flags | None, seed: int) -> Split:
    """Rows between the same two nodes share a split, or one would give away another's label.

    The `seen` rows are dealt first, so that no other changes their split.
    """
    keys = np.minimum(edges.src, edges.dst).astype(np.int64) << 32
    keys |= np.maximum(edges.src, edges.dst)
    keys, pair = np.unique(keys, return_inverse=True)
    labelled, later = np.zeros((2, len(keys)), bool)
    labelled[pair[np.array(labels.is_valid())]] = True
    if seen is not None:
        later[pair[~seen]] = True
    draws = hashing.draw(hashing.draw(_key(seed), keys >> 32), keys & 0xFFFFFFFF)
    return _dealt(draws, later, labelled)[pair]


def drawn_for_graphs(labels: pa.Array, seed: int) -> Split:
    """Each class gets its shares, since there are often few graphs."""
    by_class = Labelling.of(labels).kind == "class"
    strata = coded([labels])[0] if by_class else np.zeros(len(labels), np.int32)
    draws = hashing.draw(_key(seed), np.arange(len(labels)))
    return _dealt(draws, strata, np.array(labels.is_valid()))


def shuffled(nodes: NDArray[np.intp], seed: int) -> NDArray[np.intp]:
    """An order of the `nodes`."""
    return np.argsort(hashing.draw(_key(seed), nodes))


def labelling(labels: pa.Array, rows: str, option: str) -> Labelling:
    """Also warns of classes that look like amounts or ids."""
    found, count = Labelling.of(labels), len(labels) - labels.null_count
    if found.kind == "class" and found.outputs > max(20, count / 2):
        numeric = pa.types.is_integer(labels.type) or pa.types.is_floating(labels.type)
        progress.say(
            f"{count:,} {rows} have {found.outputs:,} distinct labels, and each will be a class. "
            + "If they are amounts, use `train --target number`. " * numeric
            + f"If they are ids, name another column with {option}"
        )
    return found


def sizes(split: Split) -> dict[str, int]:
    return {name: int(np.count_nonzero(split == k)) for k, name in enumerate(SPLITS)}


def listed(sizes: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in sizes.items())


def counts(source: Source, split: Split, placement: Placement) -> dict[str, Any]:
    """The manifest's fields about the nodes' labels and split."""
    found = Labelling("class", 0) if source.labels is None else Labelling.of(source.labels)
    return {
        "cluster_train": placement.count(split == 0),
        "splits": sizes(split),
        "classes": found.outputs,
        "label_kind": found.kind,
    }


def _key(seed: int) -> int:
    return hashing.key(seed, hashing.Purpose.SPLIT)


def _dealt(draws: Longs, strata: NDArray[Any], labelled: Flags) -> Split:
    order = np.argsort(strata.astype(np.int64) << 32 | draws, kind="stable")
    order, split = order[labelled[order]], np.full(len(draws), -1, np.int8)
    split[order] = TURNS[np.arange(len(order)) % len(TURNS)]
    return split
