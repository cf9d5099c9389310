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
from distgnn.ops.streams import upload
from distgnn.sampling.bounds import Bounds
from distgnn.store.graph import Graph, Neighbours


class Batch(NamedTuple):
    """A model's arguments. `blocks` run from the input layer to the seeds."""

    blocks: list[Block]
    x: Input


def block_of(graph: Graph, nodes: Tensor, edges: Neighbours) -> Block:
    """The block of `nodes` and their `neighbours`. It reads a table with a row for every node."""
    rows = nodes.clamp(min=0)
    degree = graph.degree.index_select(0, rows)
    return Block(edges.indptr, edges.indices, rows, nodes, degree, graph.norm, edges.weights)


def compact(block: Block, numbering: Numbering) -> tuple[Block, Tensor]:
    """Make `block` read only the rows that it needs, and list those. `block` is used up."""
    rows = numbering.relabel(block.dst_ids, block.indices)
    return _local(block, rows), rows


def _local(block: Block, rows: Tensor) -> Block:
    """`block`, whose `indices` have become places among the stored ids `rows`."""
    own = torch.arange(block.num_dst, dtype=torch.int32, device=rows.device)
    norm = block.src_norm.index_select(0, rows.clamp(min=0))
    return replace(block, dst_rows=own, src_norm=norm, src_ids=rows)


class Sampler:
    """
    Args:
        fanouts: the neighbours to take of each node, from the seeds outward. None takes them all.
        shared: whether a source's random number is shared among its destinations (LABOR).
        most: the sizes that a GPU pads its batches to.
        copies: whether each batch has its own `x`, of just its rows, and dense if it can be.
    """

    def __init__(
        self,
        graph: Graph,
        fanouts: Sequence[int | None],
        shared: bool = False,
        seed: int = 0,
        dtype: torch.dtype = torch.float32,
        most: Bounds | None = None,
        copies: bool = False,
    ) -> None:
        self._graph, self._fanouts, self._shared, self._seed = graph, fanouts, shared, seed
        self._dtype, self._edge_room, self._copies = dtype, [most.edges] if most else [], copies
        self._numbering = graph.numbering(most.nodes) if most else graph.numbering()
        self._repeated: tuple[Tensor, Batch] | None = None

    def sample(self, seeds: Tensor, step: int, inside: Tensor | None = None) -> Batch:
        """The batch of this worker's share of `seeds`, confined to the nodes that `inside` marks.

        All workers call this together, with the same distinct seeds. What a node draws depends on
        the step and the layer, but not on the other seeds.
        """
        mine = seeds[group.share(len(seeds))]
        if inside is not None or any(self._fanouts) or self._copies:
            blocks, x = self.expand(mine, step, inside)
        else:
            if self._repeated is None or not seeds.equal(self._repeated[0]):
                self._repeated = seeds, self.expand(mine, step, None)
            blocks, x = self._repeated[1]
        keys = (key(self._seed, Purpose.DROPOUT, step, layer) for layer in range(len(blocks)))
        keyed = zip(blocks, keys, strict=True)
        return Batch([replace(block, key=k, dtype=self._dtype) for block, k in keyed], x)

    def expand(self, nodes: Tensor, step: int, inside: Tensor | None) -> Batch:
        """The batch of this worker's own `nodes`, with no dropout."""
        graph, features = self._graph, self._graph.features
        in_place = not (features.fetches or graph.samples_apart or self._copies)
        in_place &= graph.sparse is None
        nodes, blocks = upload(nodes, graph.indptr.device), list[Block]()
        for hop, fanout in enumerate(self._fanouts, 1):
            draws = key(self._seed, Purpose.NEIGHBOURS, step, hop), self._shared
            edges = graph.neighbours(nodes, fanout, *draws, inside, *self._edge_room)
            block = block_of(graph, nodes, edges)
            # The last hop is by far the largest, so it is neither renumbered nor copied out.
            if not in_place or hop < len(self._fanouts):
                block, nodes = compact(block, self._numbering)
            blocks.insert(0, block.to(graph.device))
        return Batch(blocks, features.own if in_place else self._rows(nodes))

    def _rows(self, nodes: Tensor) -> Input:
        graph = self._graph
        return (
            graph.features.gather(nodes)
            if self._copies and not graph.only_sparse
            else graph.rows(nodes)
        )


class SubgraphSampler(Sampler):
    """Samples as PyG does: a node draws once, at the hop that first reaches it.

    A batch has one block, for every layer. That is less work for a model that takes one graph, but
    what a node draws depends on the other seeds, and so on the number of workers.
    """

    def expand(self, nodes: Tensor, step: int, inside: Tensor | None) -> Batch:
        graph, hops, done = self._graph, list[Neighbours](), 0
        for hop, fanout in enumerate(self._fanouts, 1):
            draws = key(self._seed, Purpose.NEIGHBOURS, step, hop), self._shared
            hops.append(graph.neighbours(nodes[done:], fanout, *draws, inside))
            done, nodes = len(nodes), self._numbering.relabel(nodes, hops[-1].indices)
        starts, sources, weights = zip(*hops, strict=True)
        edges = Neighbours(
            torch.cat([starts[0][:1], *map(torch.diff, starts)]).cumsum(0),
            torch.cat(sources),
            None if graph.weights is None else torch.cat(weights),
        )
        return Batch([_local(block_of(graph, nodes[:done], edges), nodes)], self._rows(nodes))
