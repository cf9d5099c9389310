"""A stack of layers."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from distgnn.nn.architecture import Architecture
from distgnn.nn.layers import Convolution, GATLayer, GCNLayer, SAGELayer, glorot
from distgnn.ops import functional as ops
from distgnn.ops.block import Activation, Block
from distgnn.ops.sparse import Input, dense


def _convolution(shape: Architecture, inputs: int, outputs: int, last: bool) -> Convolution:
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

    def forward(self, block: Block, x: Input) -> Tensor:
        if not self.shape.residual:
            return self._finish(block, partial(self.convolution, block, x))
        own = x.index_select(0, block.dst_rows)
        linked = dense(own) if self.link is None else ops.linear(own, self.link)
        return self._activate(block, self.convolution(block, x) + linked)

    @property
    def narrows(self) -> bool:
        """As for a `Convolution`, like `project` and `combine`. A link needs the input itself."""
        return self.convolution.narrows and not self.shape.residual

    @property
    def projected(self) -> int:
        return self.convolution.projected

    def project(self, x: Input) -> Tensor:
        return self.convolution.project(x)

    def combine(self, block: Block, z: Tensor) -> Tensor:
        return self._finish(block, partial(self.convolution.combine, block, z))

    def _finish(self, block: Block, convolve: Callable[[Activation | None], Tensor]) -> Tensor:
        if self.gain is None:
            return convolve(self._activation(block))
        return self._activate(block, convolve(None))

    def _activate(self, block: Block, out: Tensor) -> Tensor:
        if self.gain is not None:
            out = ops.layer_norm(out, self.gain)
        return ops.activate(out, self.shift, self._activation(block))

    def _activation(self, block: Block) -> Activation:
        return Activation(block.dst_ids, block.key, self.shape.dropout * self.training)


class Model(nn.Module):
    """Each of `layers` maps `(block, x)` to the next `x`; `widths` are those of every `x`."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.widths = [shape.inputs, *[shape.hidden] * (shape.layers - 1), shape.outputs]
        *hidden, last = pairwise(self.widths)
        self.layers = nn.ModuleList(Hidden(shape, *widths) for widths in hidden)
        self.layers.append(_convolution(shape, *last, last=True))

    def forward(self, blocks: Sequence[Block], x: Input) -> Tensor:
        for layer, block in zip(self.layers, blocks, strict=True):
            x = out = layer(block, x)
        return out
