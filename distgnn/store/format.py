"""The store's format, as docs/store.md describes it."""

import dataclasses
import hashlib
import itertools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pydantic

from distgnn.errors import UserError
from distgnn.folders import on_disk
from distgnn.objects import Place
from distgnn.store.inputs import Inputs
from distgnn.store.labels import Kind, Labelling
from distgnn.store.scaling import Rows

FORMAT = "distgnn-store"
VERSION = 3
MANIFEST = "manifest.json"
TABLES = ("nodes", "edges")
EXAMPLES = {"edge": "pairs", "graph": "graphs"}
"""The folders of the further tables that a store may have, of one file each."""
SHARD_FILE = re.compile(r"\d{5}-[0-9a-f]{12}\.parquet")
"""A shard's number and the start of its checksum, so a new store never replaces an old file."""

SPLITS = ("train", "valid", "test")
"""In memory a node's split is its position here, or -1 for none."""

MAX_NODES = 2**31 - 1
"""Stored ids are 32-bit in memory. Edge offsets are 64-bit, so edges have no such limit."""


@dataclass(frozen=True)
class File:
    path: str
    rows: int
    size: int
    sha256: str


@dataclass(frozen=True)
class Shard:
    """The next `clusters` clusters. Its edges are those whose destination it holds."""

    clusters: int
    nodes: File
    edges: File


@dataclass(frozen=True)
class Examples:
    """A table of edges or of graphs. Each has `split`, and `label` if there is a `labelling`.

    Edges are the rows that the user gave, repeats and self-loops too: `src` and `dst` as stored
    ids, sorted by `dst`, then `src`, and their own unscaled `features` if edges have any. Graphs
    have the user's `id` and their number of `nodes`, which take consecutive stored ids.

    Attributes:
        splits: the rows of each split; only labelled ones, if there is a `labelling`.
        drawn: whether the split was drawn, and not given.
    """

    file: File
    splits: dict[str, int]
    drawn: bool
    labelling: Labelling | None = None


@dataclass(frozen=True)
class Manifest(Inputs):
    """
    Attributes:
        columns: the columns of each table.
        cluster_sizes: the nodes of each cluster. Clusters take consecutive stored ids.
        cluster_train: the training nodes of each cluster.
        splits: the nodes of each split. A node with no label is in none.
        classes: the `outputs` of the nodes' labelling, or 0 if they have no labels.
        label_kind: its `kind`.
        examples: by the keys of `EXAMPLES`.
        cluster_seen: in an inductive store, the nodes of each cluster that training may see. They
            come first in it.
        seen_edges: the stored edges between those.
        shard_cut, cluster_cut: the share of edges whose ends lie in different shards, or clusters.
        entries: the nonzero features, if only those are stored.
    """

    directed: bool
    seed: int
    columns: dict[str, list[str]]
    shards: list[Shard]
    cluster_sizes: list[int]
    cluster_train: list[int]
    splits: dict[str, int]
    classes: int
    shard_cut: float
    cluster_cut: float
    entries: int | None = None
    label_kind: Kind = "class"
    examples: dict[str, Examples] = field(default_factory=dict)
    cluster_seen: list[int] | None = None
    seen_edges: int | None = None
    version: int = VERSION

    @property
    def nodes(self) -> int:
        return sum(shard.nodes.rows for shard in self.shards)

    @property
    def edges(self) -> int:
        return sum(shard.edges.rows for shard in self.shards)

    @property
    def seen(self) -> tuple[int, int]:
        """The nodes and the stored edges that training may see."""
        if self.cluster_seen is None:
            return self.nodes, self.edges
        return sum(self.cluster_seen), self.seen_edges or 0

    @property
    def weighted(self) -> bool:
        return "weight" in self.columns["edges"] and self.scaling.edge is not None

    def labelled(self, level: str) -> tuple[Labelling | None, dict[str, int]]:
        """The labelling and the splits of each `node`, `edge` or `graph`."""
        if level == "node":
            return Labelling(self.label_kind, self.classes) if self.classes else None, self.splits
        table = self.examples.get(level)
        return (table.labelling, table.splits) if table else (None, {})

    @property
    def edge_bytes(self) -> int:
        """What an edge takes in memory."""
        return 4 * (1 + self.weighted + (self.edge_features.inputs if self.edge_features else 0))

    @property
    def shard_starts(self) -> list[int]:
        """Each shard's first stored id, and then the number of nodes."""
        return [0, *itertools.accumulate(shard.nodes.rows for shard in self.shards)]

    @property
    def files(self) -> list[File]:
        files = [file for shard in self.shards for file in (shard.nodes, shard.edges)]
        return files + [table.file for table in self.examples.values()]

    def to_json(self) -> str:
        content = {"format": FORMAT, **as_json(self)}
        return json.dumps({**content, "fingerprint": _checksum(content)}) + "\n"


@dataclass(frozen=True)
class Store:
    """A store on disk. Its `fingerprint` covers the manifest and, through it, every file.

    `view` tells apart readings of it with another store's scaling, or with fewer columns.
    """

    folder: Place
    manifest: Manifest
    fingerprint: str
    view: str = ""

    def read_as(self, inputs: Inputs) -> "Store":
        """This store, for a model that was trained on another."""
        ours, theirs = inputs.edge_features, self.manifest.edge_features
        edges = ours
        if ours is not None and (theirs or self.manifest.edges):
            scaling = ours.scaling_for(theirs or dataclasses.replace(ours, feature_columns=[]))
            edges = theirs and dataclasses.replace(theirs, scaling=scaling)
        return self._viewed(scaling=inputs.scaling_for(self.manifest), edge_features=edges)

    def without_edge_features(self) -> "Store":
        return self._viewed(edge_features=None) if self.manifest.edge_features else self

    def _viewed(self, **changes: Any) -> "Store":
        described = {name: value and as_json(value) for name, value in changes.items()}
        view = _checksum({"of": self.view, **described})[:16]
        return Store(
            self.folder, dataclasses.replace(self.manifest, **changes), self.fingerprint, view
        )

    @contextmanager
    def verified(self, file: File) -> Iterator[Path]:
        """One of the store's files on a local disk, once its checksum is found right."""
        with on_disk(self.folder / file.path) as path:
            if file_checksum(path) != file.sha256:
                raise _damaged(self.folder, f"{file.path} does not match its checksum")
            yield path

    def examples(self, level: str) -> pa.Table:
        """The whole table of edges or of graphs, as `Examples` describes it."""
        with self.verified(self.manifest.examples[level].file) as path:
            return pq.read_table(path)

    def ids(self) -> pa.ChunkedArray:
        """The user's id of each stored node."""
        return pa.concat_tables(self.node_rows(["id"]))["id"]

    def node_rows(self, columns: list[str]) -> Iterator[pa.Table]:
        """Those columns of the node table, in order, a row group at a time."""
        for shard in self.manifest.shards:
            with self.verified(shard.nodes) as path, pq.ParquetFile(path) as file:
                for group in range(file.num_row_groups):
                    yield file.read_row_group(group, columns)


def as_json(value: Any) -> dict[str, Any]:
    """A dataclass's fields. `dataclasses.asdict` takes seconds over the lists of wide features."""
    return pydantic.TypeAdapter(type(value)).dump_python(value)


def split_codes(table: pa.Table) -> np.ndarray:
    """Each row's position in `SPLITS`, or -1."""
    return pc.index_in(table["split"], pa.array(SPLITS)).fill_null(-1).to_numpy().astype(np.int8)


def feature_rows(table: pa.Table, width: int) -> Rows:
    """The features in some rows of a store's node table."""
    if "features" in table.column_names:
        return pc.list_flatten(table["features"]).to_numpy().reshape(len(table), width)
    from scipy.sparse import csr_array

    lists = table["feature_values"], table["feature_indices"]
    values, columns = (pc.list_flatten(column).to_numpy().copy() for column in lists)
    starts = np.concatenate([[0], pc.list_value_length(lists[0]).to_numpy().cumsum()])
    return csr_array((values, columns, starts), shape=(len(table), width))


def scaled_rows(table: pa.Table, inputs: Inputs) -> Rows:
    return inputs.scaling.apply(feature_rows(table, inputs.features))


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _damaged(folder: Place, cause: str) -> UserError:
    return UserError(
        f"The store {folder} is damaged: {cause}. Copy it again, or run `distgnn partition` again."
    )


def is_store(folder: Place) -> bool:
    """Whether `folder` has a store's manifest, whole or not."""
    path = folder / MANIFEST
    return path.is_file() and f'"{FORMAT}"'.encode() in path.read_bytes()


def open_store(folder: Place) -> Store:
    """Read the manifest, and check that every file is there at its full size."""
    if not is_store(folder):
        state = "is not a finished store" if folder.exists() else "does not exist"
        raise UserError(f"{folder} {state}. Write one with `distgnn partition SOURCE --out STORE`.")
    try:
        content = json.loads((folder / MANIFEST).read_bytes())
        version, fingerprint = int(content["version"]), content.pop("fingerprint")
    except (ValueError, KeyError, TypeError):
        raise _damaged(folder, f"{MANIFEST} is incomplete") from None
    if version > VERSION:
        raise UserError(
            f"{folder} has format version {version}, and this distgnn reads up to {VERSION}. "
            "Upgrade distgnn."
        )
    if fingerprint != _checksum(content):
        raise _damaged(folder, f"{MANIFEST} was changed")
    manifest = pydantic.TypeAdapter(Manifest).validate_python(content)
    for file in manifest.files:
        path = folder / file.path
        if not path.is_file() or path.stat().st_size != file.size:
            raise _damaged(folder, f"{file.path} is missing or has the wrong size")
    return Store(folder.absolute(), manifest, fingerprint)
