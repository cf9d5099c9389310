"""Which examples each step of an epoch takes. Every worker computes the same schedule."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from distgnn import group
from distgnn.ops.hashing import Purpose, draw, key
from distgnn.ops.ranges import spans
from distgnn.ops.streams import upload
from distgnn.store.graph import Graph

Indices = NDArray[np.int64]


class Step(NamedTuple):
    """`seeds` are ascending examples, such as stored ids. A cluster batch keeps to `clusters`."""

    seeds: Tensor
    clusters: Indices | None = None


def _deal(count: int, size: int, seed: int, epoch: int) -> list[Indices]:
    """Shuffle `range(count)` into sorted groups of `size`.

    The last two groups share what is left, since a step on a few examples would undo much training.
    """
    items = np.arange(count)
    # Sorting each item packed behind its draw is several times as fast as `argsort`.
    order = np.sort(draw(key(seed, Purpose.ORDER, epoch), items) << 31 | items) & (2**31 - 1)
    cuts = np.arange(size, count, size)
    cuts[-1:] = (cuts[-1:] - size + count + 1) // 2
    return [np.sort(chosen) for chosen in np.split(order, cuts)]


def by_nodes(train: Tensor, size: int, seed: int, epoch: int) -> list[Step]:
    ids = train.numpy()
    return [Step(torch.from_numpy(ids[chosen])) for chosen in _deal(len(ids), size, seed, epoch)]


def by_clusters(firsts: Indices, train: Tensor, size: int, seed: int, epoch: int) -> list[Step]:
    """The examples of `size` clusters a step, which begin at `firsts`. A step has at least one."""
    starts = np.searchsorted(train.numpy(), firsts)
    groups = _deal(len(starts) - 1, size, seed, epoch)
    steps = (Step(train[spans(starts, chosen)], chosen) for chosen in groups)
    return [step for step in steps if len(step.seeds)]


def with_masks(graph: Graph, steps: list[Step]) -> Iterator[tuple[Step, Tensor | None]]:
    """Pair each step with the mask of its clusters' nodes, which is valid until the next."""
    mask = graph.indptr.new_zeros(graph.num_nodes, dtype=torch.bool)
    for step in steps:
        if step.clusters is None:
            yield step, None
        else:
            nodes = torch.from_numpy(spans(graph.cluster_starts.numpy(), step.clusters))
            nodes = upload(nodes, mask.device)
            yield step, mask.index_fill_(0, nodes, True)
            mask.index_fill_(0, nodes, False)


def edge_shares(graph: Graph, steps: list[Step]) -> dict[str, float]:
    """How cluster batches treat the edges into their nodes.

    `edges_kept` is the share of those that start inside the batch too. `edges_reinserted` is the
    share of the kept ones that join two clusters, and would be lost if each were taken alone.
    """
    starts = graph.cluster_starts.numpy()
    cluster = np.arange(len(starts) - 1, dtype=np.int32).repeat(np.diff(starts))
    total = kept = reinserted = 0.0
    for step, inside in with_masks(graph, steps):
        assert step.clusters is not None
        nodes = graph.peers.mine(torch.from_numpy(spans(starts, step.clusters)).int())
        indptr, sources, *_ = graph.held_neighbours(nodes, inside=inside)
        own = cluster[nodes.numpy()].repeat(np.diff(indptr.numpy()))
        total += int(graph.degree[nodes].sum())
        kept += len(sources)
        reinserted += int(np.count_nonzero(cluster[sources.numpy()] != own))
    total, kept, reinserted = group.total([total, kept, reinserted])
    return {
        "edges_kept": kept / total if total else 1.0,
        "edges_reinserted": reinserted / max(kept, 1),
    }
