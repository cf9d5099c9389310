"""Writes a run's predictions for every node, under the user's own ids and labels."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from distgnn import group
from distgnn.folders import cache_folder, replacing
from distgnn.objects import Place
from distgnn.sampling import chances
from distgnn.store.format import Store
from distgnn.tasks.node import NodeClassification
from distgnn.training import seating
from distgnn.training.devices import Seat
from distgnn.training.inference import Inference
from distgnn.training.run import CLASSES, read_run
from distgnn.training.weights import load_model


def predict(store: Store, folder: Place, out: Place, embed: bool, seat: Seat) -> dict[str, Any]:
    """Predict as one worker of the current process group, or alone. The first writes the file."""
    architecture = read_run(folder).recipe.architecture
    # One worker reads the model, so that all have the same one even while a job is improving it.
    model = group.from_first(None if group.rank() else load_model(folder, architecture))
    assert model is not None
    stored = pq.read_table(pa.BufferReader((folder / CLASSES).read_bytes()))
    classes = stored["label"].combine_chunks()
    with seating.working(seat, "Lower --gpu-memory or --memory, or use --device cpu"):
        graph, memory, plan = seating.opened(store, seat, chances.in_inference)
        model.to(graph.device)
        everyone = torch.arange(graph.num_nodes, dtype=torch.int32)
        spare = memory - plan[graph.peers.host]["bytes"]
        inference = Inference(graph, everyone, architecture.layers, memory, spare)

        def tables() -> Iterator[pa.Table]:
            for piece in inference.run(model, "Predicting", embed):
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
                    path = stack.enter_context(replacing(out))
                    writer = pq.ParquetWriter(path, table.schema, use_dictionary=["prediction"])
                    stack.enter_context(writer)
                writer.write_table(table)
    return {"nodes": graph.num_nodes, "out": str(out)}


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
