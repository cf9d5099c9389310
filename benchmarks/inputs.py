"""Writes a store for each kind of workload: small real ones, or large synthetic ones.

python -m benchmarks.inputs real DATA small
python -m benchmarks.inputs synthetic GRAPH large
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

import distgnn
from distgnn.store.format import SPLITS

Inputs = Iterator[tuple[list[str], Any, dict[str, Any]]]
"""The names of a store, its source, and the options of `partition`."""

EDGE_FEATURES, EDGE_CLASSES, LABELS = 8, 5, 50
NODE_FEATURES, SIZES, EDGES_A_NODE = 32, (20, 180), 3
"""Of the many graphs."""


def real(data: Path) -> Inputs:
    yield ["nodes", "edge-features"], data / "tolokers", {}  # Its edges have none.
    yield ["inductive"], data / "tolokers", {"inductive": True}
    yield ["multi-label"], data / "blogcatalog", {}
    yield ["edges"], data / "soc-sign-bitcoinotc.csv", {"label": "3", "directed": True}
    yield ["graphs"], data / "PROTEINS", {}
    yield ["molecules"], data / "MUTAG", {}


def synthetic(graph: Path) -> Inputs:
    """From the tables of `distgnn generate`. What is added is random: it tells only time."""
    random, nodes = np.random.default_rng(0), graph / "nodes.parquet"
    count, edges = (pq.read_metadata(path).num_rows for path in (nodes, graph / "edges.parquet"))
    yield ["nodes"], graph, {}
    # With the generated split, training would see only a tenth of the nodes.
    split = random.choice(SPLITS, count, p=[0.8, 0.1, 0.1])
    yield ["inductive"], graph, {"split": split, "inductive": True}
    yield ["multi-label"], graph, {"label": random.random((count, LABELS)) < 0.1}
    described = {"edge_features": random.standard_normal((edges, EDGE_FEATURES), np.float32)}
    labelled = {"edge_label": random.integers(EDGE_CLASSES, size=edges)}
    yield ["edges", "edge-features"], graph, described | labelled
    yield ["graphs", "molecules"], *_many_graphs(2 * count // sum(SIZES), random)


def _many_graphs(count: int, random: np.random.Generator) -> tuple[Any, dict[str, Any]]:
    sizes = random.integers(*SIZES, size=count, endpoint=True)
    owner = np.arange(count).repeat(sizes)
    of_edges = owner.repeat(EDGES_A_NODE)
    ends = (sizes.cumsum() - sizes)[of_edges] + random.integers(
        sizes[of_edges], size=(2, len(of_edges))
    )
    features = random.standard_normal((len(owner), NODE_FEATURES), np.float32)
    return ends, {
        "nodes": {"id": np.arange(len(owner)), "graph_id": owner, "features": features},
        "graphs": {"graph_id": np.arange(count), "label": random.integers(2, size=count)},
        "edge_features": random.standard_normal((len(of_edges), EDGE_FEATURES), np.float32),
    }


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=["real", "synthetic"])
    parser.add_argument("source", type=Path, help="the real graphs, or a generated one")
    parser.add_argument("out", type=Path, help="stores that are there already are kept")
    args = parser.parse_args(arguments)
    inputs = real if args.kind == "real" else synthetic
    for (name, *others), source, options in inputs(args.source):
        if not (args.out / name).exists():
            distgnn.partition(source, args.out / name, **options)
        for link in (args.out / other for other in others):
            if not link.exists():
                link.symlink_to(name)
    return 0


if __name__ == "__main__":
    sys.exit(main())
