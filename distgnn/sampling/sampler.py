"""From seeds to blocks. All four samplers are this one, with other seeds and fan-outs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from distgnn import group
from distgnn.ops.block import Block
from distgnn.ops.cpu.sampling import Numbering
from distgnn.ops.hashing import Purpose, key
from distgnn.ops.sparse import Input
from distgnn.store.graph import Graph


class Batch(NamedTuple):
    """A model's arguments. `blocks` run from the input layer to the seeds."""

    blocks: list[Block]
    x: Input


def block_of(graph: Graph, nodes: Tensor, edges: tuple[Tensor, Tensor]) -> Block:
    """The block of `nodes` and their `neighbours`. It reads a table with a row for every node."""
    return Block(*edges, nodes, nodes, graph.degree.index_select(0, nodes), graph.norm)


def compact(block: Block, numbering: Numbering) -> tuple[Block, Tensor]:
    """Make `block` read only the rows that it needs, and list those. `block` is used up."""
    rows = numbering.relabel(block.dst_rows, block.indices)
    own = torch.arange(block.num_dst, dtype=torch.int32)
    return replace(block, dst_rows=own, src_norm=block.src_norm.index_select(0, rows)), rows


class Sampler:
    """
    Args:
        fanouts: the neighbours to take of each node, from the seeds outward. None takes them all.
        shared: whether a source's random number is shared among its destinations (LABOR).
    """

    def __init__(
        self,
        graph: Graph,
        fanouts: Sequence[int | None],
        shared: bool = False,
        seed: int = 0,
        device: torch.device | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self._graph, self._fanouts, self._shared, self._seed = graph, fanouts, shared, seed
        self._device, self._dtype = device or torch.device("cpu"), dtype
        self._numbering = Numbering(graph.num_nodes)
        self._repeated: tuple[Tensor, Batch] | None = None

    def sample(self, seeds: Tensor, step: int, inside: Tensor | None = None) -> Batch:
        """The batch of this worker's share of `seeds`, confined to the nodes that `inside` marks.

        All workers call this together, with the same distinct seeds. What a node draws depends on
        the step and the layer, but not on the other seeds.
        """
        mine = seeds[group.share(len(seeds))]
        if inside is not None or any(self._fanouts):
            blocks, x = self._expand(mine, step, inside)
        else:
            if self._repeated is None or not seeds.equal(self._repeated[0]):
                self._repeated = seeds, self._expand(mine, step, None)
            blocks, x = self._repeated[1]
        keys = (key(self._seed, Purpose.DROPOUT, step, layer) for layer in range(len(blocks)))
        return Batch(
            [replace(b, key=k, dtype=self._dtype) for b, k in zip(blocks, keys, strict=True)], x
        )

    def _expand(self, nodes: Tensor, step: int, inside: Tensor | None) -> Batch:
        graph, features = self._graph, self._graph.features
        sparse = graph.sparse if self._device.type == "cpu" else None
        in_place = self._device.type == "cpu" and features.peers is None and sparse is None
        blocks: list[Block] = []
        for hop, fanout in enumerate(self._fanouts, 1):
            draws = key(self._seed, Purpose.NEIGHBOURS, step, hop), self._shared
            block = block_of(graph, nodes, graph.neighbours(nodes, fanout, *draws, inside))
            # The last hop is by far the largest, so it is neither renumbered nor copied out.
            if not in_place or hop < len(self._fanouts):
                block, nodes = compact(block, self._numbering)
            blocks.insert(0, block.to(self._device))
        if sparse is not None:
            return Batch(blocks, sparse.index_select(0, nodes))
        return Batch(blocks, features.own if in_place else features.gather(nodes).to(self._device))
