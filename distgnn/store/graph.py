"""A store as training sees it."""

import mmap
import warnings
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor

from distgnn.store import cache
from distgnn.store.format import SPLITS, Store


@dataclass(frozen=True, eq=False)
class Graph:
    """A read-only graph, on the CPU. Every id is a stored id; writing to a tensor is a crash.

    Attributes:
        indptr: [nodes + 1] int64. Node `i`'s incoming edges are `indptr[i]:indptr[i + 1]`.
        indices: [edges] int32, each edge's source. There are no self-loops or repeats.
        degree: [nodes] int32, incoming edges.
        norm: [nodes] float32, (degree + 1) ** -0.5.
        features: [nodes, width] float32, scaled.
        labels: [nodes] int32, a position in `cache.classes`, or -1. Empty if there are no labels.
        split: [nodes] int8, a position in `SPLITS`, or -1.
        cluster_starts: [clusters + 1] int64. Cluster `c` is the ids from `[c]` up to `[c + 1]`.
    """

    indptr: Tensor
    indices: Tensor
    degree: Tensor
    norm: Tensor
    features: Tensor
    labels: Tensor
    split: Tensor
    cluster_starts: Tensor
    _maps: list[mmap.mmap] = field(default_factory=list, repr=False)

    @classmethod
    def open(cls, store: Store) -> Self:
        manifest, maps = store.manifest, cache.mapped(store)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            arrays = {
                name: torch.from_numpy(np.frombuffer(data, cache.ARRAYS[name]))
                for name, data in maps.items()
            }
        arrays["features"] = arrays["features"].view(manifest.nodes, manifest.features)
        arrays["cluster_starts"] = torch.tensor([0, *manifest.cluster_sizes]).cumsum(0)
        return cls(**arrays, _maps=[data for data in maps.values() if isinstance(data, mmap.mmap)])

    def let_go(self) -> None:
        """Take the pages read so far out of this process's memory. They return when read again."""
        for data in self._maps:
            data.madvise(mmap.MADV_DONTNEED)

    @property
    def num_nodes(self) -> int:
        return len(self.degree)

    def nodes_in(self, split: str) -> Tensor:
        """int32, ascending."""
        return (self.split == SPLITS.index(split)).nonzero()[:, 0].int()
