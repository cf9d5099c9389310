"""From the user's tables to a store."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distgnn import progress
from distgnn.errors import UserError
from distgnn.objects import Place
from distgnn.ops import threads
from distgnn.ops.jit import Vector
from distgnn.ops.ranges import sums
from distgnn.partitioner import (
    adjacency,
    clustering,
    fitting,
    memory,
    publishing,
    shards,
    sources,
)
from distgnn.partitioner.adjacency import Adjacency
from distgnn.partitioner.options import PartitionOptions
from distgnn.partitioner.sources.source import NO_EDGES, Edges
from distgnn.store import structure
from distgnn.store.format import TABLES, Manifest, Shard

SHARD_BYTES = 1 << 28
MIN_SHARDS = 4
CLUSTER_NODES = 160
"""As in Cluster-GCN's 15,000 clusters of ogbn-products."""


def partition(given: Any, out: Place, options: PartitionOptions, held: dict[str, Any]) -> None:
    """`held` has the node table and the columns that are Python objects, by their options."""
    with publishing.staging(out, options.overwrite) as staged, threads.use(threads.available()):
        source = sources.read(given, held.pop("nodes", options.nodes), options, held)
        nodes, edges, bare = len(source.ids), len(source.edges.src), not source.features.width
        memory.check(nodes, edges, options.plain_metis, source.edges.weights is not None, bare)
        assigned = None
        if options.assignment:
            assigned = sources.read_assignment(options.assignment, source.ids)
            options = replace(options, assignment=None, clusters=int(assigned.max()) + 1)
        # Bad features are found before the time for the edges is spent.
        fitted = {} if bare else fitting.fit_features(source.features, nodes)
        width = source.features.width or structure.WIDTH
        size = 8 * fitted["entries"] if fitted.get("entries") else 4 * nodes * width
        shard_count, clusters = _counts(options, nodes, size + 8 * edges)
        split = fitting.choose_split(source, options.seed)
        pa.default_memory_pool().release_unused()
        graph, weights, symmetric = _graphs(source.edges, nodes, options.directed)
        source = replace(source, edges=NO_EDGES)
        pa.default_memory_pool().release_unused()

        train = (split == 0) & (options.balance == "both")
        if assigned is None:
            how = shard_count, clusters, options.seed, options.plain_metis
            cluster = clustering.cluster(symmetric, train, *how)
            shares = clustering.shard_clusters(clusters, shard_count)
        else:
            cluster, shares = clustering.nest(symmetric, assigned, shard_count, options.seed)
        del symmetric
        if bare:
            progress.say(
                f"The graph has no features, so each node gets {structure.WIDTH} structural ones: "
                "its degree, and a sketch of its neighbourhood"
            )
            source = replace(source, features=fitting.structural(source.ids, *graph[:2]))
            fitted = fitting.fit_features(source.features, nodes)
        degrees: dict[str, Any] = {"degree": np.diff(graph.indptr).astype(np.int32)}
        if weights is not None:
            degrees["strength"] = sums(weights, graph.indptr)
            factor = len(weights) / degrees["strength"].sum() if len(weights) else 1.0
            fitted["scaling"] = replace(fitted["scaling"], edge=float(factor))

        placement = shards.place(cluster, shares)
        edge_files, shard_cut, cluster_cut = shards.write_edges(staged, graph, weights, placement)
        del graph, weights
        node_files = shards.write_nodes(
            staged, source, split, degrees, fitted["entries"], placement
        )
        named = {
            name: getattr(options, name)
            for name in ("id", "label", "split", "src", "dst", "weight")
        }
        manifest = Manifest(
            directed=options.directed,
            seed=options.seed,
            columns={
                table: pq.read_schema(staged / files[0].path).names
                for table, files in zip(TABLES, (node_files, edge_files), strict=True)
            },
            shards=list(map(Shard, shares.tolist(), node_files, edge_files)),
            cluster_sizes=np.bincount(cluster).tolist(),
            shard_cut=shard_cut,
            cluster_cut=cluster_cut,
            names={name: column for name, column in named.items() if column},
            **fitting.count_labels(source, split, cluster),
            **fitted,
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


def _graphs(edges: Edges, nodes: int, directed: bool) -> tuple[Adjacency, Vector | None, Adjacency]:
    """The graph to store, its weights, and its symmetric form."""
    given, (src, dst, weights) = len(edges.src), edges.weighty()
    with progress.bar("Sorting edges"):
        symmetric = adjacency.from_edges(src, dst, nodes, symmetric=True)
        graph = adjacency.from_edges(src, dst, nodes, symmetric=False) if directed else symmetric
        if weights is not None:
            weights = adjacency.summed(graph, src, dst, weights, not directed)
    loops = int(np.count_nonzero(src == dst))
    kept = len(graph.indices) // (1 if directed else 2)
    progress.say(
        f"Edges: {given:,} given, less "
        + f"{given - len(src):,} of weight 0, " * (given > len(src))
        + f"{loops:,} self-loops and {len(src) - loops - kept:,} repeats, leave {kept:,}"
        + (", directed" if directed else ", each stored in both directions")
        + ". The weights of repeats are added up"
        * (weights is not None and len(src) > loops + kept)
    )
    if isolated := np.count_nonzero(np.diff(symmetric.indptr) == 0):
        progress.say(f"{isolated:,} nodes have no edge")
    return graph, weights, symmetric
