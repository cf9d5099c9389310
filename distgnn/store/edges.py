"""Looks up single edges, wherever they are held."""

import numpy as np
import torch
from numpy.typing import NDArray

from distgnn.ops.block import Pairs
from distgnn.ops.cpu import entries
from distgnn.ops.jit import Flags, Ints, Longs, Vector
from distgnn.store.graph import Graph


class EdgeList:
    """A graph's edges, numbered in the stored order. All workers ask the same, together.

    Attributes:
        starts: [nodes + 1] the number of each node's first edge.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph = graph.host
        self._indptr, self._indices = graph.indptr.numpy(), graph.indices.numpy()
        self.starts: Longs = self._indptr
        if not graph.complete:
            self.starts = np.concatenate([[0], graph.degree.numpy().cumsum(dtype=np.int64)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def at(self, numbers: Longs) -> Pairs:
        dst = (self.starts.searchsorted(numbers, "right") - 1).astype(np.int32)
        src, known = np.zeros(len(dst), np.int32), self._answers(dst)
        src[known] = self._indices[(numbers - self.starts[dst] + self._indptr[dst])[known]]
        return Pairs(torch.from_numpy(self._from_owners(src)), torch.from_numpy(dst))

    def weights(self, src: Ints, dst: Ints) -> Vector:
        """0 where there is no such edge."""
        places = entries.find(self._indptr, self._indices, src, dst)
        found, weights = (places >= 0) & self._answers(dst), self._graph.weights
        values = found.astype(np.float32)
        if weights is not None:
            values[found] = weights.numpy()[places[found]]
        return self._from_owners(values)

    def _answers(self, dst: Ints) -> Flags:
        owned = self._graph.peers.owned
        return self._graph.complete | ((owned.start <= dst) & (dst < owned.stop))

    def _from_owners(self, values: NDArray) -> NDArray:
        if not self._graph.complete:
            self._graph.peers.total(torch.from_numpy(values))
        return values


def keys_of(pairs: Pairs) -> Longs:
    """For both directions of each pair, as `entries.unlisted` takes them."""
    src, dst = (end.numpy().astype(np.int64) for end in pairs[:2])
    return np.unique(np.concatenate([dst << 32 | src, src << 32 | dst]))
