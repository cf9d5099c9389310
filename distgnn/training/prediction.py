"""Writes a run's predictions under the user's own ids and labels."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import nn

from distgnn import group
from distgnn.folders import cache_folder, replacing
from distgnn.interop.factory import Factory
from distgnn.nn.architecture import Architecture
from distgnn.objects import Place
from distgnn.sampling import chances
from distgnn.store import budget
from distgnn.store.format import Store
from distgnn.store.graph import Graph
from distgnn.tasks.node import NodeClassification
from distgnn.training import seating
from distgnn.training.devices import Seat
from distgnn.training.run import read_classes, read_run
from distgnn.training.weights import fill, new_model, read_weights
from distgnn.training.whole import inference_for

SMALLER = "Lower --gpu-memory or --memory, or use --device cpu"


class Request(NamedTuple):
    """Of the run in `folder`. `factory` makes its model, if the user has named that anew."""

    folder: Place
    out: Place
    embed: bool
    factory: Factory | None


def predict(store: Store, request: Request, seat: Seat) -> dict[str, Any]:
    """Predict as one worker of the current process group, or alone. The first writes the file."""
    shape = read_run(request.folder).recipe.architecture
    with seating.working(seat, SMALLER, shape):
        model = _model(request, shape)
        graph, memory, plan = seating.opened(store, seat, chances.in_inference)
        spare = memory - plan[graph.peers.host]["bytes"]
        return _write(request, model, graph, graph.num_nodes, shape, memory, spare)


def predict_some(
    around: Callable[[int | None], tuple[Graph, int]], request: Request, seat: Seat
) -> dict[str, Any]:
    """Predict alone. `around(hops)` gives a graph, and how many of its first nodes are wanted."""
    shape = read_run(request.folder).recipe.architecture
    with seating.working(seat, SMALLER, shape):
        memory = seat.memory or budget.default()
        model, hops = _model(request, shape), None if "batch" in shape.traits else shape.layers
        return _write(request, model, *around(hops), shape, memory, memory // 2)


def _model(request: Request, shape: Architecture) -> nn.Module:
    # One worker reads the weights, so that all have the same even while a job is improving them.
    weights = group.from_first({} if group.rank() else read_weights(request.folder))
    fill(model := new_model(shape, 0, request.factory), weights, request.folder)
    return model


def _write(
    request: Request, model: Any, graph: Graph, count: int, shape: Architecture, *memory: int
) -> dict[str, Any]:
    classes, nodes = read_classes(request.folder), torch.arange(count, dtype=torch.int32)
    model, inference = model.to(graph.device), inference_for(shape, graph, nodes, *memory)

    def tables() -> Iterator[pa.Table]:
        for piece in inference.run(model, "Predicting", request.embed):
            first = int(piece.nodes[0]) - graph.peers.owned.start
            columns = {
                "id": graph.ids.slice(first, len(piece.nodes)),
                **NodeClassification.predictions(piece.output, classes),
            }
            if piece.embeddings is not None:
                rows = piece.embeddings.numpy(force=True)
                columns["embedding"] = pa.FixedSizeListArray.from_arrays(
                    rows.ravel(), rows.shape[1]
                )
            del piece
            yield pa.table(columns)

    with ExitStack() as stack:
        writer = None
        for table in group.to_first(_spooled(tables()) if group.rank() else tables()):
            if writer is None:
                path = stack.enter_context(replacing(request.out))
                writer = pq.ParquetWriter(path, table.schema, use_dictionary=["prediction"])
                stack.enter_context(writer)
            writer.write_table(table)
    return {"nodes": count, "out": str(request.out)}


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
