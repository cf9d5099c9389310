"""Times one DGL or PyG model through its library's loader and through ours, in one process.

python -m benchmarks.loaders STORE dgl
build/peers/loaders/bin/python -m benchmarks.loaders STORE pyg
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import distgnn
from distgnn.interop.factory import Factory
from distgnn.store.format import open_store
from distgnn.store.graph import Graph

FANOUT, HIDDEN, WARM_UP = (15, 10, 5), 256, 2
WORKERS = {}, {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "fork"}
"""Their loader gets the faster of these."""
Route = tuple[Iterable[Any], Callable[[Any], tuple[Tensor, Tensor]]]
"""A loader, and what turns its batch into the seeds' logits and labels."""


def _dgl(
    graph: Graph, kind: str, ours: Callable[..., Any], size: int
) -> tuple[nn.Module, list[Route]]:
    import dgl

    x, y = graph.features.own.clone(), graph.labels.long()
    model = Factory("examples.dgl_model:SAGE").resolve()(x.shape[1], HIDDEN, len(graph.classes))
    none = torch.empty(0, dtype=torch.int64)
    whole = dgl.graph(("csc", (graph.indptr.clone(), graph.indices.long(), none)))
    if kind == "gcn":
        sizes = itertools.pairwise([x.shape[1], HIDDEN, HIDDEN, len(graph.classes)])
        model.layers = nn.ModuleList(dgl.nn.GraphConv(*pair) for pair in sizes)
        whole = dgl.add_self_loop(whole).formats("csc")
    sampler = dgl.dataloading.NeighborSampler(FANOUT[::-1])
    seeds = graph.nodes_in("train").long()
    make = partial(dgl.dataloading.DataLoader, whole, seeds, sampler, batch_size=size, shuffle=True)

    def run(batch: Any) -> tuple[Tensor, Tensor]:
        return model(batch[2], x.index_select(0, batch[0])), y[batch[1]]

    return model, [
        *((make(**how), run) for how in WORKERS),
        (
            ours(form="dgl", self_loops=kind == "gcn"),
            lambda b: (model(b[2], b[2][0].srcdata["feat"]), b[2][-1].dstdata["label"]),
        ),
    ]


def _pyg(
    graph: Graph, kind: str, ours: Callable[..., Any], size: int
) -> tuple[nn.Module, list[Route]]:
    make = Factory("torch_geometric.nn:" + {"gcn": "GCN", "sage": "GraphSAGE"}[kind]).resolve()
    from torch_geometric.data import Data
    from torch_geometric.loader import NeighborLoader

    x, y = graph.features.own.clone(), graph.labels.long()
    model = make(x.shape[1], HIDDEN, len(FANOUT), len(graph.classes), dropout=0.5)
    edges = torch.stack([graph.indices.long(), torch.repeat_interleave(graph.indptr.diff())])
    seeds, how = graph.nodes_in("train").long(), {"shuffle": True, "is_sorted": True}
    theirs = partial(NeighborLoader, Data(x, edges, y=y), [*FANOUT], seeds, batch_size=size, **how)

    def run(data: Any) -> tuple[Tensor, Tensor]:
        return model(data.x, data.edge_index)[: data.batch_size], data.y[: data.batch_size]

    return model, [*((theirs(**how), run) for how in WORKERS), (ours(form="pyg"), run)]


def _times(model: nn.Module, route: Route) -> Iterator[float]:
    """Of each step, from the request for its batch to the update."""
    (loader, run), optimiser = route, torch.optim.Adam(model.parameters())
    started = time.perf_counter()
    for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(*run(batch)).backward()
        optimiser.step()
        del batch
        yield time.perf_counter() - started
        started = time.perf_counter()


def measure(store: Path, library: str, kind: str, steps: int, size: int) -> list[float]:
    """The median step in seconds: with their loader, with ours, and as `train --model` runs it."""

    def ours(**options: Any) -> Any:
        return distgnn.Loader(store, fanout=FANOUT, batch_size=size, **options)

    graph = Graph.open(open_store(store))
    model, routes = {"dgl": _dgl, "pyg": _pyg}[library](graph, kind, ours, size)
    adapted = distgnn.adapt(model, graph.features.width)
    routes.append((ours(), lambda batch: (adapted(batch.blocks, batch.x), batch.y)))
    # The routes take turns, so that a slow spell of the machine hits them alike.
    turns = zip(*(_times(model, route) for route in routes), strict=True)
    timed = itertools.islice(turns, WARM_UP, WARM_UP + steps)
    *theirs, loaded, handed = map(statistics.median, zip(*timed, strict=True))
    return [min(theirs), loaded, handed]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", type=Path)
    parser.add_argument("library", choices=["dgl", "pyg"])
    parser.add_argument("--models", default="sage,gcn")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=1024)
    args = parser.parse_args(arguments)
    print("| Model | Their loader | Our loader | Adapted |\n|---|---|---|---|")
    for kind in args.models.split(","):
        theirs, *ours = measure(args.store, args.library, kind, args.steps, args.batch_size)
        cells = (f"{1000 * seconds:,.0f} ms, {theirs / seconds:.2f}x" for seconds in ours)
        print(
            f"| {args.library} {kind} | {1000 * theirs:,.0f} ms | {' | '.join(cells)} |", flush=True
        )


if __name__ == "__main__":
    main()
