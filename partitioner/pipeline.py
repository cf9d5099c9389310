"""From the user's tables to a store."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.objects import Place
from distgnn.ops import hashing, threads
from distgnn.partitioner import adjacency, clustering, memory, publishing, shards, sources
from distgnn.partitioner.adjacency import Adjacency
from distgnn.partitioner.options import PartitionOptions
from distgnn.partitioner.sources.source import Edges, Source
from distgnn.store.format import SPLITS, TABLES, Manifest, Shard
from distgnn.store.scaling import Scaling

SHARD_BYTES = 1 << 28
MIN_SHARDS = 4
CLUSTER_NODES = 160
"""As in Cluster-GCN's 15,000 clusters of ogbn-products."""
HELD_OUT = 0.2
"""The share of labelled nodes for validation, and again for testing, where no split is given."""


def partition(graph: Any, out: Place, options: PartitionOptions, held: dict[str, Any]) -> None:
    """`held` has the node table and the columns that are Python objects, by their options."""
    with publishing.staging(out, options.overwrite) as staged, threads.use(threads.available()):
        source = sources.read(graph, held.pop("nodes", options.nodes), options, held)
        nodes, width = len(source.ids), source.features.width
        memory.check(nodes, len(source.edges.src), options.plain_metis)
        given = (
            sources.read_assignment(options.assignment, source.ids) if options.assignment else None
        )
        if given is not None:
            options = replace(options, assignment=None, clusters=int(given.max()) + 1)
        shard_count, clusters = _counts(
            options, nodes, 4 * nodes * width + 8 * len(source.edges.src)
        )
        # This pass also checks the features, before the time for clustering is spent.
        scaling = _fit_scaling(source, width)
        split = _split(source, options.seed)
        graph, symmetric = _graphs(source, options.directed)
        source = replace(source, edges=Edges(*np.empty((2, 0), np.int32)))
        pa.default_memory_pool().release_unused()

        train = (split == 0) & (options.balance == "both")
        if given is None:
            how = shard_count, clusters, options.seed, options.plain_metis
            cluster = clustering.cluster(symmetric, train, *how)
            shares = clustering.shard_clusters(clusters, shard_count)
        else:
            cluster, shares = clustering.nest(symmetric, given, shard_count, options.seed)
        del symmetric
        placement = shards.place(cluster, shares)
        edge_files, shard_cut, cluster_cut = shards.write_edges(staged, graph, placement)
        node_files = shards.write_nodes(staged, source, split, np.diff(graph.indptr), placement)
        manifest = Manifest(
            directed=options.directed,
            seed=options.seed,
            columns={
                table: pq.read_schema(staged / files[0].path).names
                for table, files in zip(TABLES, (node_files, edge_files), strict=True)
            },
            shards=list(map(Shard, shares.tolist(), node_files, edge_files)),
            cluster_sizes=np.bincount(cluster).tolist(),
            cluster_train=np.bincount(cluster[split == 0], minlength=clusters).tolist(),
            splits={name: int((split == number).sum()) for number, name in enumerate(SPLITS)},
            classes=0 if source.labels is None else pc.count_distinct(source.labels).as_py(),
            feature_columns=list(source.features.columns),
            scaling=scaling,
            shard_cut=shard_cut,
            cluster_cut=cluster_cut,
        )
        publishing.publish(staged, out, manifest)


def _counts(options: PartitionOptions, nodes: int, size: int) -> tuple[int, int]:
    """How many shards and clusters to make."""
    for name, count in (("shards", options.shards), ("clusters", options.clusters)):
        if count and count > nodes:
            raise UserError(f"--{name} {count} is more than the {nodes:,} nodes. Choose fewer.")
    by_size = max(MIN_SHARDS, math.ceil(size / SHARD_BYTES))
    shard_count = options.shards or min(by_size, options.clusters or nodes)
    clusters = options.clusters or shard_count * max(1, round(nodes / CLUSTER_NODES / shard_count))
    if clusters < shard_count:
        raise UserError(
            f"--clusters {clusters} is fewer than --shards {shard_count}. Clusters lie inside "
            "shards and are counted over all of them, so choose at least as many."
        )
    return shard_count, clusters


def _fit_scaling(source: Source, width: int) -> Scaling:
    def pieces() -> Iterator[NDArray[np.float32]]:
        with progress.bar("Checking features", len(source.ids)) as advance:
            for piece in source.features.stream():
                yield piece
                advance(len(piece))

    return Scaling.fit(pieces() if width else (), width)


def _split(source: Source, seed: int) -> NDArray[np.int8]:
    """Each node's split. A node with no label is in none."""
    split = np.full(len(source.ids), -1, np.int8)
    if source.labels is None:
        progress.say("There are no labels. To train, give --nodes with a `label` column")
        return split
    labelled = np.flatnonzero(source.labels.is_valid())
    if (classes := pc.count_distinct(source.labels).as_py()) > max(20, len(labelled) / 2):
        progress.say(
            f"{len(labelled):,} nodes have {classes:,} distinct labels, and each will be a class. "
            "If they are amounts or ids, name another column with --label"
        )
    if source.split is not None:
        split[labelled] = source.split[labelled]
        if dropped := np.count_nonzero(split != source.split):
            progress.say(f"{dropped:,} nodes have a split but no label, and are left out of it")
        return split
    order = np.argsort(hashing.draw(hashing.key(seed, hashing.Purpose.SPLIT), labelled))
    held = int(HELD_OUT * len(labelled))
    counts = [len(labelled) - 2 * held, held, held]
    split[labelled[order]] = np.repeat([0, 1, 2], counts)
    sizes = ", ".join(f"{count:,} {name}" for count, name in zip(counts, SPLITS, strict=True))
    progress.say(f"No split is given, so one is drawn with seed {seed}: {sizes}")
    return split


def _graphs(source: Source, directed: bool) -> tuple[Adjacency, Adjacency]:
    """The graph to store, and its symmetric form."""
    edges = source.edges.src, source.edges.dst, len(source.ids)
    with progress.bar("Sorting edges"):
        symmetric = adjacency.from_edges(*edges, symmetric=True)
        graph = adjacency.from_edges(*edges, symmetric=False) if directed else symmetric
    loops = np.count_nonzero(source.edges.src == source.edges.dst)
    kept = len(graph.indices) // (1 if directed else 2)
    progress.say(
        f"Edges: {len(source.edges.src):,} given, less {loops:,} self-loops and "
        f"{len(source.edges.src) - loops - kept:,} repeats, leave {kept:,}"
        + (", directed" if directed else ", each stored in both directions")
    )
    if isolated := np.count_nonzero(np.diff(symmetric.indptr) == 0):
        progress.say(f"{isolated:,} nodes have no edge")
    return graph, symmetric
