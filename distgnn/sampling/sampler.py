"""From seeds to blocks. All four samplers are this one, with other seeds and fan-outs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from distgnn import group
from distgnn.ops.block import Block, Key
from distgnn.ops.cpu.sampling import Numbering
from distgnn.ops.hashing import Purpose, key
from distgnn.ops.sparse import Input
from distgnn.ops.streams import upload
from distgnn.store.graph import Graph


class Batch(NamedTuple):
    """A model's arguments. `blocks` run from the input layer to the seeds."""

    blocks: list[Block]
    x: Input


def block_of(graph: Graph, nodes: Tensor, edges: tuple[Tensor, Tensor]) -> Block:
    """The block of `nodes` and their `neighbours`. It reads a table with a row for every node."""
    rows = nodes.clamp(min=0)
    return Block(*edges, rows, nodes, graph.degree.index_select(0, rows), graph.norm)


def compact(block: Block, numbering: Numbering) -> tuple[Block, Tensor]:
    """Make `block` read only the rows that it needs, and list those. `block` is used up."""
    rows = numbering.relabel(block.dst_ids, block.indices)
    own = torch.arange(block.num_dst, dtype=torch.int32, device=rows.device)
    norm = block.src_norm.index_select(0, rows.clamp(min=0))
    return replace(block, dst_rows=own, src_norm=norm), rows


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
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self._graph, self._fanouts, self._shared, self._seed = graph, fanouts, shared, seed
        self._dtype, self._numbering = dtype, graph.numbering()
        self._repeated: tuple[Tensor, Batch] | None = None

    def sample(self, seeds: Tensor, step: int, inside: Tensor | None = None) -> Batch:
        """The batch of this worker's share of `seeds`, confined to the nodes that `inside` marks.

        All workers call this together, with the same distinct seeds. What a node draws depends on
        the step and the layer, but not on the other seeds.
        """
        mine, keys = seeds[group.share(len(seeds))], self._keys(step)
        if inside is not None or any(self._fanouts):
            blocks, x = self._expand(mine, keys, inside)
        else:
            if self._repeated is None or not seeds.equal(self._repeated[0]):
                self._repeated = seeds, self._expand(mine, keys, None)
            blocks, x = self._repeated[1]
        keyed = zip(blocks, keys[len(blocks) :], strict=True)
        return Batch([replace(block, key=k, dtype=self._dtype) for block, k in keyed], x)

    def _keys(self, step: int) -> Sequence[Key]:
        """Those of each hop's draws, then those of each layer's dropout."""
        layers = range(len(self._fanouts))
        hops = [key(self._seed, Purpose.NEIGHBOURS, step, hop + 1) for hop in layers]
        return hops + [key(self._seed, Purpose.DROPOUT, step, layer) for layer in layers]

    def _expand(
        self, nodes: Tensor, keys: Sequence[Key], inside: Tensor | None, *room: int
    ) -> Batch:
        graph, features = self._graph, self._graph.features
        in_place = not (features.fetches or graph.samples_apart or graph.sparse is not None)
        nodes, blocks = upload(nodes, graph.indptr.device), list[Block]()
        for hop, fanout in enumerate(self._fanouts):
            edges = graph.neighbours(nodes, fanout, keys[hop], self._shared, inside, *room)
            block = block_of(graph, nodes, edges)
            # The last hop is by far the largest, so it is neither renumbered nor copied out.
            if not in_place or hop + 1 < len(self._fanouts):
                block, nodes = compact(block, self._numbering)
            blocks.insert(0, block.to(graph.device))
        if graph.sparse is not None:
            return Batch(blocks, graph.sparse.index_select(0, nodes))
        return Batch(blocks, features.own if in_place else features.gather(nodes))
