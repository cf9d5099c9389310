"""Writes a run's predictions for every node, under the user's own ids and labels."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from distgnn.errors import UserError
from distgnn.folders import replacing
from distgnn.store.format import Store, is_store, open_store
from distgnn.store.graph import Graph
from distgnn.tasks.node import NodeClassification
from distgnn.training import cores, devices
from distgnn.training.inference import Inference
from distgnn.training.options import PredictOptions
from distgnn.training.run import CLASSES, Run, read_run
from distgnn.training.weights import load_model


def predict(folder: Path, out: Path, options: PredictOptions) -> dict[str, Any]:
    run = read_run(folder)
    store = _store_of(run, options.store)
    _check_output(out, options.overwrite)
    architecture = run.recipe.architecture
    model = load_model(folder, architecture).to(devices.choose(options.device, 1))
    classes = pq.read_table(folder / CLASSES)["label"].combine_chunks()
    graph = Graph.open(store)
    ids = pa.concat_tables(
        pq.read_table(store.verified(shard.nodes), columns=["id"])
        for shard in store.manifest.shards
    )["id"]
    everyone = torch.arange(graph.num_nodes, dtype=torch.int32)
    out.parent.mkdir(parents=True, exist_ok=True)
    with cores.computing(options.threads), replacing(out) as path, ExitStack() as stack:
        writer = None
        for piece in Inference(graph, everyone, architecture.layers).run(model, "Predicting"):
            columns = {
                "id": ids.slice(int(piece.nodes[0]), len(piece.nodes)),
                **NodeClassification.predictions(piece.output, classes),
            }
            if options.embeddings:
                rows = piece.embeddings().numpy(force=True)
                columns["embedding"] = pa.FixedSizeListArray.from_arrays(
                    rows.ravel(), rows.shape[1]
                )
            table = pa.table(columns)
            writer = writer or stack.enter_context(
                pq.ParquetWriter(path, table.schema, use_dictionary=["prediction"])
            )
            writer.write_table(table)
            del piece
    return {"nodes": graph.num_nodes, "out": str(out)}


def _store_of(run: Run, moved: Path | None) -> Store:
    folder = moved or Path(run.store)
    if not moved and not is_store(folder):
        raise UserError(f"The run's store is not at {folder}. Say where it is with --store.")
    store = open_store(folder)
    if store.fingerprint != run.fingerprint:
        raise UserError(
            f"{folder} is not the store that this run was trained on. "
            "Name that one with --store, or train again."
        )
    return store


def _check_output(out: Path, overwrite: bool) -> None:
    if out.is_dir() or out.suffix.lower() in (".csv", ".tsv", ".json", ".txt", ".xlsx", ".gz"):
        raise UserError(f"Predictions are one Parquet file. Give FILE.parquet as --out, not {out}.")
    if out.exists() and not overwrite:
        raise UserError(f"{out} exists. Add --overwrite, or choose another --out.")
