"""DGL, with its fused sampler, its stock layers, and its fused ops where it has no such layer."""

from typing import Any

import dgl
import torch
from dgl import function, ops
from dgl.nn import GATConv, GATv2Conv, GraphConv, SAGEConv
from torch import Tensor, nn

from benchmarks.systems.network import Product, first_rows
from benchmarks.systems.peer import Examples, Peer
from benchmarks.workloads import Job


class Heads(nn.Module):
    """Joins the heads of an attention layer, or in the last layer averages them."""

    def __init__(self, convolution: nn.Module, last: bool) -> None:
        super().__init__()
        self.convolution, self.last = convolution, last

    def forward(self, block: Any, x: Tensor) -> Tensor:
        # Given one table, `GATv2Conv` would compute a query for every source too.
        paired = isinstance(self.convolution, GATv2Conv)
        x = self.convolution(block, (x, first_rows(x, block.num_dst_nodes())) if paired else x)
        return x.mean(1) if self.last else x.flatten(1)


class DotGat(nn.Module):
    """The ops of `DotGatConv`, which has no matrix between the two ends."""

    def __init__(self, inputs: int, width: int, heads: int, bilinear: bool) -> None:
        super().__init__()
        self.fc, self.heads = nn.Linear(inputs, heads * width, bias=False), (heads, width)
        self.matrix = nn.Parameter(torch.eye(width).repeat(heads, 1, 1)) if bilinear else None

    def forward(self, block: Any, x: Tensor) -> Tensor:
        z = self.fc(x).unflatten(1, self.heads)
        queries = first_rows(z, block.num_dst_nodes())
        if self.matrix is not None:
            queries = torch.einsum("nhi,hij->nhj", queries, self.matrix).contiguous()
        scores = ops.u_dot_v(block, z, queries) / self.heads[1] ** 0.5
        return ops.u_mul_e_sum(block, z, ops.edge_softmax(block, scores))


class Separate(nn.Module):
    """`SAGEConv` with a plain sum or maximum, which it lacks. A sum is narrowed first."""

    def __init__(self, inputs: int, outputs: int, aggregator: str) -> None:
        super().__init__()
        self.own, self.others = nn.Linear(inputs, outputs), nn.Linear(inputs, outputs, bias=False)
        self.aggregator, self.narrows = aggregator, aggregator == "sum" and outputs < inputs

    def forward(self, block: Any, x: Tensor) -> Tensor:
        with block.local_scope():
            block.srcdata["h"] = self.others(x) if self.narrows else x
            block.update_all(
                function.copy_u("h", "m"), getattr(function, self.aggregator)("m", "a")
            )
            found = block.dstdata["a"]
        return self.own(x[: len(found)]) + (found if self.narrows else self.others(found))


class GIN(nn.Module):
    """The ops of `GINConv`, less its product by `1 + eps`, which is 1."""

    def __init__(self, linear: nn.Module) -> None:
        super().__init__()
        self.linear = linear

    def forward(self, block: Any, x: Tensor) -> Tensor:
        return self.linear(ops.copy_u_sum(block, x) + first_rows(x, block.num_dst_nodes()))


class DGL(Peer):
    def __init__(self, job: Job) -> None:
        dgl.utils.set_num_threads(job.threads)
        super().__init__(job)
        self._samplers: dict[tuple[int, ...], Any] = {}

    def graph_of(self, indptr: Tensor, indices: Tensor) -> Any:
        # Edge ids take as much memory as the edges. Without them, a sampler gives positions.
        numbered = (self.work.model == "gat" or self.reads_edges) and not self.trims
        arrays = indptr, indices, torch.arange(len(indices) * numbered, dtype=self.ids)
        return dgl.graph(("csc", arrays), num_nodes=len(indptr) - 1, idtype=self.ids)

    def sample(
        self, graph: Any, seeds: Tensor, fanout: list[int], excluded: Tensor | None = None
    ) -> tuple[Tensor, list[Any]]:
        # A sampler keeps its relabelling table from one call to the next.
        if (key := tuple(fanout)) not in self._samplers:
            fused = self.ids == torch.int64  # With int32 ids, its blocks are corrupt.
            self._samplers[key] = dgl.dataloading.NeighborSampler(fanout[::-1], fused=fused)
        inputs, _, blocks = self._samplers[key].sample_blocks(graph, seeds, excluded)
        return inputs, blocks

    def sample_without(self, seeds: Tensor, edges: Examples) -> tuple[Tensor, list[Any]]:
        """As `as_edge_prediction_sampler` does, less its graphs of pairs and table of reverses."""
        return self.sample(self.graph, seeds, self.work.fanout, edges["places"].flatten())

    def induced(self, nodes: Tensor) -> Any:
        return self.graph.subgraph(nodes, store_ids=self.reads_edges)

    def whole(self, graph: Any) -> Any:
        return graph

    def size(self, block: Any) -> tuple[int, int]:
        return block.num_dst_nodes(), block.num_edges()

    def layer(self, inputs: int | None, outputs: int, last: bool) -> nn.Module:
        if self.shape.attention:
            return Heads(self._attention(inputs, outputs, last), last)
        aggregator, separate = self.shape.aggregator, self.shape.self_weight == "separate"
        if aggregator == "symmetric" or (separate and not inputs):
            norm = {"symmetric": "both", "mean": "right", "sum": "none"}[aggregator]
            widths = inputs or outputs, outputs
            return GraphConv(*widths, norm, bool(inputs), allow_zero_in_degree=True)
        if aggregator == "mean":
            convolution = SAGEConv(inputs or outputs, outputs, "mean" if separate else "gcn")
            if not inputs:
                convolution.fc_neigh = nn.Identity()
            return convolution
        if separate:
            return Separate(inputs, outputs, aggregator)
        return GIN(nn.Linear(inputs, outputs) if inputs else nn.Identity())

    def _attention(self, inputs: int | None, outputs: int, last: bool) -> nn.Module:
        score, heads = self.shape.attention, self.shape.heads
        sizes = inputs or outputs, outputs if last else outputs // heads, heads
        if score == "mlp":
            convolution = GATv2Conv(*sizes, allow_zero_in_degree=True)
            convolution.fc_src, convolution.fc_dst = (
                Product(inputs, sizes[1] * heads, bias=False) for _ in range(2)
            )
            return convolution
        if score == "additive":
            convolution = GATConv(*sizes, allow_zero_in_degree=True)
        else:
            convolution = DotGat(*sizes, score == "bilinear")
        if not inputs:
            convolution.fc = nn.Identity()
        return convolution

    def edge_features(self, block: Any) -> Tensor:
        return self.edge_table.index_select(0, block.edata[dgl.EID])

    def add_ends(self, block: Any, src: Tensor, dst: Tensor) -> Tensor:
        return ops.u_add_v(block, src, dst)

    def mean_of_edges(self, block: Any, edges: Tensor) -> Tensor:
        return ops.copy_e_mean(block, edges)

    def pool(self, x: Tensor, sizes: Tensor, reduce: str) -> Tensor:
        return ops.segment_reduce(sizes, x, reduce)

    def softmax(self, scores: Tensor, sizes: Tensor) -> Tensor:
        return ops.segment_softmax(sizes, scores)


prepared = DGL.prepared
