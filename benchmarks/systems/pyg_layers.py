"""PyG, with pyg-lib's samplers. Each layer computes only the rows that the next one reads."""

import itertools
from typing import Any, NamedTuple

import pyg_lib
import torch
from torch import Tensor, nn
from torch_geometric.index import index2ptr, ptr2index
from torch_geometric.nn import GATConv, SAGEConv, SimpleConv
from torch_sparse import SparseTensor

from benchmarks.systems.peer import Peer
from benchmarks.workloads import Job


class Graph(NamedTuple):
    indptr: Tensor
    indices: Tensor


class Block(NamedTuple):
    adjacency: Any
    rows: int
    edges: int


class Bipartite(nn.Module):
    """A stock layer on a block."""

    def __init__(self, convolution: nn.Module) -> None:
        super().__init__()
        self.convolution = convolution

    def forward(self, block: Block, x: Tensor) -> Tensor:
        return self.convolution((x, x[: block.rows]), block.adjacency)


class GCN(nn.Module):
    """`GCNConv` takes no blocks, and always multiplies first. This does so only if that narrows."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.aggregate, self.linear = Bipartite(SimpleConv("sum")), nn.Linear(inputs, outputs)

    def forward(self, block: Block, x: Tensor) -> Tensor:
        if self.linear.out_features < self.linear.in_features:
            return self.aggregate(block, self.linear(x))
        return self.linear(self.aggregate(block, x))


class PyG(Peer):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        if job.work.model == "gat":  # `GATConv` holds a message for each edge.
            self.piece_edges = (1 << 29) // job.work.hidden

    def graph_of(self, indptr: Tensor, indices: Tensor) -> Graph:
        return Graph(indptr, indices)

    def sample(self, graph: Graph, seeds: Tensor, fanout: list[int]) -> tuple[Tensor, list[Block]]:
        src, dst, inputs, _, nodes, edges = pyg_lib.sampler.neighbor_sample(
            graph.indptr, graph.indices, seeds, fanout, csc=True, return_edge_id=False
        )
        shapes = itertools.pairwise(itertools.accumulate(nodes))
        blocks = [
            self._block(src[:count], dst[:count], shape)
            for count, shape in zip(itertools.accumulate(edges), shapes, strict=True)
        ]
        return inputs, blocks[::-1]

    def induced(self, nodes: Tensor) -> Graph:
        indptr, indices, _ = pyg_lib.sampler.subgraph(*self.graph, nodes, return_edge_id=False)
        return self.graph_of(indptr, indices)

    def whole(self, graph: Graph) -> Block:
        count = len(graph.indptr) - 1
        return self._block(graph.indices, ptr2index(graph.indptr), (count, count))

    def _block(self, src: Tensor, dst: Tensor, shape: tuple[int, int]) -> Block:
        """`dst` is sorted, and `shape` counts the destinations, then the sources."""
        if self.work.model == "gat":
            return Block(torch.stack([src, dst]), shape[0], len(src))
        indptr, weights = index2ptr(dst, shape[0]), None
        if self.work.model == "gcn":
            weights = (src.bincount()[src] * indptr.diff()[dst]).rsqrt().to(self.dtype)
        if self.job.setting["adjacency"] == "csr":
            weights = torch.ones(len(src), dtype=self.dtype) if weights is None else weights
            adjacency = torch.sparse_csr_tensor(indptr, src, weights, shape)
        else:
            adjacency = SparseTensor(
                dst, indptr, src, weights, shape, is_sorted=True, trust_data=True
            )
        return Block(adjacency, shape[0], len(src))

    def size(self, block: Block) -> tuple[int, int]:
        return block.rows, block.edges

    def layer(self, inputs: int | None, outputs: int, last: bool) -> nn.Module:
        model, heads = self.work.model, self.work.heads
        if model == "gat":
            width = outputs if last else outputs // heads
            convolution = GATConv(inputs or outputs, width, heads, not last, add_self_loops=False)
            if not inputs:
                convolution.lin = nn.Identity()
            return Bipartite(convolution)
        if not inputs:
            return Bipartite(SimpleConv("sum" if model == "gcn" else "mean"))
        return GCN(inputs, outputs) if model == "gcn" else Bipartite(SAGEConv(inputs, outputs))


prepared = PyG.prepared
