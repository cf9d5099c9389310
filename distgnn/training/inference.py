"""Exact inference: every neighbour, one layer at a time, a bounded piece at a time.

Each host computes the nodes that it owns. A layer's output may outgrow the memory, so it goes to a
file on that host, from which the other hosts fetch the rows that they need.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from distgnn import group, progress
from distgnn.nn.model import Model
from distgnn.ops.block import Block
from distgnn.ops.cpu import buffers
from distgnn.ops.cpu.sampling import Numbering
from distgnn.ops.ranges import ranges
from distgnn.ops.sparse import Input
from distgnn.sampling.prefetch import ahead
from distgnn.sampling.sampler import block_of, compact
from distgnn.store import maps
from distgnn.store.graph import Graph
from distgnn.store.table import Table, rows_of

PIECE = 1 << 28
"""A piece has at most about this many floats of input, counted once for each edge."""
SMALLEST_PIECE = 1 << 22
NODE_LOAD = 16
"""What a destination's own rows count for, in edges."""
IN_PLACE = 1 << 29
"""A table up to so many bytes is read where it is. A piece's rows are copied from a larger one."""


class Piece(NamedTuple):
    """A layer's output for ascending `nodes`, and on request their rows of its input."""

    nodes: Tensor
    output: Tensor
    embeddings: Tensor | None = None


class Inference:
    """A model's output for `nodes`, which are ascending stored ids. All workers run it together.

    A host's pieces take about a quarter of its `memory` budget, beside the graph. A layer's output
    that fits in `spare` bytes stays in memory, which is faster.
    """

    def __init__(
        self, graph: Graph, nodes: Tensor, layers: int, memory: int = 2**63, spare: int = 0
    ) -> None:
        self._graph, self._peers, self._numbering = graph, graph.peers, Numbering(graph.num_nodes)
        self._piece = min(PIECE, max(SMALLEST_PIECE, memory // 16 // len(graph.peers.ranks)))
        self._needed, self._in_place = [nodes], max(IN_PLACE, spare)
        while len(self._needed) < layers:
            self._needed.insert(0, self._with_neighbours(self._needed[0]))

    def _pieces(self, nodes: Tensor, width: int) -> list[Tensor]:
        mine = self._peers.mine(nodes)
        loads = self._graph.degree.numpy()[mine.numpy()].astype(np.int64) + NODE_LOAD
        return [mine[start:stop] for start, stop in ranges(loads, max(1, self._piece // width))]

    def _with_neighbours(self, nodes: Tensor) -> Tensor:
        if len(nodes) > 0.9 * self._graph.num_nodes:
            return torch.arange(self._graph.num_nodes, dtype=torch.int32)
        reached = np.zeros(self._graph.num_nodes, np.uint8)
        reached[nodes.numpy()] = 1
        for piece in self._pieces(nodes, 256):
            reached[self._graph.held_neighbours(piece)[1].numpy()] = 1
        return group.largest(torch.from_numpy(reached)).nonzero()[:, 0].int()

    @torch.no_grad()
    def run(self, model: Model, title: str, embed: bool = False) -> Iterator[Piece]:
        """This worker's share of the result, in order."""
        model.eval()
        graph, last = self._graph, len(self._needed) - 1
        layers: list[Any] = list(model.layers)
        # A layer that narrows its input does so before that is stored, fetched and aggregated.
        early = [layer.narrows and not (embed and layer is layers[last]) for layer in layers]
        self._device = next(model.parameters()).device
        with progress.bar(title, sum(len(self._peers.mine(n)) for n in self._needed)) as advance:
            table, held = graph.features, torch.arange(graph.num_nodes, dtype=torch.int32)
            if early[0]:
                table = self._stored(held, map(layers[0].project, self._own_features(held)))
            for number, (layer, nodes) in enumerate(zip(layers, self._needed, strict=True)):
                apply = layer.combine if early[number] else layer
                width = max(table.width, model.widths[number + 1])
                inputs = self._inputs(nodes, table, held, width)
                pieces = self._outputs(apply, inputs, embed and number == last, advance)
                if number < last:
                    rows: Iterator[Tensor] = map(attrgetter("output"), pieces)
                    rows = map(layers[number + 1].project, rows) if early[number + 1] else rows
                    table, held = self._stored(nodes, rows), nodes
            yield from pieces
        if table.own.nbytes > IN_PLACE:
            buffers.release()

    def _own_features(self, everyone: Tensor) -> Iterator[Input]:
        graph, mine = self._graph, self._peers.mine(everyone)
        for nodes in mine.split(max(1, self._piece // 8 // graph.features.width)):
            if graph.sparse is not None and self._device.type == "cpu":
                yield graph.sparse.index_select(0, nodes)
            else:
                yield replace(graph.features, peers=None).gather(nodes).to(self._device)

    def _stored(self, nodes: Tensor, pieces: Iterator[Tensor]) -> Table:
        """The table of `nodes`, of whose rows this worker makes the `pieces`."""
        peers, held, width = self._peers, self._peers.ours(nodes), 0
        first = group.share(len(held), peers.ranks).start
        with maps.host_file(peers, "layer") as file:
            for rows in pieces:
                if not width:
                    file.seek(4 * (width := rows.shape[1]) * first)
                maps.extend(file, rows.numpy(force=True))
                del rows
            written = maps.written(file, np.float32)
        everyone, width = self._graph.num_nodes, int(group.largest(torch.tensor(width)))
        row_of = rows_of(everyone, held) if len(held) < everyone else None
        return Table(width, [written], row_of, None if peers.alone else peers, transient=True)

    def _outputs(
        self,
        layer: Callable[[Block, Tensor], Tensor],
        inputs: Iterator[tuple[Block, Tensor]],
        embed: bool,
        advance: Callable[[float], None],
    ) -> Iterator[Piece]:
        for block, x in inputs:
            if len(nodes := block.dst_ids):
                block, x = block.to(self._device), x.to(self._device)
                own = x.index_select(0, block.dst_rows) if embed else None
                yield Piece(nodes, layer(block, x), own)
                advance(len(nodes))
            del block, x

    def _inputs(
        self, nodes: Tensor, table: Table, held: Tensor, width: int
    ) -> Iterator[tuple[Block, Tensor]]:
        """A layer's arguments for each piece of `nodes`. `table` has rows for those `held`."""
        if max(table.own.nbytes, self._graph.features.own.nbytes) > IN_PLACE:
            buffers.release()
            self._graph.let_go()
        pieces = self._pieces(nodes, width)
        if table.peers is None:
            return self._read(pieces, table, held)
        return ahead(self._read(group.padded(pieces, nodes[:0]), table, held), table.peers.meter)

    def _read(
        self, pieces: list[Tensor], table: Table, held: Tensor
    ) -> Iterator[tuple[Block, Tensor]]:
        graph, large = self._graph, table.transient and table.own.nbytes > self._in_place
        must_copy = table.peers is not None or self._device.type != "cpu"
        norm = graph.norm if table.row_of is None or must_copy else graph.norm.index_select(0, held)
        for nodes in pieces:
            block = block_of(graph, nodes, graph.held_neighbours(nodes))
            # A hub's neighbours could fill the memory if they were copied to it.
            hub = block.num_edges * table.width > 2 * self._piece
            if must_copy or (large and not hub):
                block, ids = compact(block, self._numbering)
                yield block, table.gather(ids, maps.spilled(len(ids), table.width) if hub else None)
                continue
            if table.row_of is not None:
                own, others = (table.row_of.index_select(0, ids) for ids in (nodes, block.indices))
                block = replace(block, indices=others, dst_rows=own, src_norm=norm)
            yield block, table.own
