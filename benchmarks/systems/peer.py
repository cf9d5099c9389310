"""What the peers share: the data, the stack of layers, and the training and inference loops."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.measure import Step
from benchmarks.workloads import Job

Batch = tuple[list[Any], Tensor, Tensor | None, Tensor]
"""Blocks from the input layer on; features; the seeds' rows of the output, if not all; seeds."""


class Projected(nn.Module):
    """A first layer for sparse features: a sparse product, then the peer's weightless layer."""

    def __init__(self, inputs: int, outputs: int, aggregate: nn.Module, own: bool) -> None:
        super().__init__()
        self.aggregate, self.own = aggregate, own
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs << own)))

    def forward(self, block: Any, x: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):  # The sparse product has no bf16.
            z = torch.sparse.mm(x, self.weight)
        z = z.bfloat16() if torch.is_autocast_cpu_enabled() else z
        if not self.own:
            return self.aggregate(block, z)
        own, others = z.chunk(2, 1)
        out = self.aggregate(block, others.contiguous())
        return out + own[: len(out)]


class Peer(ABC):
    """A graph and a block are whatever the library uses. A block's destinations come first."""

    piece_edges = 1 << 24
    """In a piece of layer-wise inference."""

    def __init__(self, job: Job) -> None:
        torch.set_num_threads(job.threads)
        torch.manual_seed(0)
        self.job, self.work = job, job.work
        self.device = torch.device(job.setting.get("device", "cpu"))
        self.ids = getattr(torch, job.setting.get("ids", "int64"))
        self.bf16 = job.setting["precision"] == "bf16"
        self.dtype = torch.bfloat16 if self.bf16 else torch.float32
        self.sparse = job.setting.get("features") == "sparse"
        self.trims = job.setting.get("rows") != "whole"
        self.indptr, self.labels = self._array("indptr"), self._array("labels").long()
        self.graph = self.graph_of(self.indptr.to(self.ids), self._array("indices").to(self.ids))
        table = self._array("features")
        self.table = scipy.sparse.csr_array(table.numpy()) if self.sparse else table.to(self.dtype)
        self.layers = self._layers().to(self.device)

    @abstractmethod
    def graph_of(self, indptr: Tensor, indices: Tensor) -> Any:
        """From the incoming edges of each node."""

    @abstractmethod
    def sample(self, graph: Any, seeds: Tensor, fanout: list[int]) -> tuple[Tensor, list[Any]]:
        """The input nodes, and the blocks. `fanout` runs from the seeds outward."""

    def induced(self, nodes: Tensor) -> Any:
        """The graph of these nodes, numbered in their order. Only cluster batches need it."""
        raise NotImplementedError

    @abstractmethod
    def whole(self, graph: Any) -> Any:
        """The block of all of a graph's nodes."""

    @abstractmethod
    def size(self, block: Any) -> tuple[int, int]:
        """Destinations and edges."""

    @abstractmethod
    def layer(self, inputs: int | None, outputs: int, last: bool) -> nn.Module:
        """Maps `(block, x)` to [destinations, outputs]. With no `inputs`, `x` is projected."""

    @classmethod
    @contextmanager
    def prepared(cls, job: Job) -> Iterator[Iterator[Step]]:
        peer = cls(job)
        if job.work.sampler == "inference":
            yield peer._inference()
        else:
            yield peer._training(peer._batches(peer._schedule("seeds"), peer._schedule("clusters")))

    def _array(self, name: str) -> Tensor:
        return torch.from_numpy(np.load(Path(self.job.arrays, f"{name}.npy"))).to(self.device)

    def _schedule(self, name: str) -> list[Tensor]:
        with np.load(Path(self.job.arrays, f"{name}.npz")) as arrays:
            return [torch.from_numpy(array).to(self.device, self.ids) for array in arrays.values()]

    def _layers(self) -> nn.ModuleList:
        work, layers = self.work, nn.ModuleList()
        hidden = [work.hidden] * (work.layers - 1)
        widths = [self.table.shape[1], *hidden, int(self._array("classes"))]
        for number, (inputs, outputs) in enumerate(itertools.pairwise(widths), 1):
            last = number == work.layers
            if self.sparse and number == 1 and not last:
                aggregate = self.layer(None, outputs, last)
                layers.append(Projected(inputs, outputs, aggregate, work.model == "sage"))
            else:
                layers.append(self.layer(inputs, outputs, last))
        # Autocast covers the matrices. An fp32 bias or attention vector would widen activations.
        for parameter in layers.parameters():
            if parameter.ndim != 2:
                parameter.data = parameter.data.to(self.dtype)
        return layers

    def _features(self, nodes: Tensor | None) -> Tensor:
        if not self.sparse:
            return self.table if nodes is None else self.table.index_select(0, nodes)
        rows = self.table if nodes is None else self.table[nodes.numpy()]
        return torch.sparse_csr_tensor(rows.indptr, rows.indices, rows.data, rows.shape)

    def _apply(self, number: int, block: Any, x: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, self.bf16):
            x = self.layers[number](block, x)
        if number == self.work.layers - 1:
            return x
        return functional.dropout(x.relu_(), self.work.dropout, self.layers.training)

    def _batch(self, seeds: Tensor, nodes: Tensor | None = None) -> Batch:
        """Confined to the ascending `nodes`."""
        graph = self.graph if nodes is None else self.induced(nodes)
        local = seeds if nodes is None else torch.searchsorted(nodes, seeds).to(self.ids)
        if not self.trims:
            return [self.whole(graph)] * self.work.layers, self._features(nodes), local, seeds
        inputs, blocks = self.sample(graph, local, self.work.fanout)
        return blocks, self._features(inputs if nodes is None else nodes[inputs]), None, seeds

    def _batches(self, seeds: list[Tensor], clusters: list[Tensor]) -> Iterator[Batch]:
        if self.work.sampler == "full":
            return itertools.repeat(self._batch(seeds[0]))
        if self.work.sampler != "cluster":
            return map(self._batch, seeds)
        starts = self._array("cluster_starts").tolist()

        def members(chosen: Tensor) -> Tensor:
            spans = (starts[cluster : cluster + 2] for cluster in chosen.tolist())
            return torch.cat([torch.arange(*span, dtype=self.ids) for span in spans])

        return map(self._batch, seeds, map(members, clusters))

    def _training(self, batches: Iterator[Batch]) -> Iterator[Step]:
        fastest = "fused" if torch.__version__ >= "2.4" else "foreach"
        optimiser = torch.optim.Adam(self.layers.parameters(), self.work.lr, **{fastest: True})

        def step(blocks: list[Any], x: Tensor, rows: Tensor | None, seeds: Tensor) -> Step:
            optimiser.zero_grad()
            for number, block in enumerate(blocks):
                x = self._apply(number, block, x)
            x = x if rows is None else x.index_select(0, rows)
            loss = functional.cross_entropy(x.float(), self.labels[seeds])
            loss.backward()
            optimiser.step()
            return loss.detach(), *map(sum, zip(*map(self.size, blocks), strict=True))

        return itertools.starmap(step, batches)

    def _inference(self) -> Iterator[Step]:
        self.layers.eval().requires_grad_(False)
        layers, edges = self.work.layers, int(self.indptr[-1])
        whole = None if self.trims else self.whole(self.graph)
        while True:
            if self.trims:
                x = self._in_pieces()
            else:
                x = self._features(None)
                for number in range(layers):
                    x = self._apply(number, whole, x)
            rows = len(x.argmax(1))
            del x
            yield None, layers * rows, layers * edges

    def _in_pieces(self) -> Tensor:
        """Each piece is a run of nodes, which share neighbours. Its block serves every layer."""
        count, x = len(self.labels), None
        cuts = torch.searchsorted(self.indptr, torch.arange(0, self.indptr[-1], self.piece_edges))
        spans = list(itertools.pairwise(sorted({*cuts.tolist(), count})))
        pieces = [self.sample(self.graph, torch.arange(*s, dtype=self.ids), [-1]) for s in spans]
        for number in range(self.work.layers):
            for (start, stop), (inputs, (block,)) in zip(spans, pieces, strict=True):
                rows = x.index_select(0, inputs) if number else self._features(inputs)
                rows = self._apply(number, block, rows)
                if not start:
                    out = rows.new_empty(count, rows.shape[1])
                out[start:stop] = rows
            x = out
        return x
