"""distgnn's side, and the export of a store for the peers."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.measure import Step
from benchmarks.workloads import Job, Work
from distgnn.store import budget
from distgnn.store.format import open_store
from distgnn.store.graph import Graph
from distgnn.training import cores
from distgnn.training.inference import Inference
from distgnn.training.options import TrainOptions
from distgnn.training.recipe import recipe
from distgnn.training.trainer import Trainer


def trainer(
    folder: str, work: Work, precision: Any = "fp32", graph: Graph | None = None
) -> Trainer:
    store = open_store(Path(folder))
    options = TrainOptions(
        model=work.model,
        sampler="full" if work.sampler == "inference" else work.sampler,
        fanout=tuple(work.fanout),
        batch_size=work.batch_size,
        clusters_per_batch=work.clusters if work.sampler == "cluster" else None,
        hidden=work.hidden,
        heads=work.heads,
        dropout=work.dropout,
        lr=work.lr,
        weight_decay=0,
        precision=precision,
    )
    return Trainer(graph or Graph.open(store), recipe(options, store))


def training(trainer: Trainer) -> Iterator[Step]:
    for epoch in itertools.count():
        steps = trainer.feed.steps(epoch + 1)
        for share, batch in trainer.feed.batches(steps, epoch * len(steps)):
            loss = trainer.gradients(share, batch)[0]
            trainer.update()
            rows = sum(block.num_dst for block in batch.blocks)
            edges = sum(block.num_edges for block in batch.blocks)
            del batch
            yield loss, rows, edges


def inference(trainer: Trainer) -> Iterator[Step]:
    graph, memory, layers = trainer.graph, budget.default(), len(trainer.model.layers)
    everyone = torch.arange(graph.num_nodes, dtype=torch.int32)
    spare = memory - graph.indices.nbytes - graph.features.own.nbytes  # as in `predict`
    while True:
        for piece in Inference(graph, everyone, layers, memory, spare).run(
            trainer.model, "Inference"
        ):
            piece.output.argmax(1)
            del piece
        yield None, layers * graph.num_nodes, layers * len(graph.indices)


@contextmanager
def prepared(job: Job) -> Iterator[Iterator[Step]]:
    with cores.computing(job.threads):
        ours = trainer(job.store, job.work, job.setting["precision"])
        yield inference(ours) if job.work.sampler == "inference" else training(ours)


def export_graph(store: str, folder: Path) -> bool:
    """Write the graph's arrays. Returns whether its features are wide and sparse."""
    graph = Graph.open(open_store(Path(store)))
    for name in ("indptr", "indices", "labels", "cluster_starts"):
        np.save(folder / f"{name}.npy", getattr(graph, name).numpy())
    features = graph.features.own.numpy()
    np.save(folder / "features.npy", features)
    np.save(folder / "classes.npy", len(graph.classes))
    return features.shape[1] > 256 and np.count_nonzero(features) < features.size / 4


def export_steps(store: str, work: Work, count: int, folder: Path) -> None:
    """Write the seeds and clusters of our first `count` steps, so that the peers take the same."""
    epochs = map(trainer(store, work).feed.steps, itertools.count(1))
    steps = list(itertools.islice(itertools.chain.from_iterable(epochs), count))
    np.savez(folder / "seeds.npz", *(step.seeds.numpy() for step in steps))
    np.savez(folder / "clusters.npz", *(s.clusters for s in steps if s.clusters is not None))
