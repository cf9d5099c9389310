"""Puts new features, labels or a new split on a store, whose clusters and edges stay."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.objects import Place
from distgnn.ops import threads
from distgnn.ops.jit import Ints
from distgnn.partitioner import fitting, publishing, shards, sources
from distgnn.partitioner.options import UpdateOptions
from distgnn.partitioner.sources.ids import Index, Unknown, keys_of
from distgnn.partitioner.sources.nodes import Nodes
from distgnn.partitioner.sources.source import NO_EDGES, Features, Source
from distgnn.partitioner.sources.tables import Cells
from distgnn.store.format import SPLITS, VERSION, Manifest, Store, feature_rows, open_store
from distgnn.store.scaling import Rows


def update(folder: Place, out: Place, options: UpdateOptions, held: dict[str, Any]) -> None:
    """`held` has the node table and the columns that are Python objects, by their options."""
    store, table = open_store(folder), held.pop("nodes", options.nodes)
    if table is None and not held:
        raise UserError("Give the new features, labels or split as a table, with --nodes.")
    with publishing.staging(out, options.overwrite) as staged, threads.use(threads.available()):
        manifest = store.manifest
        columns = [name for name in manifest.columns["nodes"] if not name.startswith("feature")]
        old = pa.concat_tables(store.node_rows(columns))
        given = _read(manifest, old, table, options, held)
        parts = {"features": given.features.columns or None, "labels": given.labels}
        changed = [
            name for name, part in (parts | {"split": given.split}).items() if part is not None
        ]
        if not changed:
            raise UserError("--nodes has no features, labels or split. Name them, as with --label.")
        source, stored_id = _merged(store, old, given, options.seed)
        fitted: dict[str, Any] = {"entries": manifest.entries}
        if given.features.columns:
            fitted = fitting.fit_features(given.features, manifest.nodes)
            fitted["scaling"] = replace(fitted["scaling"], edge=manifest.scaling.edge)
        split = fitting.choose_split(source, options.seed)
        progress.say(f"Replacing the {' and the '.join(changed)}")

        cluster, position = old["cluster"].to_numpy(), stored_id.argsort().astype(np.int32)
        placement = shards.Placement(position, stored_id, cluster, np.array(manifest.shard_starts))
        degrees: dict[str, Any] = {
            n: old[n].to_numpy()[stored_id] for n in ("degree", "strength") if n in columns
        }
        files = shards.write_nodes(staged, source, split, degrees, fitted["entries"], placement)
        (staged / "edges").mkdir()
        for shard in manifest.shards:
            with store.verified(shard.edges) as path:
                shutil.copyfile(path, staged / shard.edges.path)
        updated = replace(
            manifest,
            version=VERSION,
            columns=manifest.columns | {"nodes": pq.read_schema(staged / files[0].path).names},
            shards=[replace(s, nodes=file) for s, file in zip(manifest.shards, files, strict=True)],
            names=manifest.names | _named(options),
            **fitting.count_labels(source, split, cluster[stored_id]),
            **fitted,
        )
        publishing.publish(staged, out, updated)


def _named(options: UpdateOptions) -> dict[str, str]:
    return {role: name for role in ("id", "label", "split") if (name := getattr(options, role))}


def _read(
    manifest: Manifest, old: pa.Table, table: Any, options: UpdateOptions, held: dict[str, Any]
) -> Nodes:
    if table is None:
        return sources.nodes_of(None, options, held, old["id"].combine_chunks().sort())
    # Columns keep their roles, or a label that was named would now pass for a feature.
    names = manifest.names | _named(options)
    found = sources.table_of(table, "nodes", [names.get("id")])
    kept: dict[str, Any] = {
        role: name
        for role in {"id", "label", "split"} - held.keys()
        if (name := names.get(role)) and found.find(name)
    }
    kept |= _named(options)
    given = sources.nodes_of(table, replace(options, **kept), held)
    asked = options.features or options.add_features or options.categories or "features" in held
    new = [name for name, _ in given.features.columns]
    unlike = not manifest.structural and not dict(manifest.feature_columns).keys() & {*new}
    if new and unlike and not asked and (given.labels is not None or given.split is not None):
        raise UserError(
            f"{found.path} also has the numeric column {new[0]!r}, which would replace all stored "
            "features. To keep those add --features none, or name the new ones with --features."
        )
    return given


def _merged(store: Store, old: pa.Table, given: Nodes, seed: int) -> tuple[Source, Ints]:
    """The nodes in the order in which their features stream, and the stored id of each."""
    manifest, path = store.manifest, given.index.path
    ids = pa.chunked_array([keys_of(Cells(c, path, "id", 0)) for c in old["id"].chunks])
    unknown = Unknown(Index(ids.combine_chunks(), Path(store.folder.name)))
    listed = unknown.find([Cells(given.ids, path, "id", 0)])
    unknown.check()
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
    before = old["label"].combine_chunks() if manifest.classes else None
    source = Source(
        old["id"].combine_chunks(),
        NO_EDGES,
        before if given.labels is None else given.labels.take(pa.array(row, mask=row < 0)),
        features=given.features if given.features.columns else features,
    )
    if given.split is not None:
        return replace(source, split=np.append(given.split, np.int8(-1))[row]), stored_id
    if before is None:
        return source, stored_id
    split = pc.index_in(old["split"], pa.array(SPLITS)).fill_null(-1).to_numpy().astype(np.int8)
    return replace(source, split=_with_newly_labelled(split, source, before, seed)), stored_id


def _with_newly_labelled(
    split: NDArray[np.int8], source: Source, before: pa.Array, seed: int
) -> NDArray[np.int8]:
    assert source.labels is not None
    fresh = np.flatnonzero(pc.and_(source.labels.is_valid(), before.is_null()))
    if len(fresh):
        progress.say(f"{len(fresh):,} nodes have a label for the first time")
        split[fresh] = fitting.drawn_split(fresh, seed)
    return split
