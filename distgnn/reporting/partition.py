"""The section on the store's balance and cuts."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from distgnn.partitioner.quality import describe
from distgnn.reporting import charts
from distgnn.reporting.content import Chart, Part, Table, spaced
from distgnn.reporting.source import Source
from distgnn.store.format import Store

GROUPS = 32
"""The most rows of the cut matrix. Further shards are taken together."""
EDGES = 20_000_000
"""About so many are read for it."""
LOADS = {"nodes": "nodes", "train": "training nodes", "edges": "edges"}


def quality(source: Source) -> Iterator[Part]:
    about = describe(store := source.store)
    sizes = ("nodes", "edges", "shards", "clusters")
    shares = [f"{about[name]:.1%}" for name in ("shard_cut", "cluster_cut")]
    row = ["store", *(about[name] for name in sizes), *shares]
    yield Table("Sizes", ["", *sizes, "edges between shards", "between clusters"], [row])
    loads, key = [], []
    for (name, title), colour in zip(LOADS.items(), charts.COLOURS, strict=False):
        if largest := about["balance"].get(f"shard_{name}"):
            values = np.array([shard[name] for shard in about["by_shard"]])
            loads.append((values / values.mean(), colour))
            key.append((f"{title}, at most {largest:.2f}", colour))
    yield Chart("Balance", charts.balance(loads), key)
    if not about["edges"]:
        return
    counts, bounds, read = cut_matrix(store)
    yield Chart(
        "Share of all edges, from shard to shard", charts.cuts(counts / counts.sum(), bounds)
    )
    yield "The grey diagonal is the edges that stay inside. An undirected edge counts both ways."
    if len(counts) < about["shards"]:
        yield f"The {about['shards']:,} shards are taken in {len(counts)} consecutive groups."
    if read < about["edges"]:
        yield f"The matrix is estimated from {read:,} of the {about['edges']:,} edges."


def cut_matrix(store: Store) -> tuple[NDArray, NDArray, int]:
    """The edges [into, from] groups of shards, the groups' bounds, and how many edges were read."""
    manifest = store.manifest
    count = min(len(manifest.shards), GROUPS)
    bounds = np.arange(count + 1) * len(manifest.shards) // count
    ends = np.array(manifest.shard_starts)[bounds[1:]]
    counts, read, share = np.zeros((count, count)), 0, min(1, EDGES / manifest.edges)
    for row, (first, last) in zip(counts, itertools.pairwise(bounds), strict=True):
        files = [shard.edges for shard in manifest.shards[first:last] if shard.edges.rows]
        chosen = spaced(len(files), math.ceil(share * len(files)))
        for number in chosen:
            with store.verified(files[number]) as path, pq.ParquetFile(path) as file:
                wanted = math.ceil(share * len(files) / len(chosen) * file.num_row_groups)
                for piece in spaced(file.num_row_groups, wanted):
                    src = file.read_row_group(piece, ["src"])["src"].to_numpy()
                    row += np.bincount(ends.searchsorted(src, "right"), minlength=count)
        read += int(row.sum())
        row *= sum(each.rows for each in files) / max(row.sum(), 1)
    return counts, bounds, read
