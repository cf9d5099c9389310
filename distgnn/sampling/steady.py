"""Sampling for a GPU that holds the whole graph, in steps that never wait for the host.

Every batch has the same shapes: those of the largest that could be drawn, filled up with padding.
Its true sizes stay on the device, so its kernels can be replayed.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from distgnn import group
from distgnn.ops import backends
from distgnn.ops.block import Key
from distgnn.ops.streams import Replay, upload
from distgnn.sampling.sampler import Batch, Sampler
from distgnn.store.graph import Graph


class Bounds(NamedTuple):
    """The most `seeds` in any step, `nodes` that it may reach, and `edges` into those."""

    seeds: int
    nodes: int
    edges: int


def bounds(graph: Graph, train: Tensor, size: int, by_clusters: bool) -> Bounds:
    """For steps of `size` seeds or, `by_clusters`, clusters."""
    if not by_clusters:
        return Bounds(size, graph.num_nodes, len(graph.indices))
    nodes = graph.cluster_starts
    starts = torch.searchsorted(train, nodes), nodes, graph.host.indptr[nodes]
    return Bounds(*(int(each.diff().topk(size).values.sum()) for each in starts))


def suits(graph: Graph, fanouts: Sequence[int | None], sampler: str) -> bool:
    """Not if the bound on a batch of a few seeds would be the whole graph."""
    kernels = backends.of(graph.device)
    if kernels is None or graph.origin is None or graph.fetches:
        return False
    if sampler in ("neighbor", "labor") and not all(fanouts):
        return False
    return all(fanout <= kernels.sampling.LARGEST_FANOUT for fanout in fanouts if fanout)


class SteadySampler(Sampler):
    """Each batch overwrites the last. With no `most`, the seeds must be the same every time."""

    def __init__(self, most: Bounds | None, graph: Graph, *args: Any) -> None:
        super().__init__(graph, *args)
        self._most = most
        self._replay: Replay[Batch] | None = None
        self._key_slots = torch.zeros(
            2 * len(self._fanouts), dtype=torch.int64, device=graph.device
        )
        if most:
            self._numbering = graph.numbering(most.nodes)
            self._seeds = graph.labels.new_empty(math.ceil(most.seeds / group.size()))

    def _keys(self, step: int) -> Sequence[Key]:
        keys = upload(torch.tensor(super()._keys(step)), self._graph.device)
        return self._key_slots.copy_(keys).unbind()

    def _expand(self, nodes: Tensor, keys: Sequence[Key], inside: Tensor | None, *_: int) -> Batch:
        if self._most is None:
            return self._prepared(nodes, keys, inside)
        padded = functional.pad(nodes, (0, len(self._seeds) - len(nodes)), value=-1)
        self._seeds.copy_(upload(padded, self._graph.device))
        if self._replay is None:
            self._inside = None if inside is None else inside.clone()
            work = partial(self._prepared, self._seeds, keys, self._inside, self._most.edges)
            self._replay = Replay(work, self._graph.device)
        if self._inside is not None and inside is not None:
            self._inside.copy_(inside)
        return self._replay()

    def _prepared(self, *args: Any) -> Batch:
        """With what the backward pass will ask of the edges, so that it need not wait for that."""
        from distgnn.ops.gpu.transpose import transposed

        batch = super()._expand(*args)
        for block in batch.blocks[1:]:
            transposed(block)
        return batch
