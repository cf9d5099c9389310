"""A store as training sees it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from distgnn.ops import backends
from distgnn.ops.cpu.entries import places
from distgnn.ops.cpu.sampling import Numbering, neighbours
from distgnn.ops.jit import Flags
from distgnn.ops.sparse import Input, SparseRows
from distgnn.store import cache
from distgnn.store.format import SPLITS, Store
from distgnn.store.maps import Map
from distgnn.store.peers import Peers
from distgnn.store.table import DeviceTable, Table

EDGE_COLUMNS = ("indices", "weights", "edge_features")


class Neighbours(NamedTuple):
    """As in a `Block`, but the sources are stored ids."""

    indptr: Tensor
    indices: Tensor
    weights: Tensor | None = None
    edge_features: Tensor | None = None

    def where(self, kept: Flags) -> "Neighbours":
        """Only the edges that are `kept`."""
        indptr = self.indptr.numpy()
        indptr = indptr - np.flatnonzero(~kept).searchsorted(indptr)
        columns = (None if c is None else torch.from_numpy(c.numpy()[kept]) for c in self[1:])
        return Neighbours(torch.from_numpy(indptr), *columns)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Graph:
    """A read-only graph. Every id is a stored id; writing to a tensor is a crash.

    A host may hold only a part of the edges and features. `neighbours` and `features.gather` then
    fetch the rest, and all workers must call them together. All tensors are on the CPU, until
    `offload` makes a copy in which the edges and features that fit are on a GPU.

    Attributes:
        indptr: [nodes + 1] int64. Node `i`'s incoming edges are `indptr[i]:indptr[i + 1]`, if this
            host holds them, as it does for the nodes that it owns. Otherwise that range is empty.
        indices: int32, each held edge's source. There are no self-loops or repeats.
        weights: float32, each held edge's, with a mean of 1. None if the graph has none.
        edge_features: [held edges, width] float32, scaled. None if the graph has none.
        degree: [nodes] int32, incoming edges.
        norm: [nodes] float32, (degree + 1) ** -0.5, where a weighted edge counts by its weight.
        features: scaled. It has no rows if the store is sparse.
        labels: [nodes] int32, a position in `classes`, or -1. Empty if there are no labels.
        split: [nodes] int8, a position in `SPLITS`, or -1.
        cluster_starts: [clusters + 1] int64. Cluster `c` is the ids from `[c]` up to `[c + 1]`.
        classes: the user's labels, as `labels.coded` lists them.
        ids: the user's ids of the nodes that this host owns.
        complete: whether every host holds every edge.
        sparse: the features, if they are mostly zeros and this host holds them all.
        origin, spare: of such a copy, the host's graph and the bytes left of the GPU's budget.
        stored: if this is only a part of a store, with ids of its own, each node's id in that.
    """

    store: Store
    indptr: Tensor
    indices: Tensor
    weights: Tensor | None
    edge_features: Tensor | None
    degree: Tensor
    norm: Tensor
    features: Table | DeviceTable
    labels: Tensor
    split: Tensor
    cluster_starts: Tensor
    classes: pa.Array
    ids: pa.ChunkedArray
    peers: Peers
    complete: bool
    _maps: list[Map]
    sparse: SparseRows | None = None
    origin: "Graph | None" = None
    spare: int = 0
    stored: Tensor | None = None

    @classmethod
    def open(cls, store: Store, peers: Peers | None = None) -> Self:
        """The whole graph. `placement` opens as much as a budget allows."""
        manifest = store.manifest
        peers = peers or Peers("", manifest.shard_starts)
        arrays, ids, classes = cache.decoded(store, range(manifest.nodes))
        ids = ids[peers.owned.start : peers.owned.stop]
        features = Table(manifest.inputs, [arrays.pop("features")])
        indptr, *entries = (
            arrays.pop(f"sparse_{n}").values for n in ("indptr", "columns", "values")
        )
        sparse = (
            SparseRows(indptr, entries[0], entries[1], manifest.inputs) if len(indptr) else None
        )
        return cls.of(
            store, arrays, features=features, sparse=sparse, classes=classes, ids=ids, peers=peers
        )

    @classmethod
    def of(cls, store: Store, arrays: dict[str, Map], complete: bool = True, **rest: Any) -> Self:
        rest.update({name: array.values for name, array in arrays.items()})
        rest["weights"] = rest["weights"] if store.manifest.weighted else None
        described = store.manifest.edge_features
        rest["edge_features"] = described and rest["edge_features"].view(-1, described.inputs)
        return cls(
            store,
            **rest,
            cluster_starts=torch.tensor([0, *store.manifest.cluster_sizes]).cumsum(0),
            complete=complete,
            _maps=list(arrays.values()),
        )

    def let_go(self) -> None:
        """Take the pages read so far out of this process's memory. They return when read again."""
        for array in (*self._maps, *self.table.parts):
            array.let_go()

    @property
    def num_nodes(self) -> int:
        return len(self.degree)

    @property
    def device(self) -> torch.device:
        return self.features.own.device if self.origin else self.indptr.device

    @property
    def host(self) -> "Graph":
        return self.origin or self

    @property
    def table(self) -> Table:
        """The host's features."""
        assert isinstance(self.host.features, Table)
        return self.host.features

    @property
    def only_sparse(self) -> bool:
        return self.sparse is not None and not len(self.table.own)

    @property
    def samples_apart(self) -> bool:
        """Whether the edges have stayed on the host, while the model is on a GPU."""
        return self.origin is not None and self.indices is self.origin.indices

    @property
    def fetches(self) -> bool:
        """Whether a batch may need anything that is not on the device."""
        return not self.complete or self.features.fetches or self.samples_apart

    def edge_columns(self) -> list[str]:
        """Those of `EDGE_COLUMNS` that it has."""
        return [name for name in EDGE_COLUMNS if getattr(self, name) is not None]

    def numbering(self, *room: int) -> Numbering:
        """For the blocks that are drawn from these edges."""
        if self.origin is None or self.samples_apart:
            return Numbering(self.num_nodes)
        return backends.triton_kernels().sampling.Numbering(self.num_nodes, self.device, *room)

    def nodes_in(self, split: str) -> Tensor:
        """int32, ascending."""
        return (self.split == SPLITS.index(split)).nonzero()[:, 0].int()

    def rows(self, nodes: Tensor) -> Input:
        """A copy of the features of `nodes`."""
        if self.sparse is not None:
            return self.sparse.index_select(0, nodes)
        return self.features.gather(nodes)

    def held_neighbours(self, nodes: Tensor, *args: Any, **how: Any) -> Neighbours:
        """`reference.neighbours`, on the edges that this host holds."""
        kernels = backends.of(self.indptr.device)
        assert kernels is not None
        edges = self.indptr, self.indices, nodes
        offsets, sources = kernels.sampling.neighbours(*edges, *args, **how)
        if len(self.edge_columns()) == 1:
            return Neighbours(offsets, sources)
        found = torch.from_numpy(places(*edges, offsets.numpy(), sources))
        return Neighbours(offsets, sources, *_taken((self.weights, self.edge_features), found))

    def neighbours(self, nodes: Tensor, *how: Any) -> Neighbours:
        """`reference.neighbours`. All workers pass the same `how`, so owners draw for others."""
        held = self.held_neighbours(nodes, *how)
        if self.complete:
            return held
        offsets = held.indptr
        ids, indptr, peers = nodes.numpy(), self.indptr.numpy(), self.peers
        missing = np.flatnonzero(indptr[ids + 1] - indptr[ids] < self.degree.numpy()[ids])
        peers.meter.add("remote_lists", len(missing))
        with peers.meter.timed("fetching"):
            (turn,) = peers.ask(ids[missing])
            drawn = self.held_neighbours(torch.from_numpy(turn.asked), *how)
            counts = peers.answer(drawn.indptr.diff().int(), turn.received, turn.sent)
            starts = torch.cat([offsets[-1:], offsets[-1] + counts.cumsum(0)])
            sizes = _sums(drawn.indptr, turn.received), _sums(starts, turn.sent)
            columns: list[Any] = [
                None
                if ours is None or theirs is None
                else torch.cat([ours, peers.answer(theirs, *sizes)])
                for ours, theirs in zip(held[1:], drawn[1:], strict=True)
            ]
        # The answers are further lists after the local ones. Each node takes its own from the lot.
        lists = np.arange(len(nodes), dtype=np.int32)
        lists[missing[turn.places]] = len(nodes) + np.arange(len(missing))
        both = torch.cat([offsets[:-1], starts])
        if len(self.edge_columns()) == 1:
            return Neighbours(*neighbours(both, columns[0], torch.from_numpy(lists)))
        entries = torch.arange(len(columns[0]), dtype=torch.int32)
        offsets, order = neighbours(both, entries, torch.from_numpy(lists))
        return Neighbours(offsets, *_taken(columns, order))


def _taken(columns: Iterable[Tensor | None], rows: Tensor) -> list[Any]:
    return [None if column is None else column.index_select(0, rows) for column in columns]


def _sums(offsets: Tensor, counts: np.ndarray) -> np.ndarray:
    """The entries in consecutive groups of so many lists."""
    return np.diff(offsets.numpy()[np.cumsum([0, *counts])])
