"""What the peers share: the data, the batches of each task, and the loops."""

import itertools
import json
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.measure import Step
from benchmarks.systems.network import Library, Network, Pairs, Passed
from benchmarks.workloads import PAIRED, Job

Examples = dict[str, Tensor]
"""Those of a step, as `ours.export_steps` describes them."""


class Batch(NamedTuple):
    """A `Network`'s arguments, with the blocks from the input layer on; and the right answers."""

    blocks: list[Any]
    x: Tensor
    query: Pairs | Tensor | None
    truth: Tensor


class Peer(Library):
    """A graph is whatever the library uses."""

    piece_edges = 1 << 24
    """In a piece of layer-wise inference."""

    def __init__(self, job: Job) -> None:
        torch.set_num_threads(job.threads)
        torch.manual_seed(0)
        self.job, self.work = job, job.work
        self.shape = SimpleNamespace(**json.loads(Path(job.arrays, "shape.json").read_text()))
        self.device = torch.device(job.setting.get("device", "cpu"))
        self.ids = getattr(torch, job.setting.get("ids", "int64"))
        self.bf16 = job.setting["precision"] == "bf16"
        self.dtype = torch.bfloat16 if self.bf16 else torch.float32
        self.sparse = job.setting.get("features") == "sparse"
        self.trims = job.setting.get("rows") != "whole" and self.work.task != "graph"
        self.reads_edges = self.work.model == "mpnn" and bool(self.shape.edge_inputs)
        self.edge_table = self._array("edge_features") if self.reads_edges else None
        self.indptr, indices = self._array("indptr"), self._array("indices").to(self.ids)
        self.indices = indices if self.work.walk_length else None
        self.nodes = len(self.indptr) - 1
        self.graph = self.graph_of(self.indptr.to(self.ids), indices)
        table = self._array("features")
        self.table = scipy.sparse.csr_array(table.numpy()) if self.sparse else table.to(self.dtype)
        self.network = Network(self).to(self.device)
        # Autocast covers the matrices. An fp32 bias or attention vector would widen activations.
        for parameter in self.network.parameters():
            if parameter.ndim != 2:
                parameter.data = parameter.data.to(self.dtype)

    @abstractmethod
    def graph_of(self, indptr: Tensor, indices: Tensor) -> Any:
        """From the incoming edges of each node."""

    @abstractmethod
    def sample(self, graph: Any, seeds: Tensor, fanout: list[int]) -> tuple[Tensor, list[Any]]:
        """The input nodes, and the blocks. `fanout` runs from the seeds outward."""

    def sample_without(self, seeds: Tensor, edges: Examples) -> tuple[Tensor, list[Any]]:
        """The same without those edges and their reverses, if the library has a way."""
        return self.sample(self.graph, seeds, self.work.fanout)

    def induced(self, nodes: Tensor) -> Any:
        """The graph of these nodes, numbered in their order: some clusters, or whole graphs."""
        raise NotImplementedError

    @abstractmethod
    def whole(self, graph: Any) -> Any:
        """The block of all of a graph's nodes."""

    @classmethod
    @contextmanager
    def prepared(cls, job: Job) -> Iterator[Iterator[Step]]:
        peer = cls(job)
        if job.work.sampler == "inference":
            yield peer._inference()
        else:
            yield peer._training(peer._batches(peer._schedule()))

    def _array(self, name: str) -> Tensor:
        return torch.from_numpy(np.load(Path(self.job.arrays, f"{name}.npy"))).to(self.device)

    def _schedule(self) -> list[Examples]:
        steps: dict[str, Examples] = {}
        with np.load(Path(self.job.arrays, "steps.npz")) as arrays:
            for key, array in arrays.items():
                (number, name), values = key.split(), torch.from_numpy(array)
                kind = values.dtype if name in ("truth", "features") else self.ids
                steps.setdefault(number, {})[name] = values.to(self.device, kind)
        return list(steps.values())

    def _features(self, nodes: Tensor | None) -> Tensor:
        if not self.sparse:
            return self.table if nodes is None else self.table.index_select(0, nodes)
        rows = self.table if nodes is None else self.table[nodes.numpy()]
        return torch.sparse_csr_tensor(rows.indptr, rows.indices, rows.data, rows.shape)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.bf16)

    def _apply(self, number: int, block: Any, x: Tensor) -> Tensor:
        with self._autocast():
            return self.network.layers[number](block, x, Passed())[0]

    def _members(self, spans: Tensor) -> Tensor:
        return torch.cat([torch.arange(*span, dtype=self.ids) for span in spans.tolist()])

    def _of_nodes(self, step: Examples) -> Batch:
        seeds, nodes = step["seeds"], self._members(step["spans"]) if "spans" in step else None
        graph = self.graph if nodes is None else self.induced(nodes)
        local = seeds if nodes is None else torch.searchsorted(nodes, seeds).to(self.ids)
        if not self.trims:
            blocks = [self.whole(graph)] * self.work.layers
            return Batch(blocks, self._features(nodes), local, step["truth"])
        inputs, blocks = self.sample(graph, local, self.work.fanout)
        x = self._features(inputs if nodes is None else nodes[inputs])
        return Batch(blocks, x, None, step["truth"])

    def _of_graphs(self, step: Examples) -> Batch:
        nodes, sizes = self._members(step["spans"]), step["spans"].diff()[:, 0]
        blocks = [self.whole(self.induced(nodes))] * self.work.layers
        return Batch(blocks, self._features(nodes), sizes, step["truth"])

    def _of_edges(self, step: Examples, hidden: Examples | None = None) -> Batch:
        seeds, rows = torch.cat([step["src"], step["dst"]]).unique(return_inverse=True)
        if hidden is None:
            inputs, blocks = self.sample(self.graph, seeds, self.work.fanout)
        else:
            inputs, blocks = self.sample_without(seeds, hidden)
        pairs = Pairs(*rows.chunk(2), step.get("features"))
        return Batch(blocks, self._features(inputs), pairs, step["truth"])

    def _of_links(self, step: Examples) -> Batch:
        """Each edge, or a walk that ends with it, against its start and a uniformly random node."""
        src, dst, hidden = step["src"], step["dst"], step
        if self.work.walk_length:
            further = torch.randint(self.work.walk_length, src.shape)
            hidden = {name: values[further == 0] for name, values in step.items()}
            for hop in range(1, self.work.walk_length):
                first, degree = self.indptr[src], self.indptr[src + 1] - self.indptr[src]
                moves = (further >= hop) & (degree > 0)
                picks = first + (torch.rand(len(src), dtype=torch.float64) * degree).long()
                src = torch.where(moves, self.indices[picks * moves], src)
        others = torch.randint_like(dst, self.nodes)
        truth = (torch.arange(2 * len(src)) < len(src)).float()[:, None]
        pairs = {"src": src.repeat(2), "dst": torch.cat([dst, others]), "truth": truth}
        return self._of_edges(pairs, hidden)

    def _batches(self, steps: list[Examples]) -> Iterator[Batch]:
        if self.work.sampler == "full":
            return itertools.repeat(self._of_nodes(steps[0]))
        makers = {"node": self._of_nodes, "edge": self._of_edges, "graph": self._of_graphs}
        return map(self._of_links if self.work.task in PAIRED else makers[self.work.task], steps)

    def _training(self, batches: Iterator[Batch]) -> Iterator[Step]:
        fastest = "fused" if torch.__version__ >= "2.4" else "foreach"
        optimiser = torch.optim.Adam(self.network.parameters(), self.work.lr, **{fastest: True})
        losses = {"class": functional.cross_entropy, "number": functional.mse_loss}
        losses["numbers"] = losses["number"]
        loss_of = losses.get(self.shape.target, functional.binary_cross_entropy_with_logits)

        def step(batch: Batch) -> Step:
            optimiser.zero_grad()
            with self._autocast():
                out = self.network(*batch[:3])
            loss = loss_of(out.float(), batch.truth)
            loss.backward()
            optimiser.step()
            return loss.detach(), *map(sum, zip(*map(self.size, batch.blocks), strict=True))

        return map(step, batches)

    def _inference(self) -> Iterator[Step]:
        self.network.eval().requires_grad_(False)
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
        count, x = self.nodes, None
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
