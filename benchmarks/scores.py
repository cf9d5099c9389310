"""Test scores of each task with the default options, as means over seeds, through the Python API.

python -m benchmarks.scores DATA
python -m benchmarks.scores DATA cora-links 'random-*' --set lr=0.01 hidden=128
"""

import argparse
import fnmatch
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from torch.nn import functional

import distgnn
from distgnn.store.format import open_store

Scores = dict[str, float]
RANDOM = 2708, 5278, 64
"""The nodes and edges of the random graph, which are as many as Cora's, and its features."""
PENALTIES = np.logspace(-5, 1, 13)
LAST_LAYERS = 3


def _rows(store: Path, split: str) -> pa.Table:
    """The labelled edges of a split, or else its nodes."""
    opened = open_store(store)
    if opened.manifest.labelled("edge")[0]:
        table = opened.examples("edge")
    else:
        table = pa.concat_tables(opened.node_rows(["id", "label", "split"]))
    return table.filter((pc.field("split") == split) & pc.field("label").is_valid())


def _constant_number(store: Path, run: Path) -> Scores:
    return {"constant rmse": _rows(store, "test")["label"].to_numpy().std()}


def _constant_set(store: Path, run: Path) -> Scores:
    """The best set to give every node is so many of the commonest labels."""
    labels = _rows(store, "test")["label"]
    right = np.sort(pc.list_flatten(labels).value_counts().field("counts"))[::-1].cumsum()
    given = len(labels) * np.arange(1, len(right) + 1)
    return {"constant f1": (2 * right / (given + right[-1])).max(), "constant roc_auc": 0.5}


def _logistic(x: torch.Tensor, labels: torch.Tensor, penalty: float) -> torch.nn.Module:
    model = torch.nn.Linear(x.shape[1], int(labels.max()) + 1)
    for parameter in model.parameters():
        parameter.data.zero_()
    optimiser = torch.optim.LBFGS(model.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        value = functional.cross_entropy(model(x), labels) + penalty * model.weight.square().sum()
        value.backward()
        return value

    optimiser.step(loss)
    return model


def _linear(store: Path, run: Path) -> Scores:
    """Logistic regression on the embeddings, with the L2 penalty that validates best."""
    distgnn.predict(run, path := run.with_suffix(".parquet"), embeddings=True, overwrite=True)
    table = pq.read_table(path)
    x = torch.tensor(pc.list_flatten(table["embedding"]).to_numpy()).view(len(table), -1)
    train, valid, test = (
        (x[pc.index_in(ids, table["id"]).to_pylist()], torch.tensor(labels.to_numpy()))
        for ids, labels, _ in (_rows(store, name).columns for name in ("train", "valid", "test"))
    )

    def accuracy(model: torch.nn.Module, x: torch.Tensor, labels: torch.Tensor) -> float:
        return float((model(x).argmax(1) == labels).float().mean())

    best = max((_logistic(*train, each) for each in PENALTIES), key=lambda m: accuracy(m, *valid))
    return {"linear accuracy": accuracy(best, *test), "valid accuracy": accuracy(best, *valid)}


def _smoothness(store: Path, run: Path) -> Scores:
    layers = list(enumerate(distgnn.inspect(run)["smoothness"], 1))
    return {f"smoothness {number}": value for number, value in layers[-LAST_LAYERS:]}


@dataclass(frozen=True)
class Case:
    """`graph` is a name in DATA, or a random one. `more` scores the store and the run."""

    graph: str
    metrics: tuple[str, ...]
    options: dict[str, Any] = field(default_factory=dict)
    more: Callable[[Path, Path], Scores] | None = None


AUC, ACCURACY, BITCOIN = ("roc_auc",), ("accuracy",), "soc-sign-bitcoinotc.csv"
CASES = {
    "cora-links": Case("cora", AUC, {"task": "link"}),
    **{
        f"{graph}-{sampler}": Case(graph, AUC, {"task": "link", "sampler": sampler})
        for graph in ("random-features", "random-bare")
        for sampler in ("neighbor", "cluster")
    },
    "tolokers": Case("tolokers", AUC),
    "tolokers-gcn": Case("tolokers", AUC, {"model": "gcn"}),
    "proteins": Case("PROTEINS", ACCURACY, {"folds": 10}),
    "mutag": Case("MUTAG", ACCURACY, {"folds": 10, "model": "mpnn"}),
    "bitcoin": Case(BITCOIN, ("rmse",), {"target": "number"}, _constant_number),
    "blogcatalog": Case("blogcatalog", ("f1", "roc_auc"), more=_constant_set),
    "embeddings-edges": Case("cora", (), {"task": "unsupervised"}, _linear),
    "embeddings-walks": Case("cora", (), {"task": "unsupervised", "walk_length": 5}, _linear),
    "depth-2": Case("cora", ACCURACY, {"layers": 2}, _smoothness),
    "depth-16": Case("cora", ACCURACY, {"layers": 16}, _smoothness),
    "depth-16-residual": Case("cora", ACCURACY, {"layers": 16, "residual": True}, _smoothness),
    "depth-16-jumping": Case("cora", ACCURACY, {"layers": 16, "jumping": "concat"}, _smoothness),
}


def partition(graph: str, data: Path, store: Path) -> None:
    source: Any = data / graph
    options: dict[str, Any] = {"label": "3", "directed": True} if graph == BITCOIN else {}
    if graph == "facebook":
        options["label"] = "page_type"
    if graph.startswith("random"):
        (nodes, edges, width), random = RANDOM, np.random.default_rng(0)
        source = random.integers(nodes, size=(2, edges))
        if graph == "random-features":
            options["features"] = random.standard_normal((nodes, width), np.float32)
    distgnn.partition(source, store, **options)


def scores_of(case: Case, store: Path, run: Path, options: dict[str, Any]) -> Scores:
    """Of one seed: the means over its folds, if it has any."""
    folds = [{"fold": fold} for fold in range(int(options.get("folds", 0)))]
    found = []
    for fold in folds if folds and "fold" not in options else [{}]:
        metrics = distgnn.train(store, run, overwrite=True, **options, **fold)["metrics"]
        scores = {name: metrics["test"][name] for name in case.metrics}
        scores |= {f"valid {name}": metrics["valid"][name] for name in case.metrics}
        found.append(scores | (case.more(store, run) if case.more else {}))
    return {name: statistics.fmean(each[name] for each in found) for name in found[0]}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("data", type=Path, help="the folder of the real graphs")
    add("cases", nargs="*", default=["*"], help=f"names or patterns, of {', '.join(CASES)}")
    add("--seeds", type=int, default=3)
    add("--set", nargs="+", default=[], metavar="NAME=VALUE", help="options of `train`")
    add("--stores", type=Path, help="a folder that keeps the stores from one call to the next")
    args = parser.parse_intermixed_args(arguments)
    chosen = [fnmatch.filter(CASES, pattern) for pattern in args.cases]
    if not all(chosen):
        parser.error(f"the cases are {', '.join(CASES)}")
    pairs = (item.partition("=") for item in args.set)
    given, failed = {name.replace("-", "_"): value for name, _, value in pairs}, False
    with tempfile.TemporaryDirectory() as scratch:
        for name in dict.fromkeys(itertools.chain(*chosen)):
            case, started = CASES[name], time.monotonic()
            store, run = Path(args.stores or scratch, case.graph), Path(scratch, "run")
            try:
                if not store.exists():
                    partition(case.graph, args.data, store)
                found = [
                    scores_of(case, store, run, case.options | {"seed": seed} | given)
                    for seed in range(args.seeds)
                ]
            except (distgnn.UserError, distgnn.RunError) as error:
                print(f"{name:24} failed: {error}", flush=True)
                failed = True
                continue
            for score in found[0]:
                values = [each[score] for each in found]
                listed = ", ".join(f"{value:.4f}" for value in values)
                print(f"{name:24} {score:17} {statistics.fmean(values):.4f}  ({listed})")
            print(f"{name:24} {'seconds':17} {time.monotonic() - started:.0f}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
