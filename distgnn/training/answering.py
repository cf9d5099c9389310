"""A model's exact outputs for nodes, pairs or graphs. All workers run each of these together.

Each yields pieces of a worker's share of the questions. The shares follow each other by rank.
"""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distgnn import group, progress
from distgnn.nn.architecture import Architecture
from distgnn.nn.heads import Headed
from distgnn.ops.block import Block, Pairs
from distgnn.ops.ranges import ranges, spans, sums
from distgnn.sampling.sampler import Sampler
from distgnn.sampling.shares import of_graphs, of_pairs
from distgnn.store.budget import Room
from distgnn.store.graph import Graph
from distgnn.store.table import DeviceTable, Table
from distgnn.tasks.task import Graphs, Questions
from distgnn.training import tables
from distgnn.training.inference import NODE_LOAD, Inference, Piece
from distgnn.training.whole import AtOnce

PAIR_FLOATS = 1 << 20
"""Pairs are scored in pieces whose rows have so many floats."""
GRAPH_FLOATS = 1 << 26
"""A piece of graphs has about so many, counted once for each edge."""


def answering(shape: Architecture, graph: Graph, questions: Questions, room: Room) -> Any:
    """The result is like an `Inference`: it has `nodes` and `run`."""
    if isinstance(questions, Pairs):
        return OfPairs(shape, graph, questions, room)
    if isinstance(questions, Graphs):
        return OfGraphs(shape, graph, questions)
    if shape.form:
        return AtOnce(graph, questions, shape)
    return Inference(graph, questions, shape.layers, room)


class Embeddings:
    """The rows of the ascending `nodes` after the last layer."""

    def __init__(self, shape: Architecture, graph: Graph, nodes: Tensor, room: Room) -> None:
        self.nodes, self._graph, self._width = nodes, graph, shape.outputs
        self._inference, self._spare = answering(shape, graph, nodes, room), room.spare

    def table(self, model: Headed, title: str) -> Table | DeviceTable:
        rows = map(attrgetter("output"), self._inference.run(model.body, title))
        return tables.stored(self._graph, self.nodes, rows, self._width, self._spare)


class OfPairs(Embeddings):
    """A piece's `nodes` are the pairs' positions."""

    def __init__(self, shape: Architecture, graph: Graph, pairs: Pairs, room: Room) -> None:
        asked = torch.zeros(graph.num_nodes, dtype=torch.bool)
        asked[pairs.src] = asked[pairs.dst] = True
        super().__init__(shape, graph, asked.nonzero()[:, 0].int(), room)
        self._pairs = pairs

    @torch.no_grad()
    def run(self, model: Headed, title: str, embed: bool = False) -> Iterator[Piece]:
        table, count = self.table(model.eval(), title), len(self._pairs.src)
        mine = torch.arange(count)[group.share(count)]
        for rows in group.padded(list(mine.split(max(1, PAIR_FLOATS // self._width))), mine[:0]):
            _, _, nodes, query, _ = of_pairs(self._graph, self._pairs.at(rows), 0, rows.numpy())
            assert nodes is not None
            h = table.gather(nodes)
            if len(rows):
                yield Piece(rows, model.head(h, query))


class OfGraphs:
    """A graph needs nothing of another, so a batch with all neighbours is exact.

    A piece's `nodes` are the graphs' numbers, and its `embeddings` their pooled rows.
    """

    def __init__(self, shape: Architecture, graph: Graph, graphs: Graphs) -> None:
        self._graph, self._starts, starts = graph, graphs.starts, graphs.starts.numpy()
        self.nodes = torch.from_numpy(spans(starts, graphs.numbers.numpy()))
        self._sampler = Sampler(
            graph, [None] * shape.layers, copies=bool(shape.form), in_place=False
        )
        mine = graphs.numbers[group.share(len(graphs.numbers))]
        loads = sums(graph.host.degree.numpy(), starts) + NODE_LOAD * np.diff(starts)
        limit = GRAPH_FLOATS // max(shape.hidden, min(shape.inputs, 1024))
        pieces = [mine[a:b] for a, b in ranges(loads[mine.numpy()].astype(np.int64), limit)]
        self._pieces = group.padded(pieces, mine[:0])

    @torch.no_grad()
    def run(self, model: Headed, title: str, embed: bool = False) -> Iterator[Piece]:
        head: Any = model.eval().head
        for numbers in progress.track(title, self._pieces):
            _, _, nodes, members, _ = of_graphs(self._graph, self._starts, numbers, 0)
            assert nodes is not None
            assert isinstance(members, Block)
            batch = self._sampler.expand(nodes, 0, None)
            if len(numbers):
                pooled = head.pool(model.rows(*batch, members), members)
                yield Piece(numbers, head.score(pooled), pooled if embed else None)
