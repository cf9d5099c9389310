"""The part of a graph around some nodes, after new nodes and edges have been attached to it.

New nodes take the ids after the stored ones. The work follows the size of that part alone.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from scipy.sparse import csr_array, vstack

from distgnn.ops.cpu.sampling import Numbering
from distgnn.ops.jit import Ints, Longs, Vector
from distgnn.ops.ranges import sums
from distgnn.ops.sparse import SparseRows
from distgnn.store.graph import Graph
from distgnn.store.maps import Held
from distgnn.store.peers import Peers
from distgnn.store.scaling import Rows
from distgnn.store.table import Table


class Part(NamedTuple):
    """As in a `Graph`, over rows. The outermost `nodes` have their degrees, but no edges."""

    nodes: Ints
    indptr: Longs
    indices: Ints
    weights: Vector
    degree: Ints
    norm: Vector


class Extended:
    """A graph that this host holds whole, `added` nodes, and further edges from `src` to `dst`.

    Those are directed, and hold no self-loops. Their `weights` are scaled as the graph's are.
    """

    def __init__(self, graph: Graph, added: int, src: Ints, dst: Ints, weights: Vector) -> None:
        self._graph, self._size = graph, graph.num_nodes + added
        self._touched, rows = np.unique(dst, return_inverse=True)
        # A last, empty row serves all other nodes.
        self._extra = csr_array((weights, (rows, src)), (len(self._touched) + 1, self._size))

    def _incoming(self, nodes: Ints) -> Any:
        """A row of weights for each of `nodes`."""
        stored, counts = nodes < self._graph.num_nodes, np.zeros(len(nodes) + 1, np.int64)
        indptr, src, weights, _ = self._graph.held_neighbours(torch.from_numpy(nodes[stored]))
        counts[1:][stored] = indptr.diff().numpy()
        values = np.ones(len(src), np.float32) if weights is None else weights.numpy()
        rows = csr_array((values, src.numpy(), counts.cumsum()), (len(nodes), self._size))
        if (touched := np.isin(nodes, self._touched)).any():
            places = self._touched.searchsorted(nodes)
            rows += self._extra[np.where(touched, places, len(self._touched))]
            if weights is None:
                rows.data[:] = 1
        return rows

    def around(self, nodes: Ints, hops: int) -> Part:
        """The distinct `nodes` are its first rows."""
        graph, numbering, done, lists = self._graph, Numbering(self._size), 0, []
        for _ in range(hops):
            rows, done = self._incoming(nodes[done:]), len(nodes)
            sources = torch.from_numpy(rows.indices.astype(np.int32))
            nodes = numbering.relabel(torch.from_numpy(nodes), sources).numpy()
            lists.append((np.diff(rows.indptr), sources.numpy(), rows.data))
        counts, indices, weights = map(np.concatenate, zip(*lists, strict=True))
        indptr = np.concatenate([[0], counts, np.zeros(len(nodes) - done, np.int64)]).cumsum()
        stored = nodes < graph.num_nodes
        degree, norm = np.empty(len(nodes), np.int32), np.empty(len(nodes), np.float32)
        degree[stored], norm[stored] = (
            v.numpy()[nodes[stored]] for v in (graph.degree, graph.norm)
        )
        changed = ~stored | np.isin(nodes, self._touched)
        rows = self._incoming(nodes[changed])
        degree[changed] = np.diff(rows.indptr)
        norm[changed] = (sums(rows.data, rows.indptr) + 1) ** -0.5
        return Part(nodes, indptr, indices, weights, degree, norm)

    def features(self, nodes: Ints, added: Rows) -> Rows:
        """Of `nodes`, given the scaled rows of the `added` ones."""
        graph, new = self._graph, nodes >= self._graph.num_nodes
        rows = graph.rows(torch.from_numpy(np.where(new, 0, nodes)))
        if isinstance(rows, SparseRows):
            parts = (part.numpy() for part in (rows.values, rows.columns, rows.indptr))
            both = vstack(
                [csr_array(tuple(parts), (len(rows), rows.width)), csr_array(added)], "csr"
            )
            return both[np.where(new, len(nodes) + nodes - graph.num_nodes, np.arange(len(nodes)))]
        dense = added if isinstance(added, np.ndarray) else added.toarray()
        rows.numpy()[new] = dense[nodes[new] - graph.num_nodes]
        return rows.numpy()

    def graph_of(self, part: Part, x: Rows, ids: pa.Array) -> Graph:
        """For inference on the first nodes of `part`, whose `ids` these are."""
        count, width = x.shape
        sparse, values = None, torch.empty(0)
        if isinstance(x, np.ndarray):
            values = torch.from_numpy(x).view(-1)
        else:
            indptr, columns, entries = map(torch.from_numpy, (x.indptr, x.indices, x.data))
            sparse = SparseRows(indptr.long(), columns.int(), entries, width)
        arrays: dict[str, Any] = {
            name: torch.from_numpy(array) for name, array in part._asdict().items()
        }
        arrays["stored"] = arrays.pop("nodes")
        if self._graph.weights is None:
            arrays["weights"] = None
        return replace(
            self._graph,
            **arrays,
            features=Table(width, [Held(values)]),
            sparse=sparse,
            ids=pa.chunked_array([ids]),
            peers=Peers("", [0, count]),
            _maps=[],
        )
