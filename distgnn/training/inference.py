"""Exact inference: every neighbour, one layer at a time, a bounded piece at a time.

Each host computes the nodes that it owns. A layer's output may outgrow the memory, so it goes to a
file on that host, from which the other hosts fetch the rows that they need.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from distgnn import group, progress
from distgnn.nn.model import Model
from distgnn.ops.block import Block
from distgnn.ops.cpu import buffers
from distgnn.ops.cpu.sampling import Numbering
from distgnn.ops.ranges import ranges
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
    """The output for ascending `nodes`, and the last layer's block and input."""

    nodes: Tensor
    output: Tensor
    block: Block
    x: Tensor

    def embeddings(self) -> Tensor:
        return self.x.index_select(0, self.block.dst_rows)


class Inference:
    """A model's output for `nodes`, which are ascending stored ids. All workers run it together.

    A host's pieces take about a quarter of its `memory` budget, beside the graph.
    """

    def __init__(self, graph: Graph, nodes: Tensor, layers: int, memory: int = 2**63) -> None:
        self._graph, self._peers, self._numbering = graph, graph.peers, Numbering(graph.num_nodes)
        self._piece = min(PIECE, max(SMALLEST_PIECE, memory // 16 // len(graph.peers.ranks)))
        self._needed = [nodes]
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
    def run(self, model: Model, title: str) -> Iterator[Piece]:
        """This worker's share of the result, in order. A piece is valid until the next."""
        model.eval()
        table, last = self._graph.features, len(self._needed) - 1
        with progress.bar(title, sum(len(self._peers.mine(n)) for n in self._needed)) as advance:
            for layer in range(last):
                table = self._stored(layer, self._layer(model, layer, table, advance), model)
            yield from self._layer(model, last, table, advance)
        if table.own.nbytes > IN_PLACE:
            buffers.release()

    def _stored(self, layer: int, pieces: Iterator[Piece], model: Model) -> Table:
        peers, width = self._peers, model.widths[layer + 1]
        held = peers.ours(self._needed[layer])
        with maps.host_file(peers, "layer") as file:
            file.seek(4 * width * group.share(len(held), peers.ranks).start)
            for piece in pieces:
                file.write(piece.output.numpy(force=True).data)
                del piece
            rows = maps.written(file, np.float32)
        everyone = self._graph.num_nodes
        row_of = rows_of(everyone, held) if len(held) < everyone else None
        return Table(width, [rows], row_of, None if peers.alone else peers, transient=True)

    def _layer(
        self, model: Model, layer: int, table: Table, advance: Callable[[float], None]
    ) -> Iterator[Piece]:
        if max(table.own.nbytes, self._graph.features.own.nbytes) > IN_PLACE:
            buffers.release()
            self._graph.let_go()
        device = next(model.parameters()).device
        pieces = self._pieces(self._needed[layer], max(model.widths[layer : layer + 2]))
        if table.peers is None:
            inputs = self._inputs(pieces, table, layer, device.type != "cpu")
        else:
            pieces = group.padded(pieces, self._needed[layer][:0])
            inputs = ahead(self._inputs(pieces, table, layer, True), table.peers.meter)
        for nodes, block, x in inputs:
            if len(nodes):
                block, x = block.to(device), x.to(device)
                yield Piece(nodes, model.layers[layer](block, x), block, x)
                advance(len(nodes))
            del block, x

    def _inputs(
        self, pieces: list[Tensor], table: Table, layer: int, must_copy: bool
    ) -> Iterator[tuple[Tensor, Block, Tensor]]:
        graph, large = self._graph, table.transient and table.own.nbytes > IN_PLACE
        norm = graph.norm
        if table.row_of is not None and not must_copy:
            norm = norm.index_select(0, self._needed[layer - 1])
        for nodes in pieces:
            block = block_of(graph, nodes, graph.held_neighbours(nodes))
            # A hub's neighbours could fill the memory if they were copied to it.
            hub = block.num_edges * table.width > 2 * self._piece
            if must_copy or (large and not hub):
                block, ids = compact(block, self._numbering)
                yield (
                    nodes,
                    block,
                    table.gather(ids, maps.spilled(len(ids), table.width) if hub else None),
                )
                continue
            if table.row_of is not None:
                own, others = (table.row_of.index_select(0, ids) for ids in (nodes, block.indices))
                block = replace(block, indices=others, dst_rows=own, src_norm=norm)
            yield nodes, block, table.own
