"""Times distgnn's clustering against one plain call to pymetis, and compares their cuts.

python -m benchmarks.clustering graph --shards 8 --clusters 15000
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks import results
from distgnn.child import Child
from distgnn.ops import threads
from distgnn.partitioner import adjacency, clustering, metis, sources


def _cluster(folder: Path, ours: bool, shards: int, clusters: int) -> tuple[float, np.ndarray]:
    graph = adjacency.Adjacency(*(np.load(folder / f"{n}.npy") for n in ("indptr", "indices")))
    started = time.perf_counter()
    if ours:
        with threads.use(threads.available()):
            part = clustering.cluster(graph, np.load(folder / "train.npy"), shards, clusters, 0)
    else:
        part = metis.part_graph(*graph, np.ones(graph.nodes), np.ones(clusters), 0)
    return time.perf_counter() - started, part


def _resident() -> int:
    """The bytes of this process's descendants."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


def main(arguments: Sequence[str] | None = None) -> None:
    # A child process cannot import a function of `__main__`.
    from benchmarks.clustering import _cluster

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path, help="as for `distgnn partition`")
    parser.add_argument("--shards", type=int, required=True)
    parser.add_argument("--clusters", type=int, required=True)
    parser.add_argument("--balance", choices=("both", "nodes"), default="both")
    args = parser.parse_args(arguments)
    source, rows = sources.read(args.source), []
    graph = adjacency.from_edges(
        source.edges.src, source.edges.dst, len(source.ids), symmetric=True
    )
    balanced = source.split is not None and args.balance == "both"
    train = source.split == 0 if balanced else np.zeros(graph.nodes, bool)
    del source
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as pool:
        for name, values in {**graph._asdict(), "train": train}.items():
            np.save(Path(scratch, name), values)
        for ours in (True, False):
            with Child("clustering") as child:
                how = Path(scratch), ours, args.shards, args.clusters
                job, peak = pool.submit(child.call, _cluster, *how), 0
                while wait([job], 0.1).not_done:
                    peak = max(peak, _resident())
            seconds, part = job.result()
            cut = np.mean(part.repeat(np.diff(graph.indptr)) != part[graph.indices])
            largest = np.bincount(part).max() * args.clusters / graph.nodes
            figures = {"Seconds": seconds, "Peak GB": peak / 1e9, "Cut": cut, "Largest": largest}
            row = {name: f"{value:.4g}" for name, value in figures.items()}
            rows.append({"System": "distgnn" if ours else "pymetis", **row})
    print(results.table(rows))


if __name__ == "__main__":
    main()
