"""From seeds to blocks. All four samplers are this one, with other seeds and fan-outs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from distgnn import group
from distgnn.ops.block import Block
from distgnn.ops.cpu.entries import unlisted
from distgnn.ops.cpu.sampling import Numbering
from distgnn.ops.hashing import Purpose, key
from distgnn.ops.jit import Longs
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
    given = edges.indptr, edges.indices, rows, nodes, degree, graph.norm, edges.weights
    return Block(*given, edge_features=edges.edge_features)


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
        in_place: whether the first layer may be given the whole feature table, if not.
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
        in_place: bool = True,
    ) -> None:
        self._graph, self._fanouts, self._shared, self._seed = graph, fanouts, shared, seed
        self._dtype, self._edge_room, self._copies = dtype, [most.edges] if most else [], copies
        self._numbering = graph.numbering(most.nodes) if most else graph.numbering()
        self._in_place = in_place and not copies and graph.sparse is None
        self._in_place &= not (graph.features.fetches or graph.samples_apart)
        self._repeated: tuple[Tensor, Batch] | None = None

    def sample(self, seeds: Tensor, step: int, inside: Tensor | None = None) -> Batch:
        """The batch of this worker's share of `seeds`, confined to the nodes that `inside` marks.

        All workers call this together, with the same distinct seeds. What a node draws depends on
        the step and the layer, but not on the other seeds.
        """
        mine = seeds[group.share(len(seeds))]
        if inside is not None or any(self._fanouts) or self._copies:
            return self.around(mine, step, inside)
        if self._repeated is None or not seeds.equal(self._repeated[0]):
            self._repeated = seeds, self.expand(mine, step, None)
        return self._keyed(self._repeated[1], step)

    def around(
        self, nodes: Tensor, step: int, inside: Tensor | None, hidden: Longs | None = None
    ) -> Batch:
        """The batch of this worker's own `nodes`, without the edges whose keys are `hidden`."""
        return self._keyed(self.expand(nodes, step, inside, hidden), step)

    def _keyed(self, batch: Batch, step: int) -> Batch:
        blocks = [
            replace(block, key=key(self._seed, Purpose.DROPOUT, step, layer), dtype=self._dtype)
            for layer, block in enumerate(batch.blocks)
        ]
        return Batch(blocks, batch.x)

    def expand(
        self, nodes: Tensor, step: int, inside: Tensor | None, hidden: Longs | None = None
    ) -> Batch:
        """The same with no dropout."""
        graph, blocks = self._graph, list[Block]()
        nodes, last = upload(nodes, graph.indptr.device), len(self._fanouts)
        for hop, fanout in enumerate(self._fanouts, 1):
            if blocks and self._is_closed(blocks[0], hop):
                return Batch([blocks[0]] * (last - len(blocks)) + blocks, self._rows(nodes))
            draws = key(self._seed, Purpose.NEIGHBOURS, step, hop), self._shared
            edges = graph.neighbours(nodes, fanout, *draws, inside, *self._edge_room)
            if hidden is not None:
                edges = edges.where(unlisted(nodes, edges.indptr.numpy(), edges.indices, hidden))
            block = block_of(graph, nodes, edges)
            # The last hop is by far the largest, so it is neither renumbered nor copied out.
            if not self._in_place or hop < last:
                block, nodes = compact(block, self._numbering)
            blocks.insert(0, block.to(graph.device))
        return Batch(blocks, graph.features.own if self._in_place else self._rows(nodes))

    def _is_closed(self, block: Block, hop: int) -> bool:
        """Whether all further hops would repeat `block`, as they do in a batch of whole graphs."""
        alone = self._graph.complete and not self._edge_room  # Else others wait for these draws.
        return block.num_src == block.num_dst and alone and not any(self._fanouts[hop - 2 :])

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

    def expand(
        self, nodes: Tensor, step: int, inside: Tensor | None, hidden: Longs | None = None
    ) -> Batch:
        graph, hops, done = self._graph, list[Neighbours](), 0
        for hop, fanout in enumerate(self._fanouts, 1):
            draws = key(self._seed, Purpose.NEIGHBOURS, step, hop), self._shared
            hops.append(graph.neighbours(nodes[done:], fanout, *draws, inside))
            done, nodes = len(nodes), self._numbering.relabel(nodes, hops[-1].indices)
        starts, *columns = zip(*hops, strict=True)
        edges = Neighbours(
            torch.cat([starts[0][:1], *map(torch.diff, starts)]).cumsum(0),
            *(None if parts[0] is None else torch.cat(parts) for parts in columns),  # type: ignore[arg-type]
        )
        return Batch([_local(block_of(graph, nodes[:done], edges), nodes)], self._rows(nodes))
