"""Times a training step of the standard recipe in distgnn and in DGL, on one store.

    distgnn generate --out graph
    distgnn partition graph --out store
    python benchmarks/step.py store

A step is sampling, reading features, forward, backward and Adam, in fp32. Each measurement runs in
a fresh process, one after the other, with the same number of threads. DGL gets the same graph in
the same clustered order, held in memory, and its stock layers and sampler.
"""

import argparse
import itertools
import json
import os
import platform
import resource
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from distgnn.ops import threads
from distgnn.store.format import Store, open_store
from distgnn.store.graph import Graph
from distgnn.training import cores
from distgnn.training.options import TrainOptions, recipe
from distgnn.training.trainer import Trainer

FANOUT = (15, 10, 5)
BATCH, HIDDEN, HEADS, DROPOUT, LR = 1024, 256, 4, 0.5, 0.003
WARM_UP = 3

Work = list[tuple[int, int]]
"""The destinations and edges of each layer of a step."""


def distgnn_steps(store: Store, model: str, thread_count: int) -> Iterator[Work]:
    options = TrainOptions(
        model=model,
        fanout=FANOUT,
        batch_size=BATCH,
        hidden=HIDDEN,
        heads=HEADS,
        dropout=DROPOUT,
        lr=LR,
        weight_decay=0,
    )
    work: Work = []
    with cores.computing(thread_count):
        trainer = Trainer(Graph.open(store), recipe(options, store), torch.device("cpu"))

        def note_work(_: nn.Module, batch: Any) -> None:
            work[:] = [(block.num_dst, block.num_edges) for block in batch[0]]

        trainer.model.register_forward_pre_hook(note_work)
        for epoch in itertools.count():
            steps = trainer.steps(epoch + 1)
            for seeds, batch in trainer.batches(steps, epoch * len(steps)):
                trainer.gradients(seeds, batch)
                trainer.update()
                del batch
                yield work


class DGLModel(nn.Module):
    def __init__(self, model: str, inputs: int, classes: int) -> None:
        from dgl.nn import GATConv, GraphConv, SAGEConv

        super().__init__()
        self.layers = nn.ModuleList()
        for number, shape in enumerate(itertools.pairwise([inputs, HIDDEN, HIDDEN, classes])):
            if model == "gcn":
                self.layers.append(GraphConv(*shape, allow_zero_in_degree=True))
            elif model == "sage":
                self.layers.append(SAGEConv(*shape, "mean"))
            else:
                width = classes if number == 2 else HIDDEN // HEADS
                self.layers.append(GATConv(shape[0], width, HEADS, allow_zero_in_degree=True))

    def forward(self, blocks: list[Any], x: Tensor) -> Tensor:
        for layer, block in zip(self.layers[:-1], blocks, strict=False):
            x = functional.dropout(layer(block, x).flatten(1).relu_(), DROPOUT)
        x = self.layers[-1](blocks[-1], x)
        return x.mean(1) if x.ndim == 3 else x


def dgl_steps(store: Store, model: str, thread_count: int) -> Iterator[Work]:
    os.environ["DGLBACKEND"] = "pytorch"
    import dgl

    torch.set_num_threads(thread_count)
    dgl.utils.set_num_threads(thread_count)
    ours = Graph.open(store)
    arrays = ours.indptr.clone(), ours.indices.long(), torch.empty(0, dtype=torch.int64)
    graph = dgl.graph(("csc", arrays), num_nodes=ours.num_nodes).formats("csc")
    features, labels = ours.features.own.clone(), ours.labels.long()
    seeds = ours.nodes_in("train").long()
    del ours, arrays
    sampler = dgl.dataloading.NeighborSampler(FANOUT[::-1])
    network = DGLModel(model, features.shape[1], store.manifest.classes)
    optimiser = torch.optim.Adam(network.parameters(), LR, fused=True)
    while True:
        for batch in seeds[torch.randperm(len(seeds))].split(BATCH):
            inputs, _, blocks = sampler.sample(graph, batch)
            optimiser.zero_grad()
            output = network(blocks, features.index_select(0, inputs))
            functional.cross_entropy(output, labels[batch]).backward()
            optimiser.step()
            yield [(block.num_dst_nodes(), block.num_edges()) for block in blocks]


SYSTEMS = {"dgl": dgl_steps, "distgnn": distgnn_steps}


def measure(system: str, folder: Path, model: str, count: int, thread_count: int) -> dict[str, Any]:
    steps = SYSTEMS[system](open_store(folder), model, thread_count)
    times, works = [], []
    for _ in range(WARM_UP + count):
        started = time.perf_counter()
        works.append(list(next(steps)))
        times.append(1000 * (time.perf_counter() - started))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    rows, edges = torch.tensor(works).double().mean(0).sum(0).tolist()
    return {
        "step_ms": statistics.median(times[WARM_UP:]),
        "rows": round(rows),
        "edges": round(edges),
        "peak_gb": peak * (1 if platform.system() == "Darwin" else 1024) / 1e9,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", type=Path)
    parser.add_argument("--models", default="gcn,gat,sage")
    parser.add_argument(
        "--steps", type=int, default=20, help=f"timed, after {WARM_UP} that are not"
    )
    parser.add_argument("--threads", type=int, default=threads.available())
    parser.add_argument("--json", type=Path, help="a file for the figures")
    args = parser.parse_args()

    results: dict[str, Any] = {}
    print("model  system   ms a step  rows computed  edges read  peak GB  speed-up")
    for model in args.models.split(","):
        found = results[model] = {}
        for system in SYSTEMS:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                job = pool.submit(measure, system, args.store, model, args.steps, args.threads)
                row = found[system] = job.result()
            print(
                f"{model:5}  {system:7}  {row['step_ms']:9,.0f}  {row['rows']:13,}  "
                f"{row['edges']:10,}  {row['peak_gb']:7.2f}  "
                f"{found['dgl']['step_ms'] / row['step_ms']:8.1f}",
                flush=True,
            )
    if args.json:
        versions = {name: version(name) for name in ("distgnn", "dgl", "torch")}
        args.json.write_text(json.dumps({**versions, "threads": args.threads, "models": results}))


if __name__ == "__main__":
    main()
