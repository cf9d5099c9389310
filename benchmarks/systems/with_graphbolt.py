"""GraphBolt's graph and sampler, with DGL's layers."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from dgl import graphbolt
from torch import Tensor
from torch.utils.data import IterDataPipe

from benchmarks.systems.peer import Examples
from benchmarks.systems.with_dgl import DGL
from benchmarks.workloads import Job


class Feed(IterDataPipe):
    """Stands in for `ItemSampler`, so that the seeds are those of the other systems."""

    def __init__(self) -> None:
        self.waiting: deque[Tensor] = deque()

    def __iter__(self) -> Iterator[graphbolt.MiniBatch]:
        while True:
            yield graphbolt.MiniBatch(seed_nodes=self.waiting.popleft())


class GraphBolt(DGL):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._feed = Feed()
        self._sampled = iter(self._feed.sample_neighbor(self.graph, job.work.fanout[::-1]))

    def graph_of(self, indptr: Tensor, indices: Tensor) -> Any:
        return graphbolt.fused_csc_sampling_graph(indptr, indices)

    def sample(self, graph: Any, seeds: Tensor, fanout: list[int]) -> tuple[Tensor, list[Any]]:
        batch = self._drawn(seeds)
        return batch.input_nodes, batch.blocks

    def sample_without(self, seeds: Tensor, edges: Examples) -> tuple[Tensor, list[Any]]:
        batch = self._drawn(seeds)
        batch.node_pairs = edges["src"], edges["dst"]
        batch = graphbolt.exclude_seed_edges(batch, include_reverse_edges=True)
        return batch.input_nodes, batch.blocks

    def _drawn(self, seeds: Tensor) -> graphbolt.MiniBatch:
        self._feed.waiting.append(seeds)
        return next(self._sampled)


prepared = GraphBolt.prepared
