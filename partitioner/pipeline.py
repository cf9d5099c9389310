"""From the user's tables to a store."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from distgnn import progress
from distgnn.errors import UserError
from distgnn.objects import Place
from distgnn.ops import threads
from distgnn.ops.jit import Flags
from distgnn.partitioner import (
    edge_features,
    examples,
    featureless,
    fitting,
    inductive,
    memory,
    parquet,
    placing,
    publishing,
    shards,
    sources,
    splitting,
    topology,
)
from distgnn.partitioner.fitting import Fitted
from distgnn.partitioner.options import PartitionOptions, named_columns
from distgnn.partitioner.shards import Placement
from distgnn.partitioner.sources.source import NO_EDGES, Source
from distgnn.partitioner.topology import Topology
from distgnn.store.format import Examples, File, Manifest, Shard
from distgnn.store.inputs import Inputs

NAMED = ("id", "label", "split", "src", "dst", "weight")
"""The options whose columns the manifest records."""


def partition(given: Any, out: Place, options: PartitionOptions, held: dict[str, Any]) -> None:
    """`held` has the node table and the columns that are Python objects, by their options."""
    with publishing.staging(out, options.overwrite) as staged, threads.use(threads.available()):
        publishing.publish(staged, out, _write(staged, given, options, held))


def _write(folder: Path, given: Any, options: PartitionOptions, held: dict[str, Any]) -> Manifest:
    """Each large array is let go after its last use, which sets the peak of memory."""
    source = sources.read(given, held.pop("nodes", options.nodes), options, held)
    _check(source, options)
    assigned = None
    if options.assignment:
        assigned = sources.read_assignment(options.assignment, source.ids)
    split = splitting.of_nodes(source, options.seed)
    seen = inductive.seen_nodes(source, split) if options.inductive else None
    seen_edges = None if seen is None else seen[source.edges.src] & seen[source.edges.dst]
    # Bad features are found before the time for the edges is spent.
    fitted = fitting.of_nodes(source.features, len(source.ids), seen)
    on_edges = fitting.of_edges(source.edge_data.features, len(source.edges.src), seen_edges)
    size = placing.expected_bytes(source, fitted, on_edges, seen, seen_edges)
    plan = placing.plan(source, options, size, assigned, seen)

    pa.default_memory_pool().release_unused()
    stored, symmetric = topology.build(source.edges, len(source.ids), options.directed)
    if not on_edges and not examples.has_pairs(source):
        source = replace(source, edges=NO_EDGES)
    pa.default_memory_pool().release_unused()
    placement = plan.place(symmetric, (split == 0) & (options.balance == "both"))
    del symmetric
    fitted, visible = _completed(fitted, source, stored, seen)

    tables, edge_files, cuts = _write_edges(
        folder, source, stored, on_edges, seen_edges, placement, options
    )
    if source.graphs:
        tables["graph"] = examples.write_graphs(folder, source.graphs, placement, options.seed)
    degrees = stored.degrees()
    source = replace(source, edges=NO_EDGES, features=fitted.features)
    del stored
    node_files = shards.write_nodes(folder, source, split, degrees, fitted.entries, placement)
    firsts = node_files[0], edge_files[0], *(table.file for table in tables.values())
    return Manifest(
        directed=options.directed,
        seed=options.seed,
        columns=parquet.columns(folder, *firsts),
        shards=list(map(Shard, placement.shard_clusters().tolist(), node_files, edge_files)),
        cluster_sizes=placement.count(),
        cluster_seen=None if seen is None else placement.count(seen),
        seen_edges=None if seen is None else visible,
        names=named_columns(options, *(role for role in NAMED if role not in source.passed_on)),
        entries=fitted.entries,
        edge_features=Inputs(**on_edges.inputs) if on_edges else None,
        examples=tables,
        **cuts,
        **splitting.counts(source, split, placement),
        **fitted.inputs,
    )


def _check(source: Source, options: PartitionOptions) -> None:
    """Refuse what can be refused before any pass over the data."""
    if source.graphs and options.assignment:
        raise UserError(
            "The source is many graphs, and its clusters are runs of whole ones. "
            "Leave out --assignment."
        )
    if options.inductive:
        inductive.check(source)
    fitting.check_widths(source.features, source.edge_data.features)
    memory.check(
        len(source.ids),
        len(source.edges.src),
        plain=options.plain_metis and not source.graphs,
        weighted=source.edges.weights is not None,
        bare=not source.features.width,
        more=memory.edge_data(source.edge_data.features.width, examples.has_pairs(source))
        + memory.INDUCTIVE * options.inductive,
    )
    if all(
        part is None or part.labels is None for part in (source, source.edge_data, source.graphs)
    ):
        progress.say(
            "There are no labels. Train with --task link or --task unsupervised, or give --nodes "
            "with a `label` column"
        )


def _completed(
    fitted: Fitted | None, source: Source, stored: Topology, seen: Flags | None
) -> tuple[Fitted, int]:
    """With what comes from the edges: their weights' factor, and features if there are none.

    Also the stored edges that training may see.
    """
    visible = stored if seen is None else stored.among(seen)
    fitted = fitted or featureless.fit(source, stored.graph, visible.graph, seen)
    return fitted.with_edge_factor(visible.weight_factor()), len(visible.graph.indices)


def _write_edges(
    folder: Path,
    source: Source,
    stored: Topology,
    fitted: Fitted | None,
    seen: Flags | None,
    placement: Placement,
    options: PartitionOptions,
) -> tuple[dict[str, Examples], list[File], dict[str, Any]]:
    """The pairs if there are any, the files of the stored edges, and the cuts."""
    tables, values, means = {}, None, None
    if fitted:
        values = edge_features.load(fitted.features, len(source.edges.src))
    if examples.has_pairs(source):
        tables["edge"] = examples.write_pairs(folder, source, values, seen, placement, options.seed)
    if values is not None:
        means = edge_features.Means(values, source.edges, stored.graph, options.directed)
    return tables, *shards.write_edges(folder, stored, means, placement)
