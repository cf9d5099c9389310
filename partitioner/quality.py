"""A store's sizes, balance and cuts."""

from typing import Any

import numpy as np

from distgnn.store.format import EXAMPLES, Manifest, Store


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
        **_optional(manifest),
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


def _optional(manifest: Manifest) -> dict[str, Any]:
    """What only some stores have."""
    found: dict[str, Any] = {}
    if "label" in manifest.columns["nodes"]:
        found["label_kind"] = manifest.label_kind
    if manifest.cluster_seen is not None:
        found |= {"inductive": True, "seen_nodes": sum(manifest.cluster_seen)}
    if manifest.edge_features:
        found["edge_features"] = manifest.edge_features.features
    for key, table in manifest.examples.items():
        about: dict[str, Any] = {"rows": table.file.rows}
        if table.labelling:
            about |= {"label_kind": table.labelling.kind, "classes": table.labelling.outputs}
        found[EXAMPLES[key]] = about | {"splits": table.splits, "drawn": table.drawn}
    return found
