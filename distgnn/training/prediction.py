"""Writes a run's predictions under the user's own ids and labels."""

import itertools
import tempfile
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from distgnn import group, outputs
from distgnn.folders import cache_folder
from distgnn.interop.factory import Factory
from distgnn.nn.heads import body_of
from distgnn.objects import Place
from distgnn.ops.block import Pairs
from distgnn.sampling import chances
from distgnn.store import budget, examples, hiding
from distgnn.store.budget import Room
from distgnn.store.format import Store
from distgnn.store.graph import Graph
from distgnn.tasks import answers, held_out
from distgnn.tasks.goal import Asked
from distgnn.tasks.task import Graphs, Questions
from distgnn.training import seating
from distgnn.training.answering import Embeddings, answering
from distgnn.training.devices import Seat
from distgnn.training.inference import Piece
from distgnn.training.proposing import proposals
from distgnn.training.recipe import Recipe
from distgnn.training.run import read_legend, read_run
from distgnn.training.weights import load_model

SMALLER = "Lower --gpu-memory or --memory, or use --device cpu"


class Request(NamedTuple):
    """Of the run in `folder`. `factory` makes its model, if the user has named that anew."""

    folder: Place
    out: Place
    embed: bool
    factory: Factory | None


def predict(store: Store, request: Request, asked: Asked, seat: Seat) -> dict[str, Any]:
    """Predict as one worker of the current process group, or alone. The first writes the file."""
    recipe = read_run(request.folder).recipe
    with seating.working(seat, SMALLER, recipe.architecture):
        model = load_model(request.folder, recipe.architecture, request.factory, together=True)
        placed = seating.opened(store, seat, recipe, chances.in_inference)
        graph = known = placed.graph
        if asked.hides:
            held = held_out.held_out(hiding.visible(known), recipe.goal, recipe.seed)
            graph = held_out.hidden(known, held)
        made = _Answers(request, recipe, model.to(graph.device), graph, placed.room)
        match asked.about:
            case "pairs":
                tables = made.of_pairs(asked.pairs)
            case "proposals":
                tables = made.proposed(known.host, asked.nodes, asked.top)
            case "graphs":
                tables = made.of_graphs()
            case _:
                tables = made.of_nodes(graph.num_nodes)
        return _write(request.out, asked.about, tables)


def predict_some(
    around: Callable[[int | None], tuple[Graph, int]], request: Request, seat: Seat
) -> dict[str, Any]:
    """Predict alone. `around(hops)` gives a graph, and how many of its first nodes are wanted."""
    recipe = read_run(request.folder).recipe
    with seating.working(seat, SMALLER, shape := recipe.architecture):
        memory = seat.memory or budget.default()
        model = load_model(request.folder, shape, request.factory)
        graph, count = around(None if "batch" in shape.traits else shape.layers)
        made = _Answers(request, recipe, model, graph, Room(memory, memory // 2))
        return _write(request.out, "nodes", made.of_nodes(count))


class _Answers:
    """Each method yields this worker's rows of the file."""

    def __init__(
        self, request: Request, recipe: Recipe, model: Any, graph: Graph, room: Room
    ) -> None:
        self._shape, self._target = recipe.architecture, recipe.goal.target
        self._model, self._graph, self._room = model, graph, room
        self._legend, self._embed = read_legend(request.folder), request.embed

    def _pieces(self, model: Any, questions: Questions, embed: bool) -> Iterator[Piece]:
        inference = answering(self._shape, self._graph, questions, self._room)
        return inference.run(model, "Predicting", embed)

    def _table(self, keys: dict[str, Any], out: Tensor | None, rows: Tensor | None) -> pa.Table:
        found = {} if out is None else answers.columns(self._target, out, self._legend)
        embedded = {} if rows is None else {"embedding": answers.vectors(rows.numpy(force=True))}
        return pa.table(keys | found | embedded)

    def of_nodes(self, count: int) -> Iterator[pa.Table]:
        """Under a head, a node's output is its embedding."""
        graph, plain = self._graph, self._shape.head is None
        nodes = torch.arange(count, dtype=torch.int32)
        for piece in self._pieces(body_of(self._model), nodes, self._embed and plain):
            ids = graph.ids.slice(int(piece.nodes[0]) - graph.peers.owned.start, len(piece.nodes))
            table = self._table({"id": ids}, *(piece[1:] if plain else (None, piece.output)))
            del piece
            yield table

    def of_graphs(self) -> Iterator[pa.Table]:
        table = self._graph.store.examples("graph")
        graphs = Graphs(torch.arange(len(table), dtype=torch.int32), examples.graph_starts(table))
        for numbers, *found in self._pieces(self._model, graphs, self._embed):
            yield self._table({"id": table["id"].slice(int(numbers[0]), len(numbers))}, *found)

    def of_pairs(self, given: tuple[Any, Any, Any] | None) -> Iterator[pa.Table]:
        store = self._graph.store
        if given is None:
            pairs = examples.pairs(store, store.examples("edge"))
        else:
            pairs = Pairs(*given).each(torch.tensor)
        pieces = self._pieces(self._model, pairs, embed=False)
        for some in itertools.batched(pieces, 64, strict=False):
            rows, out = torch.cat([p.nodes for p in some]), torch.cat([p.output for p in some])
            yield self._table(self._ends(pairs.at(rows)), out, None)

    def proposed(self, known: Graph, nodes: Any, count: int) -> Iterator[pa.Table]:
        everyone = torch.arange(known.num_nodes, dtype=torch.int32)
        rows = Embeddings(self._shape, self._graph, everyone, self._room)
        table, asked = rows.table(self._model, "Embedding"), everyone if nodes is None else nodes
        found = proposals(known, table, self._model.head, torch.tensor(np.asarray(asked)), count)
        for pairs, rank, scores in found:
            yield self._table({**self._ends(pairs), "rank": rank.numpy()}, scores[:, None], None)

    @cached_property
    def _ids(self) -> pa.Array:
        return self._graph.store.ids().combine_chunks()

    def _ends(self, pairs: Pairs) -> dict[str, pa.Array]:
        return {"src": self._ids.take(pairs.src.numpy()), "dst": self._ids.take(pairs.dst.numpy())}


def _write(out: Place, about: str, tables: Iterator[pa.Table]) -> dict[str, Any]:
    count = outputs.write(group.to_first(_spooled(tables) if group.rank() else tables), out)
    return {about: group.from_first(count), "out": str(out)}


def _spooled(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """The same tables, once all are made. The file is in order, so workers wait their turn."""
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        count = 0
        for table in tables:
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
            count += 1
        file.seek(0)
        for _ in range(count):
            yield pa.ipc.open_stream(file).read_all()
