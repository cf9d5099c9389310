"""A store's sizes, balance and cuts."""

from typing import Any

import numpy as np

from distgnn.store.format import Store


def describe(store: Store) -> dict[str, Any]:
    """A balance is the largest part over the mean, so 1 is even."""
    manifest = store.manifest
    clusters = [shard.clusters for shard in manifest.shards]
    train = np.add.reduceat(manifest.cluster_train, np.cumsum([0, *clusters[:-1]])).tolist()
    by_shard = [
        {
            "clusters": shard.clusters,
            "nodes": shard.nodes.rows,
            "train": count,
            "edges": shard.edges.rows,
            "bytes": shard.nodes.size + shard.edges.size,
        }
        for shard, count in zip(manifest.shards, train, strict=True)
    ]
    loads = {
        "shard_nodes": [row["nodes"] for row in by_shard],
        "shard_train": train,
        "shard_edges": [row["edges"] for row in by_shard],
        "cluster_nodes": manifest.cluster_sizes,
        "cluster_train": manifest.cluster_train,
    }
    return {
        "nodes": manifest.nodes,
        "edges": manifest.edges,
        "directed": manifest.directed,
        "weighted": manifest.weighted,
        "features": manifest.features,
        "classes": manifest.classes,
        "splits": manifest.splits,
        "shards": len(manifest.shards),
        "clusters": len(manifest.cluster_sizes),
        "shard_cut": manifest.shard_cut,
        "cluster_cut": manifest.cluster_cut,
        "balance": {
            name: max(load) * len(load) / sum(load) for name, load in loads.items() if sum(load)
        },
        "bytes": sum(file.size for file in manifest.files),
        "version": manifest.version,
        "fingerprint": store.fingerprint,
        "by_shard": by_shard,
    }
