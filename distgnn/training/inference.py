"""Exact inference: every neighbour, one layer at a time, a bounded piece at a time.

Each host computes the nodes that it owns, and keeps a layer's output as `tables` says.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from distgnn import group, progress
from distgnn.nn.model import Model
from distgnn.nn.stages import Stage
from distgnn.ops.block import Block
from distgnn.ops.cpu import buffers
from distgnn.ops.ranges import ranges
from distgnn.ops.sparse import Input, dense
from distgnn.ops.streams import upload
from distgnn.sampling.prefetch import ahead
from distgnn.sampling.sampler import block_of, compact
from distgnn.store import maps
from distgnn.store.budget import UNLIMITED, Room
from distgnn.store.graph import Graph
from distgnn.store.table import DeviceTable, Table
from distgnn.training import tables

PIECE = 1 << 28
"""A piece has at most about this many floats of input, counted once for each edge."""
SMALLEST_PIECE = 1 << 22
NODE_LOAD = 16
"""What a destination's own rows count for, in edges."""
IN_PLACE = 1 << 29
"""A table up to so many bytes is read where it is. A piece's rows are copied from a larger one."""
ON_DEVICE = 8
"""So many times larger are the pieces that a GPU reads in place, since no row is copied."""

Arguments = tuple[Tensor, Block, Input]
"""A piece's nodes, on the host, and what a layer takes."""


class Piece(NamedTuple):
    """A layer's output for ascending `nodes`, and on request their rows of its input."""

    nodes: Tensor
    output: Tensor
    embeddings: Tensor | None = None


class Inference:
    """A model's output for `nodes`, which are ascending stored ids. All workers run it together.

    A host's pieces take about a quarter of its budget, beside the graph. A layer's output that fits
    in what is spare of it stays in memory, which is faster.
    """

    def __init__(self, graph: Graph, nodes: Tensor, layers: int, room: Room = UNLIMITED) -> None:
        self._graph, self._peers, self._numbering = graph, graph.peers, graph.numbering()
        self._piece = min(PIECE, max(SMALLEST_PIECE, room.memory // 16 // len(graph.peers.ranks)))
        self.nodes, self._needed, self._spare = nodes, [nodes], room.spare
        while len(self._needed) < layers:
            self._needed.insert(0, self._with_neighbours(self._needed[0]))

    def _pieces(self, nodes: Tensor, width: int) -> list[Tensor]:
        mine = self._peers.mine(nodes)
        loads = self._graph.host.degree.numpy()[mine.numpy()].astype(np.int64) + NODE_LOAD
        return [mine[start:stop] for start, stop in ranges(loads, max(1, self._piece // width))]

    def _with_neighbours(self, nodes: Tensor) -> Tensor:
        if len(nodes) > 0.9 * self._graph.num_nodes:
            return torch.arange(self._graph.num_nodes, dtype=torch.int32)
        reached = self._graph.indptr.new_zeros(self._graph.num_nodes, dtype=torch.uint8)
        for piece in self._pieces(nodes, 256):
            piece = upload(piece, reached.device)
            for ids in (piece, self._graph.held_neighbours(piece)[1]):
                reached.index_fill_(0, ids.long(), 1)
        return group.largest(reached.cpu()).nonzero()[:, 0].int()

    @torch.no_grad()
    def run(self, model: Model, title: str, embed: bool = False) -> Iterator[Piece]:
        """This worker's share of the result, in order."""
        model.eval()
        graph, last = self._graph, len(self._needed) - 1
        stages = [Stage(model, number) for number in range(last + 1)]
        with progress.bar(title, sum(len(self._peers.mine(n)) for n in self._needed)) as advance:
            table, held = graph.features, torch.arange(graph.num_nodes, dtype=torch.int32)
            projected = False
            for number, (stage, nodes) in enumerate(zip(stages, self._needed, strict=True)):
                whole = table if embed and number == last else None
                # A layer that narrows its input does so before that is fetched and aggregated.
                if stage.narrows and not projected:
                    rows: Iterator[Tensor] = map(stage.project, self._own_rows(table, held))
                    table = tables.stored(graph, held, rows, stage.projected, self._spare)
                width = max(table.width, stage.width, model.widths[number + 1])
                inputs = self._inputs(nodes, table, held, width, stage.in_place)
                pieces = self._outputs(stage.combine if stage.narrows else stage, inputs, advance)
                if number < last:
                    rows, width = map(attrgetter("output"), pieces), stage.width
                    # Rows that are not wanted as embeddings are not even stored at full width.
                    projected = stages[number + 1].narrows and not (embed and number + 1 == last)
                    if projected:
                        rows = map(stages[number + 1].project, rows)
                        width = stages[number + 1].projected
                    table, held = tables.stored(graph, nodes, rows, width, self._spare), nodes
            for piece in pieces:
                if whole is not None:
                    own = dense(self._rows(whole, piece.nodes))[:, : model.widths[last]]
                    piece = piece._replace(embeddings=own)
                yield piece
                del piece
        if table.own.nbytes > IN_PLACE:
            buffers.release()

    def _rows(self, table: Table | DeviceTable, nodes: Tensor) -> Input:
        """Of `nodes` that this host owns."""
        graph = self._graph
        if table is graph.features and graph.sparse is not None:
            return graph.sparse.index_select(0, nodes)
        return table.local().gather(nodes)

    def _own_rows(self, table: Table | DeviceTable, held: Tensor) -> Iterator[Input]:
        width = 256 if table is self._graph.features and self._graph.only_sparse else table.width
        for nodes in self._peers.mine(held).split(max(1, self._piece // 8 // width)):
            yield self._rows(table, nodes)

    def _outputs(
        self,
        layer: Callable[[Block, Any], Tensor],
        inputs: Iterator[Arguments],
        advance: Callable[[float], None],
    ) -> Iterator[Piece]:
        for nodes, block, x in inputs:
            if len(nodes):
                yield Piece(nodes, layer(block, x))
                advance(len(nodes))
            del block, x

    def _inputs(
        self, nodes: Tensor, table: Table | DeviceTable, held: Tensor, width: int, in_place: bool
    ) -> Iterator[Arguments]:
        """A layer's arguments for each piece of `nodes`. `table` has rows for those `held`."""
        graph = self._graph
        if table is graph.features and graph.only_sparse:
            return self._read_sparse(self._pieces(nodes, 256))
        if max(table.own.nbytes, graph.table.own.nbytes) > IN_PLACE:
            buffers.release()
            graph.let_go()
        if in_place and not table.fetches and not graph.samples_apart:
            width = width if graph.origin is None else math.ceil(width / ON_DEVICE)
            return self._read(self._pieces(nodes, width), table, held, False)
        pieces = self._pieces(nodes, width)
        pieces = pieces if table.peers is None else group.padded(pieces, nodes[:0])
        return ahead(self._read(pieces, table, held, True), self._peers.meter, graph.device)

    def _read_sparse(self, pieces: list[Tensor]) -> Iterator[Arguments]:
        graph = self._graph
        for piece in pieces:
            block = block_of(graph, piece, graph.held_neighbours(piece))
            block, ids = compact(block, self._numbering)
            yield piece, block, graph.rows(ids)

    def _read(
        self, pieces: list[Tensor], table: Table | DeviceTable, held: Tensor, must_copy: bool
    ) -> Iterator[Arguments]:
        graph = self._graph
        large = table.transient and table.own.nbytes > max(IN_PLACE, self._spare)
        norm = graph.norm
        if table.row_of is not None and not must_copy:
            norm = norm.index_select(0, upload(held, norm.device))
        for piece in pieces:
            nodes = upload(piece, norm.device)
            block = block_of(graph, nodes, graph.held_neighbours(nodes))
            # A hub's neighbours could fill the host's memory if they were copied to it.
            hub = block.num_edges * table.width > 2 * self._piece
            if must_copy or (large and not hub):
                block, ids = compact(block, self._numbering)
                if hub and isinstance(table, Table):
                    yield piece, block, table.gather(ids, maps.spilled(len(ids), table.width))
                else:
                    yield piece, block.to(graph.device), table.gather(ids)
                continue
            if table.row_of is not None:
                own, others = (table.row_of.index_select(0, ids) for ids in (nodes, block.indices))
                block = replace(block, indices=others, dst_rows=own, src_norm=norm)
            yield piece, block, table.own
