"""PyG's stock layers, on blocks from any sampler."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.index import index2ptr, ptr2index
from torch_geometric.nn import GATConv, SAGEConv, SimpleConv

from benchmarks.systems.peer import Peer
from benchmarks.workloads import Job


class Graph(NamedTuple):
    indptr: Tensor
    indices: Tensor


class Block(NamedTuple):
    adjacency: Any
    rows: int
    edges: int
    weights: tuple[Tensor, ...] = ()


class Bipartite(nn.Module):
    """A stock layer on a block."""

    def __init__(self, convolution: nn.Module) -> None:
        super().__init__()
        self.convolution = convolution

    def forward(self, block: Block, x: Tensor) -> Tensor:
        return self.convolution((x, x[: block.rows]), block.adjacency, *block.weights)


class GCN(nn.Module):
    """`GCNConv` takes no blocks, and always multiplies first. This does so only if that narrows."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.aggregate, self.linear = Bipartite(SimpleConv("sum")), nn.Linear(inputs, outputs)

    def forward(self, block: Block, x: Tensor) -> Tensor:
        if self.linear.out_features < self.linear.in_features:
            return self.aggregate(block, self.linear(x))
        return self.linear(self.aggregate(block, x))


class PyGLayers(Peer):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        if job.work.model == "gat":  # `GATConv` holds a message for each edge.
            self.piece_edges = (1 << 29) // job.work.hidden

    def graph_of(self, indptr: Tensor, indices: Tensor) -> Graph:
        return Graph(indptr, indices)

    def whole(self, graph: Graph) -> Block:
        count = len(graph.indptr) - 1
        return self.block(graph.indices, ptr2index(graph.indptr), (count, count))

    def block(self, src: Tensor, dst: Tensor, shape: tuple[int, int]) -> Block:
        """`dst` is sorted, and `shape` counts the destinations, then the sources."""
        form = self.job.setting.get("adjacency", "edge_index")
        if form == "edge_index" and self.work.model != "gcn":
            return Block(torch.stack([src, dst]), shape[0], len(src))
        indptr, weights = index2ptr(dst, shape[0]), None
        if self.work.model == "gcn":
            weights = (src.bincount()[src] * indptr.diff()[dst]).rsqrt().to(self.dtype)
        if form == "edge_index":
            return Block(torch.stack([src, dst]), shape[0], len(src), (weights,))
        if form == "csr":
            weights = torch.ones_like(src, dtype=self.dtype) if weights is None else weights
            adjacency = torch.sparse_csr_tensor(indptr, src, weights, shape)
        else:
            from torch_sparse import SparseTensor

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
