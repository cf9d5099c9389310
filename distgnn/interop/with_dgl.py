"""Our blocks as DGL's, and a DGL model with `forward(blocks, x)`."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

import dgl
import torch
from dgl.heterograph import DGLBlock
from dgl.heterograph_index import create_unitgraph_from_csr
from dgl.nn import GraphConv
from torch import Tensor, nn

from distgnn.errors import UserError
from distgnn.interop.adapter import Adapter, swapped
from distgnn.interop.edges import gcn_weights
from distgnn.ops import functional as ops
from distgnn.ops.block import Block


def to_dgl(block: Block, self_loops: bool, gcn: bool) -> Any:
    """With `edata["weight"]` if the graph has weights and, if asked, `edata["gcn"]`.

    That is each edge's share in GCN's sum, under the degrees of the whole graph.
    """
    indptr, device = block.indptr, block.indptr.device
    columns: dict[str, tuple[Tensor, Tensor]] = {"src": (block.indices, block.dst_rows)}
    if block.weights is not None:
        columns["weight"] = block.weights, block.weights.new_ones(block.num_dst)
    if gcn:
        columns["gcn"] = gcn_weights(block)
    if self_loops:
        indptr = indptr + torch.arange(block.num_dst + 1, device=device)
        places = torch.arange(1, block.num_edges + 1, device=device) + block.edge_dst()
    data = {}
    for name, (values, own) in columns.items():
        if self_loops:
            merged = values.new_empty(len(values) + len(own))
            values = merged.index_copy_(0, places, values).index_copy_(0, indptr[:-1], own)
        data[name] = values
    # Without the edges' ids, DGL would number them anew in each of its other layouts.
    csc = indptr, data.pop("src").long(), torch.arange(int(indptr[-1]), device=device)
    # `dgl.create_block` checks every id and builds two graphs, which shows in a small model's step.
    sizes, layouts = (2, block.num_src, block.num_dst), ["coo", "csr", "csc"]
    index = create_unitgraph_from_csr(*sizes, *csc, layouts, transpose=True)
    made = DGLBlock(index, (["_N"], ["_N"]), ["_E"])
    made.edata.update(data)
    if block.src_ids is not None:
        made.srcdata[dgl.NID], made.dstdata[dgl.NID] = block.src_ids.long(), block.dst_ids.long()
    return made


class DGLAdapter(Adapter):
    """`GraphConv` gets stored degrees. Blocks have self-loops if a layer counts on them."""

    form = "dgl"

    def __init__(self, module: nn.Module, inputs: int) -> None:
        super().__init__(module, inputs)
        if next(iter(inspect.signature(module.forward).parameters)) in ("g", "graph"):
            raise UserError(
                "its forward takes one graph. Let it take `blocks`, and give each layer its own, "
                "as in DGL's examples of sampling"
            )
        self.self_loops = any(hasattr(part, "_allow_zero_in_degree") for part in module.modules())
        layers = [part for part in module.modules() if type(part).forward is GraphConv.forward]
        if any(layer._norm == "left" for layer in layers):
            raise UserError("GraphConv(norm='left') needs out-degrees, which a store lacks")
        self.gcn = [layer for layer in layers if layer._norm == "both"]
        dgl.utils.set_num_threads(torch.get_num_threads())

    def call(self, blocks: Sequence[Block], x: Tensor) -> Any:
        made = [to_dgl(block, self.self_loops, bool(self.gcn)) for block in blocks]
        made[0].srcdata["feat"] = x
        ours = {id(graph): block for graph, block in zip(made, blocks, strict=True)}
        changes: list[tuple[Any, str, Any]] = [(layer, "_norm", "none") for layer in self.gcn]
        changes += [(layer, "forward", partial(_gcn, layer, ours)) for layer in self.gcn]
        with swapped(changes):
            return self.module(made, x)


def _gcn(
    layer: Any,
    ours: dict[int, Block],
    graph: Any,
    feat: Any,
    weight: Any = None,
    edge_weight: Any = None,
) -> Any:
    block, shares = ours.get(id(graph)), graph.edata["gcn"]
    plain = weight is None and edge_weight is None and layer.weight is not None
    if block and plain and isinstance(feat, Tensor) and feat.dim() == 2:
        # DGL's sum is much slower with a weight for each edge than without.
        narrows = layer.weight.shape[1] < layer.weight.shape[0]
        out = ops.aggregate(block, feat @ layer.weight if narrows else feat, "gcn", "add")
        out = out if narrows else out @ layer.weight
        out = out if layer.bias is None else out + layer.bias
        return layer._activation(out) if layer._activation else out
    if edge_weight is not None:
        shares = shares * edge_weight.flatten() / graph.edata.get("weight", 1)
    return type(layer).forward(layer, graph, feat, weight, shares)
