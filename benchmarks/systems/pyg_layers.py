"""PyG's stock layers, on blocks from any sampler."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.index import index2ptr, ptr2index
from torch_geometric.nn import GATConv, GATv2Conv, GINConv, SAGEConv, SimpleConv
from torch_geometric.utils import scatter, softmax

from benchmarks.systems.network import Product, first_rows
from benchmarks.systems.peer import Peer
from benchmarks.workloads import Job


class Graph(NamedTuple):
    indptr: Tensor
    indices: Tensor
    ids: Tensor | None = None


class Block(NamedTuple):
    """`ids` begin with those of its edges, if their features are read."""

    adjacency: Any
    rows: int
    edges: int
    weights: tuple[Tensor, ...] = ()
    ids: Tensor | None = None


class Bipartite(nn.Module):
    """A stock layer on a block."""

    def __init__(self, convolution: nn.Module) -> None:
        super().__init__()
        self.convolution = convolution

    def forward(self, block: Block, x: Tensor) -> Tensor:
        return self.convolution((x, first_rows(x, block.rows)), block.adjacency, *block.weights)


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
        return self.block(graph.indices, ptr2index(graph.indptr), (count, count), graph.ids)

    def block(
        self, src: Tensor, dst: Tensor, shape: tuple[int, int], ids: Tensor | None = None
    ) -> Block:
        """`dst` is sorted, and `shape` counts the destinations, then the sources."""
        form = self.job.setting.get("adjacency", "edge_index")
        if form == "edge_index" and self.work.model != "gcn":
            return Block(torch.stack([src, dst]), shape[0], len(src), ids=ids)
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
        shape, heads = self.shape, self.shape.heads
        if shape.attention:
            sizes = inputs or outputs, outputs if last else outputs // heads, heads, not last
            kind = {"additive": GATConv, "mlp": GATv2Conv}[shape.attention]
            convolution = kind(*sizes, add_self_loops=False)
            if kind is GATv2Conv:
                convolution.lin_l, convolution.lin_r = (
                    Product(inputs, sizes[1] * heads, bias=False) for _ in range(2)
                )
            elif not inputs:
                convolution.lin = nn.Identity()
            return Bipartite(convolution)
        if shape.aggregator == "symmetric":
            return GCN(inputs, outputs) if inputs else Bipartite(SimpleConv("sum"))
        if shape.self_weight == "shared":
            return Bipartite(GINConv(nn.Linear(inputs, outputs) if inputs else nn.Identity()))
        aggregator = shape.aggregator
        return Bipartite(
            SAGEConv(inputs, outputs, aggregator) if inputs else SimpleConv(aggregator)
        )

    def edge_features(self, block: Block) -> Tensor:
        return self.edge_table.index_select(0, block.ids[: block.edges])

    def add_ends(self, block: Block, src: Tensor, dst: Tensor) -> Tensor:
        return src.index_select(0, block.adjacency[0]).add_(dst.index_select(0, block.adjacency[1]))

    def mean_of_edges(self, block: Block, edges: Tensor) -> Tensor:
        return scatter(edges, block.adjacency[1], 0, block.rows, "mean")

    def pool(self, x: Tensor, sizes: Tensor, reduce: str) -> Tensor:
        """As `global_add_pool` and `global_mean_pool`."""
        return scatter(x, torch.repeat_interleave(sizes), 0, len(sizes), reduce)

    def softmax(self, scores: Tensor, sizes: Tensor) -> Tensor:
        return softmax(scores, torch.repeat_interleave(sizes), num_nodes=len(sizes))
