"""distgnn's side, and the export of a store for the peers."""

import dataclasses
import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.measure import Step
from benchmarks.workloads import PAIRED, Job, Work
from distgnn.ops.cpu import entries
from distgnn.sampling import schedule
from distgnn.store import budget, examples, hiding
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
    given = {name: value for name, value in vars(work).items() if name != "clusters"}
    given["sampler"] = "full" if work.sampler == "inference" else work.sampler
    options = TrainOptions(
        **given,
        fanout=tuple(work.fanout),
        clusters_per_batch=work.clusters if work.sampler == "cluster" else None,
        held_out=(0, 0) if work.task in PAIRED else None,  # So all systems have the same edges.
        weight_decay=0,
        precision=precision,
    )
    graph = graph or Graph.open(store)
    if work.model != "mpnn" and graph.edge_features is not None:  # As in `train`.
        graph = dataclasses.replace(graph, edge_features=None)
    return Trainer(graph, recipe(options, store))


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
    held = graph.indices.nbytes + graph.features.own.nbytes
    room = budget.Room(memory, memory - held)  # as in `predict`
    while True:
        for piece in Inference(graph, everyone, layers, room).run(trainer.model, "Inference"):
            piece.output.argmax(1)
            del piece
        yield None, layers * graph.num_nodes, layers * len(graph.indices)


@contextmanager
def prepared(job: Job) -> Iterator[Iterator[Step]]:
    with cores.computing(job.threads):
        ours = trainer(job.store, job.work, job.setting["precision"])
        yield inference(ours) if job.work.sampler == "inference" else training(ours)


def export_graph(store: str, folder: Path) -> bool:
    """Write the graph that training sees. Returns whether its features are wide and sparse."""
    graph = hiding.visible(Graph.open(open_store(Path(store))))
    for name in ("indptr", "indices", "edge_features"):
        if (array := getattr(graph, name)) is not None:
            np.save(folder / f"{name}.npy", array.numpy())
    features = graph.features.own.numpy()
    np.save(folder / "features.npy", features)
    return features.shape[1] > 256 and np.count_nonzero(features) < features.size / 4


def export_steps(store: str, work: Work, count: int, folder: Path) -> None:
    """Write our model's shape and our first `count` steps, so that the peers take the same.

    A step has `seeds` that are nodes, the `spans` of ids of its clusters or graphs, or the `src`,
    `dst` and `features` of edges; and the `truth`. Links have none, but the `places` of each edge
    and of its reverse. The peers draw their own negatives and walks.
    """
    ours = trainer(store, dataclasses.replace(work, walk_length=None))
    shape = {**vars(ours.recipe.architecture), "target": ours.recipe.goal.target}
    (folder / "shape.json").write_text(json.dumps(shape))
    steps = itertools.chain.from_iterable(map(ours.feed.steps, itertools.count(1)))
    arrays = {
        f"{number} {name}": np.asarray(values)
        for number, step in enumerate(itertools.islice(steps, count))
        for name, values in _examples(ours, step, number).items()
        if values is not None
    }
    np.savez(folder / "steps.npz", **arrays)


def _examples(ours: Trainer, step: schedule.Step, number: int) -> dict[str, Any]:
    task, graph, share = ours.recipe.goal.task, ours.graph, ours.task.share(step, number, None)

    def spans(starts: torch.Tensor, chosen: Any) -> Any:
        return None if chosen is None else starts.numpy()[np.add.outer(chosen, [0, 1])]

    if task == "node":
        found = {"seeds": step.seeds, "spans": spans(graph.cluster_starts, step.clusters)}
    elif task == "graph":
        starts = examples.graph_starts(graph.store.examples("graph"))
        found = {"spans": spans(starts, share.truth)}
    else:
        src, dst = (share.seeds[end[: share.total]].numpy() for end in share.query[:2])
        found = {"src": src, "dst": dst, "features": share.query.features}
    if task in PAIRED:
        edges = graph.indptr.numpy(), graph.indices.numpy()
        forth, back = entries.find(*edges, src, dst), entries.find(*edges, dst, src)
        return found | {"places": np.stack([forth, np.where(back < 0, forth, back)], 1)}
    # The gradient at zero tells what our loss asks for, whatever form the labels have.
    shape, target = ours.recipe.architecture, ours.recipe.goal.target
    out = torch.zeros(share.total, shape.answers or shape.outputs, requires_grad=True)
    (slope,) = torch.autograd.grad(ours.task.loss(share, out), out)
    truth = slope.argmin(1) if target == "class" else -slope / 2
    return found | {"truth": truth if target in ("class", "number", "numbers") else 0.5 - slope}
