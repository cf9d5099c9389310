"""A stack of layers."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from distgnn.nn.architecture import Architecture
from distgnn.nn.layers import GATLayer, GCNLayer, SAGELayer, glorot
from distgnn.ops import functional as ops
from distgnn.ops.block import Activation, Block


def _convolution(shape: Architecture, inputs: int, outputs: int, last: bool) -> nn.Module:
    if shape.kind == "gat":
        return GATLayer(inputs, outputs, shape.heads, average=last)
    return {"gcn": GCNLayer, "sage": SAGELayer}[shape.kind](inputs, outputs)


class Hidden(nn.Module):
    """`dropout(relu(layer_norm(convolution(x) + residual(x))))`, less the parts that are off.

    The residual link is the identity, or a linear map where the width changes.
    """

    def __init__(self, shape: Architecture, inputs: int, outputs: int) -> None:
        super().__init__()
        self.shape = shape
        self.convolution = _convolution(shape, inputs, outputs, last=False)
        linked = shape.residual and inputs != outputs
        self.link = glorot(inputs, outputs, 1, inputs, outputs) if linked else None
        self.gain = nn.Parameter(torch.ones(outputs)) if shape.layer_norm else None
        self.shift = nn.Parameter(torch.zeros(outputs)) if shape.layer_norm else None

    def forward(self, block: Block, x: Tensor) -> Tensor:
        activation = Activation(block.dst_ids, block.key, self.shape.dropout * self.training)
        if not self.shape.residual and self.gain is None:
            return self.convolution(block, x, activation)
        out = self.convolution(block, x)
        if self.shape.residual:
            own = x.index_select(0, block.dst_rows)
            out = out + (own if self.link is None else ops.linear(own, self.link))
        if self.gain is not None:
            out = ops.layer_norm(out, self.gain)
        return ops.activate(out, self.shift, activation)


class Model(nn.Module):
    """Each of `layers` maps `(block, x)` to the next `x`; `widths` are those of every `x`."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.widths = [shape.inputs, *[shape.hidden] * (shape.layers - 1), shape.outputs]
        *hidden, last = pairwise(self.widths)
        self.layers = nn.ModuleList(Hidden(shape, *widths) for widths in hidden)
        self.layers.append(_convolution(shape, *last, last=True))

    def forward(self, blocks: Sequence[Block], x: Tensor) -> Tensor:
        for layer, block in zip(self.layers, blocks, strict=True):
            x = layer(block, x)
        return x
