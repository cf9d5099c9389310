"""The embeddings of a sample of a run's nodes or graphs, as `predict` defines them."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from distgnn.nn.heads import body_of
from distgnn.objects import Place
from distgnn.ops import threads
from distgnn.ops.sparse import dense
from distgnn.sampling import chances
from distgnn.sampling.sampler import Sampler
from distgnn.store import examples
from distgnn.store.format import Store
from distgnn.store.graph import Graph
from distgnn.tasks.task import Graphs
from distgnn.training import seating
from distgnn.training.answering import answering
from distgnn.training.devices import Seat
from distgnn.training.recipe import Recipe
from distgnn.training.weights import load_model

SAMPLE = 2000
EXACT = 5_000_000
"""The most nodes and edges with which all neighbours are used. A sample reaches most of them."""
FANOUT, BATCH = 10, 500
"""Beyond that: the neighbours where training took all, and the nodes of a batch."""


class Sample(NamedTuple):
    """Of `total` nodes or graphs, those at `numbers`. `labels` is None if they have none."""

    total: int
    numbers: NDArray
    rows: NDArray
    labels: pa.Array | None
    exact: bool = True


def embedded(folder: Place, recipe: Recipe, store: Store) -> Sample:
    shape, seat = recipe.architecture, Seat("", threads.available(), None, "cpu")
    with seating.working(seat, "", shape), torch.no_grad():
        model = load_model(folder, shape)
        graph, room, _ = seating.opened(store, seat, recipe, chances.in_inference)
        if recipe.goal.task == "graph":
            table = store.examples("graph")
            numbers = _drawn(len(table))
            graphs = Graphs(numbers, examples.graph_starts(table))
            pieces = answering(shape, graph, graphs, room).run(model, "Embedding", True)
            rows = torch.cat([piece.embeddings for piece in pieces])
            labels = table["label"].take(numbers.numpy()).combine_chunks()
            return Sample(len(table), numbers.numpy(), rows.numpy(), labels)
        nodes, plain, labels = _drawn(graph.num_nodes), shape.head is None, None
        if exact := store.manifest.nodes + store.manifest.edges <= EXACT:
            pieces = answering(shape, graph, nodes, room).run(body_of(model), "Embedding", plain)
            parts = [(piece.embeddings if plain else piece.output).clone() for piece in pieces]
        else:
            parts = [_sampled(model, recipe, graph, some) for some in nodes.split(BATCH)]
        if len(graph.labels):
            codes = graph.labels[nodes].numpy()
            labels = graph.classes.take(pa.array(codes, mask=codes < 0))
        return Sample(graph.num_nodes, nodes.numpy(), torch.cat(parts).numpy(), labels, exact)


def _drawn(count: int) -> Tensor:
    drawn = np.random.default_rng(0).choice(count, min(count, SAMPLE), replace=False)
    return torch.from_numpy(np.sort(drawn)).int()


def _sampled(model: Any, recipe: Recipe, graph: Graph, nodes: Tensor) -> Tensor:
    shape, fanout = recipe.architecture, [count or FANOUT for count in recipe.fanout]
    sampler = Sampler(graph, fanout, copies=bool(shape.form), in_place=shape.in_place)
    blocks, x = sampler.expand(nodes, 0, None)
    if shape.head:
        rows = model.body(blocks, x)
    elif shape.form:
        with model.last_input() as seen:
            model(blocks, x)
        rows = seen[0]
    elif shape.layers == 1:
        rows = dense(x.index_select(0, blocks[0].dst_rows))
    else:
        hidden: list[Tensor] = []
        model.watch = lambda number, block, h: hidden.append(h)
        model(blocks, x)
        rows = hidden[-2]
    return rows[: len(nodes)].clone()
