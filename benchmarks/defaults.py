"""Validation scores on every labelled graph, with the defaults and with one option changed.

python -m benchmarks.defaults DATA
python -m benchmarks.defaults DATA model=gin 'model=gin readout=sum' --graphs MUTAG PROTEINS
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import results
from benchmarks.scores import ACCURACY, AUC, BITCOIN, Case, partition, scores_of
from distgnn import progress
from distgnn.ops import threads
from distgnn.options import parse
from distgnn.store.format import open_store
from distgnn.training.options import TrainOptions
from distgnn.training.recipe import recipe

CASES = [
    *(Case(name, ACCURACY) for name in ("cora", "citeseer", "amazon_photo", "facebook")),
    Case("ogbn_arxiv", ACCURACY),
    Case("tolokers", AUC),
    Case("blogcatalog", ("f1",)),
    Case(BITCOIN, ("rmse",), {"target": "number"}),
    *(Case(name, ACCURACY, {"folds": 5}) for name in ("MUTAG", "PROTEINS")),
]
CHANGES = "model=gcn", "model=sage", "dropout=0.2", "lr=0.001", "lr=0.01", "layer_norm=true"
SMALL = 5000
"""A graph with fewer nodes is trained with three seeds, and any other with one."""


def _validated(case: Case, store: Path, options: dict[str, Any]) -> float:
    with tempfile.TemporaryDirectory() as run, progress.redirect(lambda _: None):
        found = scores_of(case, store, Path(run), options | {"threads": 1, "device": "cpu"})
    return found[f"valid {case.metrics[0]}"]


def _cell(case: Case, runs: list[Future[float]]) -> str:
    mean = statistics.fmean(run.result() for run in runs)
    return f"{mean:.2f}" if case.metrics == ("rmse",) else f"{100 * mean:.1f}"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of the real graphs")
    parser.add_argument("changes", nargs="*", default=CHANGES, help="each 'NAME=VALUE ...'")
    parser.add_argument("--graphs", nargs="+", choices=[case.graph for case in CASES])
    args = parser.parse_intermixed_args(arguments)
    cases = [case for case in CASES if case.graph in (args.graphs or [case.graph])]
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(threads.available()) as pool:
        started: dict[str, list[Future[float]]] = {}

        def runs(case: Case, change: str) -> list[Future[float]]:
            """A change to what is this graph's default anyway is not trained again."""
            store = Path(folder, case.graph)
            options = case.options | dict(item.split("=") for item in change.split())
            with progress.redirect(lambda _: None):
                if not store.exists():
                    partition(case.graph, args.data, store)
                opened = open_store(store)
                name = f"{case.graph} {recipe(parse(TrainOptions, options), opened)}"
            if name not in started:
                seeds = range(3 if opened.manifest.nodes < SMALL else 1)
                started[name] = [
                    pool.submit(_validated, case, store, options | {"seed": k}) for k in seeds
                ]
            return started[name]

        planned = {change: [runs(case, change) for case in cases] for change in ("", *args.changes)}
        rows = []
        for change, found in planned.items():
            cells = {c.graph: _cell(c, each) for c, each in zip(cases, found, strict=True)}
            rows.append({"Change": change or "None", **cells})
            print(*rows[-1].values(), file=sys.stderr, flush=True)
    print(results.table(rows))


if __name__ == "__main__":
    main()
