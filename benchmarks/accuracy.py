"""Test accuracy on real graphs: the mean and deviation over seeds, as Markdown tables.

python -m benchmarks.accuracy DATA
python -m benchmarks.accuracy DATA reinsertion --graphs cora --seeds 3
"""

import argparse
import contextlib
import itertools
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import distgnn
from benchmarks import results
from distgnn import progress
from distgnn.ops import threads
from distgnn.store import hiding
from distgnn.store.format import open_store

GRAPHS = ("cora", "citeseer", "amazon_photo")
CONFIGS = Path(__file__).parents[1] / "configs"
SAMPLERS = ("full", "neighbor", "labor", "cluster")
SHARES = (16, 4, 2)
"""A cluster batch takes one in so many of the clusters."""


class Trial(NamedTuple):
    """`size` is the nodes of a cluster, if not the default. A batch takes one in `share`."""

    options: dict[str, Any]
    size: int = 0
    share: int = 0
    random: bool = False
    reinserts: bool = True


def _models() -> Iterator[tuple[dict[str, str], Trial]]:
    for model, sampler in itertools.product(("gcn", "gat", "sage"), SAMPLERS):
        yield {"Model": model, "Sampler": sampler}, Trial({"model": model, "sampler": sampler})


def _configs() -> Iterator[tuple[dict[str, str], Trial]]:
    yield {"Settings": "`configs/GRAPH.toml`"}, Trial({"config": True})


def _reinsertion() -> Iterator[tuple[dict[str, str], Trial]]:
    for random, reinserts in itertools.product((False, True), (True, False)):
        row = {"Clusters": "Random" if random else "METIS"}
        row["Edges between them"] = "Reinserted" if reinserts else "Dropped"
        yield row, Trial({"model": "gcn", "sampler": "cluster"}, 40, 4, random, reinserts)


def _sizes() -> Iterator[tuple[dict[str, str], Trial]]:
    for size, share in itertools.product((40, 160), SHARES):
        row = {"Nodes a cluster": str(size), "Clusters a batch": f"1 in {share}"}
        yield row, Trial({"model": "gcn", "sampler": "cluster"}, size, share)


TABLES = {"models": _models, "configs": _configs, "reinsertion": _reinsertion, "sizes": _sizes}


def _store(source: Path, folder: Path, size: int = 0, random: bool = False) -> Path:
    store, options = folder / f"{source.name}-{size}-{random}", dict[str, Any]()
    if not store.exists():
        if size:
            ids = open_store(_store(source, folder)).ids().sort()
            options["clusters"] = len(ids) // size
        if random:
            cluster = np.random.default_rng(0).permutation(len(ids)) % options.pop("clusters")
            options["assignment"] = store.with_suffix(".parquet")
            pq.write_table(pa.table({"id": ids, "cluster": cluster}), options["assignment"])
        distgnn.partition(source, store, **options)
    return store


def _within_clusters(graph: Any) -> Any:
    starts = graph.cluster_starts.numpy()
    cluster = np.arange(len(starts) - 1).repeat(np.diff(starts))

    def keeps(dst: Any, edges: Any) -> Any:
        own = cluster[dst.numpy()].repeat(edges.indptr.diff().numpy())
        return own == cluster[edges.indices.numpy()]

    return hiding.filtered(graph, keeps)


def _accuracy(store: Path, graph: str, trial: Trial, seed: int) -> dict[str, float]:
    options = trial.options | {"seed": seed, "threads": 1, "device": "cpu"}
    if "config" in options:
        options["config"] = CONFIGS / f"{graph.replace('_', '-')}.toml"
    if trial.share:
        options["clusters_per_batch"] = max(1, distgnn.inspect(store)["clusters"] // trial.share)
    with contextlib.ExitStack() as stack:
        run = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(progress.redirect(lambda _: None))
        if not trial.reinserts:
            # Training then gets a graph without them, as an inductive run does. Evaluation has all.
            stack.enter_context(mock.patch.object(hiding, "visible", _within_clusters))
        metrics = distgnn.train(store, run, **options)["metrics"]
    return {split: 100 * scores["accuracy"] for split, scores in metrics.items()}


def _cell(runs: list[Future[dict[str, float]]]) -> str:
    test, valid = ([run.result()[split] for run in runs] for split in ("test", "valid"))
    spread = statistics.stdev(test) if len(test) > 1 else 0
    return f"{statistics.fmean(test):.1f} ± {spread:.1f} ({statistics.fmean(valid):.1f})"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of the real graphs")
    parser.add_argument("tables", nargs="*", help=f"of {', '.join(TABLES)} (default: all)")
    parser.add_argument("--graphs", nargs="+", default=GRAPHS)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_intermixed_args(arguments)
    if unknown := {*args.tables} - TABLES.keys():
        parser.error(f"there is no table {min(unknown)}")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(threads.available()) as pool:

        def runs(graph: str, trial: Trial) -> list[Future[dict[str, float]]]:
            store = _store(args.data / graph, Path(folder), trial.size, trial.random)
            return [pool.submit(_accuracy, store, graph, trial, k) for k in range(args.seeds)]

        for name in args.tables or TABLES:
            rows = [
                (row, {g: runs(g, trial) for g in args.graphs}) for row, trial in TABLES[name]()
            ]
            cells = [row | {g: _cell(each) for g, each in found.items()} for row, found in rows]
            print(f"\n{name}: test ± deviation (validation)\n\n{results.table(cells)}", flush=True)


if __name__ == "__main__":
    main()
