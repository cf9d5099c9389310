"""Puts new features, labels or a new split on a store, whose clusters and edges stay."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.objects import Place
from distgnn.ops import threads
from distgnn.ops.jit import Flags, Ints
from distgnn.partitioner import (
    featureless,
    fitting,
    inductive,
    parquet,
    publishing,
    shards,
    sources,
    splitting,
)
from distgnn.partitioner.options import UpdateOptions, named_columns
from distgnn.partitioner.sources import graph_sets
from distgnn.partitioner.sources.ids import Index, as_keys
from distgnn.partitioner.sources.labels import has_columns
from distgnn.partitioner.sources.nodes import Nodes
from distgnn.partitioner.sources.source import NO_EDGES, Features, Source
from distgnn.partitioner.sources.tables import Table
from distgnn.store.format import SPLITS, VERSION, Manifest, Store, feature_rows, open_store
from distgnn.store.scaling import Rows

ROLES = ("id", "label", "split")


def update(folder: Place, out: Place, options: UpdateOptions, held: dict[str, Any]) -> None:
    """`held` has the node table and the columns that are Python objects, by their options."""
    store, table = open_store(folder), held.pop("nodes", options.nodes)
    if table is None and not held:
        raise UserError("Give the new features, labels or split as a table, with --nodes.")
    with publishing.staging(out, options.overwrite) as staged, threads.use(threads.available()):
        manifest = store.manifest
        columns = [name for name in manifest.columns["nodes"] if not name.startswith("feature")]
        old = pa.concat_tables(store.node_rows(columns))
        given = _read(store, old, table, options, held)
        parts = {"features": given.features.columns or None, "labels": given.labels}
        changed = [
            name for name, part in (parts | {"split": given.split}).items() if part is not None
        ]
        if not changed:
            raise UserError("--nodes has no features, labels or split. Name them, as with --label.")
        source, stored_id, seen = _merged(store, old, given, options.seed)
        if given.features.columns:
            fitted = _refitted(given.features, manifest, seen)
            source = replace(source, features=fitted.features)
            manifest = replace(manifest, entries=fitted.entries, **fitted.inputs)
        split = splitting.of_nodes(source, options.seed)
        progress.say(f"Replacing the {' and the '.join(changed)}. All else is kept")

        cluster, position = old["cluster"].to_numpy(), stored_id.argsort().astype(np.int32)
        placement = shards.Placement(position, stored_id, cluster, np.array(manifest.shard_starts))
        degrees: dict[str, Any] = {
            n: old[n].to_numpy()[stored_id] for n in ("degree", "strength") if n in columns
        }
        files = shards.write_nodes(staged, source, split, degrees, manifest.entries, placement)
        _copy_other_tables(store, staged)
        updated = replace(
            manifest,
            version=VERSION,
            columns=manifest.columns | parquet.columns(staged, files[0]),
            shards=[replace(s, nodes=file) for s, file in zip(manifest.shards, files, strict=True)],
            names=manifest.names | named_columns(options, *ROLES),
            **splitting.counts(source, split, placement),
        )
        publishing.publish(staged, out, updated)


def _refitted(features: Features, manifest: Manifest, seen: Flags | None) -> fitting.Fitted:
    fitting.check_widths(features)
    if not (fitted := fitting.of_nodes(features, manifest.nodes, seen)):
        raise UserError(
            "The store is inductive, and only its unseen nodes have values of the new features. "
            "Name others with --features or, to keep the stored ones, add --features none."
        )
    return fitted.with_edge_factor(manifest.scaling.edge)


def _copy_other_tables(store: Store, folder: Path) -> None:
    for file in set(store.manifest.files) - {shard.nodes for shard in store.manifest.shards}:
        (folder / file.path).parent.mkdir(exist_ok=True)
        with store.verified(file) as path:
            shutil.copyfile(path, folder / file.path)


def _read(
    store: Store, old: pa.Table, table: Any, options: UpdateOptions, held: dict[str, Any]
) -> Nodes:
    if table is None:
        return sources.nodes_of(None, options, held, old["id"].combine_chunks().sort())
    # Columns keep their roles, or a label that was named would now pass for a feature.
    manifest = store.manifest
    names = manifest.names | named_columns(options, *ROLES)
    found = sources.table_of(table, "nodes", [names.get("id")])
    if "graph" in manifest.examples:
        _refuse_graph_table(store, found, names.get("id"))
    kept: dict[str, Any] = {
        role: name
        for role in ROLES
        if role not in held and getattr(options, role) is None
        if (name := names.get(role)) and has_columns(found, name)
    }
    options = replace(options, **kept)
    # The name of the id decides what the header is, and whether a pandas index is the id.
    opened = found if options.id == names.get("id") else None
    given = sources.nodes_of(table, options, held, opened=opened)
    asked = options.features or options.add_features or options.categories or "features" in held
    new = [name for name, _ in given.features.columns]
    unlike = not featureless.made(manifest) and not dict(manifest.feature_columns).keys() & {*new}
    if new and unlike and not asked and (given.labels is not None or given.split is not None):
        raise UserError(
            f"{found.path} also has the numeric column {new[0]!r}, which would replace all stored "
            "features. To keep those add --features none, or name the new ones with --features."
        )
    return given


def _refuse_graph_table(store: Store, table: Table, id: str | None) -> None:
    """Graphs are often numbered as nodes are, and their labels would go to the first nodes."""
    graphs = len(ids := store.examples("graph")["id"])
    if graphs < store.manifest.nodes and graph_sets.is_graph_table(table, ids, id):
        raise UserError(
            f"{table.path} lists the {graphs:,} graphs of {store.folder}, and `update` changes "
            "only nodes. To relabel the graphs, run `distgnn partition` again, with the table as "
            "--graphs. If its rows are nodes, list the other nodes too."
        )


def _merged(
    store: Store, old: pa.Table, given: Nodes, seed: int
) -> tuple[Source, Ints, Flags | None]:
    """The nodes in the order in which their features stream, their stored ids, and the seen."""
    manifest, path = store.manifest, given.index.path
    ids = pa.chunked_array([as_keys(chunk, path) for chunk in old["id"].chunks])
    listed = Index(ids.combine_chunks(), Path(store.folder.name)).require(given.ids, path)
    row = np.full(manifest.nodes, -1)
    row[listed] = np.arange(len(listed))
    absent = np.flatnonzero(row < 0)
    if len(absent) and given.features.columns:
        raise UserError(
            f"{path} has features, but no row for the node {ids[absent[0]].as_py()!r:.80} (such "
            f"nodes in all: {len(absent):,}). List every node or, to keep the stored features, add "
            "--features none."
        )
    if len(absent):
        progress.say(f"{len(absent):,} nodes are not in {path}, and get no value of its columns")

    def stored_features() -> Iterator[Rows]:
        columns = [name for name in manifest.columns["nodes"] if name.startswith("feature")]
        for table in store.node_rows(columns) if columns else ():
            yield feature_rows(table, manifest.features)

    stored_id = listed if given.features.columns else np.arange(manifest.nodes, dtype=np.int32)
    old, row = old.take(stored_id), row[stored_id]
    features = Features(tuple(manifest.feature_columns), stored_features)
    before = old["label"].combine_chunks() if "label" in old.column_names else None
    source = Source(
        old["id"].combine_chunks(),
        NO_EDGES,
        before if given.labels is None else given.labels.take(pa.array(row, mask=row < 0)),
        features=given.features if given.features.columns else features,
    )
    seen = inductive.seen_in(manifest)
    seen = None if seen is None else seen[stored_id]
    split = pc.index_in(old["split"], pa.array(SPLITS)).fill_null(-1).to_numpy().astype(np.int8)
    if given.split is not None:
        new = np.append(given.split, np.int8(-1))[row]
        if seen is not None and (((new > 0) == seen) | ((split >= 0) & (new != split))).any():
            raise UserError(
                f"{store.folder} is inductive, so its clusters and scaling follow from its split, "
                "and a new one is given. Add --split none, or run `distgnn partition` again."
            )
        return replace(source, split=new), stored_id, seen
    if source.labels is not None and (before is not None or seen is not None):
        fresh = np.array(source.labels.is_valid()) & (before is None or np.array(before.is_null()))
        source = replace(source, split=_with_newly_labelled(split, fresh, seen, seed))
    return source, stored_id, seen


def _with_newly_labelled(
    split: NDArray[np.int8], fresh: Flags, seen: Flags | None, seed: int
) -> NDArray[np.int8]:
    if not len(nodes := np.flatnonzero(fresh)):
        return split
    progress.say(f"{len(nodes):,} nodes have a label for the first time")
    if seen is None:
        split[nodes] = splitting.drawn(nodes, seed, " for those")
    else:
        unseen = nodes[~seen[nodes]]
        split[nodes] = 0
        split[unseen[splitting.shuffled(unseen, seed)]] = 1 + np.arange(len(unseen)) % 2
    return split
