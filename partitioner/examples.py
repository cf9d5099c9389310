"""Writes the tables of edges and of graphs that tasks take their examples from."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn import progress
from distgnn.ops.jit import Flags, Longs, Matrix
from distgnn.partitioner import parquet, splitting
from distgnn.partitioner.shards import Placement
from distgnn.partitioner.sources.source import EdgeData, Graphs, Source
from distgnn.partitioner.splitting import Split
from distgnn.store.format import EXAMPLES, Examples

LABEL_OPTIONS = {"edge": "--edge-label", "graph": "--label"}


def has_pairs(source: Source) -> bool:
    return source.edge_data.labels is not None or source.edge_data.split is not None


def write_pairs(
    folder: Path,
    source: Source,
    features: Matrix | None,
    seen: Flags | None,
    placement: Placement,
    seed: int,
) -> Examples:
    """`features` and `seen` have a row for each edge given."""
    edges, stored_id = source.edges, placement.stored_id

    def draw(labels: pa.Array) -> Split:
        return splitting.drawn_for_pairs(edges, labels, seen, seed)

    def ends(at: Longs) -> dict[str, Any]:
        return {"src": stored_id[edges.src[at]], "dst": stored_id[edges.dst[at]]}

    order = np.argsort(
        stored_id[edges.dst].astype(np.int64) << 32 | stored_id[edges.src], kind="stable"
    )
    return _write(folder, "edge", source.edge_data, draw, order, ends, features, seen)


def write_graphs(folder: Path, graphs: Graphs, placement: Placement, seed: int) -> Examples:
    of, sizes = graphs.of[placement.position], np.bincount(graphs.of).astype(np.int32)

    def draw(labels: pa.Array) -> Split:
        return splitting.drawn_for_graphs(labels, seed)

    def identity(at: Longs) -> dict[str, Any]:
        return {"id": parquet.take(graphs.ids, at), "nodes": sizes[at]}

    order = of[np.diff(of, prepend=-1) != 0].astype(np.int64)
    return _write(folder, "graph", graphs, draw, order, identity)


def _write(
    folder: Path,
    task: str,
    given: EdgeData | Graphs,
    draw: Callable[[pa.Array], Split],
    order: Longs,
    first_columns: Callable[[Longs], dict[str, Any]],
    features: Matrix | None = None,
    seen: Flags | None = None,
) -> Examples:
    """Write the `given` rows in that `order`. With labels and no split, `draw` makes one.

    A row that is not `seen` is never for training.
    """
    labels, drawn = given.labels, given.labels is not None and given.split is None
    labelling = (
        None if labels is None else splitting.labelling(labels, f"{task}s", LABEL_OPTIONS[task])
    )
    if given.split is not None:
        split = given.split
    else:
        split = draw(labels) if drawn else np.full(len(order), -1, np.int8)
    if seen is not None:
        split = np.where((split == 0) & ~seen, np.int8(-1), split)
    sizes = splitting.sizes(split if labels is None else split[np.array(labels.is_valid())])
    if drawn or given.split is not None:
        progress.say(f"Split of the {task}s{', drawn' * drawn}: {splitting.listed(sizes)}")

    def tables() -> Iterator[pa.Table]:
        rows = parquet.group_rows(0 if features is None else 4 * features.shape[1])
        for at in (order[part] for part in parquet.slices(len(order), rows)):
            columns = first_columns(at) | {"split": parquet.split_names(split[at])}
            if labels is not None:
                columns["label"] = parquet.take(labels, at)
            if features is not None:
                columns["features"] = parquet.vectors(features[at])
            yield pa.table(columns)
            advance(len(at))

    with progress.bar(f"Writing {EXAMPLES[task]}", len(order)) as advance:
        file = parquet.write(folder, EXAMPLES[task], 0, tables(), ["split", "label"])
    return Examples(file, sizes, drawn, labelling)
