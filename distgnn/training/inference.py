"""Exact inference: every neighbour, one layer at a time, a bounded piece at a time."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from distgnn import progress
from distgnn.nn.model import Model
from distgnn.ops.block import Block
from distgnn.ops.cpu import buffers
from distgnn.ops.cpu.sampling import Numbering, neighbours
from distgnn.ops.ranges import ranges
from distgnn.sampling.sampler import block_of, compact
from distgnn.store.graph import Graph
from distgnn.training import group
from distgnn.training.activations import Activations, activations

PIECE = 1 << 28
"""A piece has about this many floats of input, counted once for each edge."""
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
    """A model's output for `nodes`, which are ascending stored ids. All workers run it together."""

    def __init__(self, graph: Graph, nodes: Tensor, layers: int) -> None:
        self._graph, self._numbering = graph, Numbering(graph.num_nodes)
        self._needed = [nodes]
        while len(self._needed) < layers:
            self._needed.insert(0, self._with_neighbours(self._needed[0]))

    def _loads(self, nodes: Tensor) -> np.ndarray:
        return self._graph.degree.numpy()[nodes.numpy()].astype(np.int64) + NODE_LOAD

    def _edges(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        return neighbours(self._graph.indptr, self._graph.indices, nodes)

    def _with_neighbours(self, nodes: Tensor) -> Tensor:
        if len(nodes) > 0.9 * self._graph.num_nodes:
            return torch.arange(self._graph.num_nodes, dtype=torch.int32)
        reached = np.zeros(self._graph.num_nodes, bool)
        reached[nodes.numpy()] = True
        for start, stop in ranges(self._loads(nodes), max(1, PIECE // 256)):
            reached[self._edges(nodes[start:stop])[1].numpy()] = True
        return torch.from_numpy(np.flatnonzero(reached)).int()

    @torch.no_grad()
    def run(self, model: Model, title: str) -> Iterator[Piece]:
        """This worker's share of the result, in order. A piece is valid until the next."""
        model.eval()
        work = sum(len(nodes[group.share(len(nodes))]) for nodes in self._needed)
        source: Activations | None = None
        with progress.bar(title, work) as advance:
            for layer, nodes in enumerate(self._needed[:-1]):
                with activations(len(nodes), model.widths[layer + 1]) as target:
                    row = group.share(len(nodes)).start
                    for piece in self._layer(model, layer, source):
                        target.write(row, piece.output)
                        row += len(piece.nodes)
                        advance(len(piece.nodes))
                        del piece
                group.wait()
                source = target
            for piece in self._layer(model, len(self._needed) - 1, source):
                yield piece
                advance(len(piece.nodes))
                del piece
        if source is not None and source.table.nbytes > IN_PLACE:
            buffers.release()

    def _layer(self, model: Model, layer: int, source: Activations | None) -> Iterator[Piece]:
        graph, device = self._graph, next(model.parameters()).device
        table, norm, row_of = graph.features, graph.norm, None
        if source is not None:
            table, held = source.table, self._needed[layer - 1]
            if len(held) < graph.num_nodes:
                norm, row_of = norm.index_select(0, held), torch.empty_like(graph.degree)
                row_of[held] = torch.arange(len(held), dtype=torch.int32)
        if max(table.nbytes, graph.features.nbytes) > IN_PLACE:
            buffers.release()
            graph.let_go()
        limit = max(1, PIECE // max(model.widths[layer : layer + 2]))
        mine = self._needed[layer][group.share(len(self._needed[layer]))]
        for start, stop in ranges(self._loads(mine), limit):
            nodes, x = mine[start:stop], table
            block = block_of(graph, nodes, self._edges(nodes))
            if row_of is not None:
                own, others = (row_of.index_select(0, ids) for ids in (nodes, block.indices))
                block = replace(block, indices=others, dst_rows=own, src_norm=norm)
            # A hub's neighbours could fill the memory if they were copied.
            large = source is not None and table.nbytes > IN_PLACE and block.num_edges < 2 * limit
            if large or device.type != "cpu":
                block, rows = compact(block, self._numbering)
                x = table.index_select(0, rows) if source is None else source.gather(rows)
            block, x = block.to(device), x.to(device)
            yield Piece(nodes, model.layers[layer](block, x), block, x)
