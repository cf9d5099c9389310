"""DGL, with its fused sampler and its stock layers."""

from typing import Any

import dgl
import torch
from dgl.nn import GATConv, GraphConv, SAGEConv
from torch import Tensor, nn

from benchmarks.systems.peer import Peer
from benchmarks.workloads import Job


class Heads(nn.Module):
    """Joins the heads of a `GATConv`, or in the last layer averages them."""

    def __init__(self, convolution: GATConv, last: bool) -> None:
        super().__init__()
        self.convolution, self.last = convolution, last

    def forward(self, block: Any, x: Tensor) -> Tensor:
        x = self.convolution(block, x)
        return x.mean(1) if self.last else x.flatten(1)


class DGL(Peer):
    def __init__(self, job: Job) -> None:
        dgl.utils.set_num_threads(job.threads)
        super().__init__(job)
        self._samplers: dict[tuple[int, ...], Any] = {}

    def graph_of(self, indptr: Tensor, indices: Tensor) -> Any:
        # Only attention on the whole graph reads edge ids, which take as much memory as the edges.
        numbered = self.work.model == "gat" and not self.trims
        arrays = indptr, indices, torch.arange(len(indices) * numbered, dtype=self.ids)
        return dgl.graph(("csc", arrays), num_nodes=len(indptr) - 1, idtype=self.ids)

    def sample(self, graph: Any, seeds: Tensor, fanout: list[int]) -> tuple[Tensor, list[Any]]:
        # A sampler keeps its relabelling table from one call to the next.
        if (key := tuple(fanout)) not in self._samplers:
            fused = self.ids == torch.int64  # With int32 ids, its blocks are corrupt.
            self._samplers[key] = dgl.dataloading.NeighborSampler(fanout[::-1], fused=fused)
        inputs, _, blocks = self._samplers[key].sample_blocks(graph, seeds)
        return inputs, blocks

    def induced(self, nodes: Tensor) -> Any:
        return self.graph.subgraph(nodes, store_ids=False)

    def whole(self, graph: Any) -> Any:
        return graph

    def size(self, block: Any) -> tuple[int, int]:
        return block.num_dst_nodes(), block.num_edges()

    def layer(self, inputs: int | None, outputs: int, last: bool) -> nn.Module:
        model, heads = self.work.model, self.work.heads
        if model == "gat":
            width = outputs if last else outputs // heads
            convolution = GATConv(inputs or outputs, width, heads, allow_zero_in_degree=True)
            if not inputs:
                convolution.fc = nn.Identity()
            return Heads(convolution, last)
        if model == "sage" and inputs:
            return SAGEConv(inputs, outputs, "mean")
        norm = "both" if model == "gcn" else "right"
        return GraphConv(inputs or outputs, outputs, norm, bool(inputs), allow_zero_in_degree=True)


prepared = DGL.prepared
