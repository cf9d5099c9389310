"""A stack of layers."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from distgnn.nn.architecture import READOUTS, Architecture
from distgnn.nn.batch_norm import BatchNorm
from distgnn.nn.layers import (
    GATLayer,
    GATv2Layer,
    Learned,
    MaxLayer,
    ProductLayer,
    SumLayer,
    glorot,
)
from distgnn.nn.messages import Messages, NodeUpdate, Passed
from distgnn.ops import functional as ops
from distgnn.ops import reference
from distgnn.ops.block import Activation, Block
from distgnn.ops.sparse import Input, dense


def _convolution(shape: Architecture, inputs: int, outputs: int, received: int, last: bool) -> Any:
    if shape.kind == "mpnn":
        return NodeUpdate(inputs, outputs, received)
    if shape.attention in ("dot", "bilinear"):
        return ProductLayer(inputs, outputs, shape.heads, last, shape.attention == "bilinear")
    if shape.attention:
        kind = GATv2Layer if shape.attention == "mlp" else GATLayer
        return kind(inputs, outputs, shape.heads, last)
    make = partial(
        MaxLayer if shape.aggregator == "max" else SumLayer,
        aggregator=str(shape.aggregator),
        separate=shape.self_weight == "separate",
        scale=shape.sum_scale or 1,
    )
    if shape.learned == "none":
        return make(inputs, outputs)
    before, after = (shape.learned in (where, "both") for where in ("before", "after"))
    return Learned(make, inputs, shape.hidden, outputs, before, after)


class Hidden(nn.Module):
    """`dropout(relu(norm(convolution(x) + residual(x))))`, less the parts that are off.

    The residual link is the identity, or a linear map where the width changes.
    """

    def __init__(self, shape: Architecture, inputs: int, outputs: int, received: int = 0) -> None:
        super().__init__()
        self.shape = shape
        self.convolution = _convolution(shape, inputs, outputs, received, last=False)
        linked, normed = shape.residual and inputs != outputs, shape.layer_norm or shape.batch_norm
        self.link = glorot(inputs, outputs, 1, inputs, outputs) if linked else None
        self.gain = nn.Parameter(torch.ones(outputs)) if normed else None
        self.shift = nn.Parameter(torch.zeros(outputs)) if normed else None
        self.batch_norm = BatchNorm(outputs) if shape.batch_norm else None
        if shape.residual and not linked and shape.layers > 3:
            # Each layer adds to the sum, which would double many times over if all began in full.
            last = [p for name, p in self.convolution.named_parameters() if name.endswith("weight")]
            last[-1].data *= 2 / shape.layers
        if shape.batch_norm:
            # The norm undoes the last bias. Its gradient is only rounding, which Adam would follow.
            biases = [p for name, p in self.convolution.named_parameters() if name.endswith("bias")]
            biases[-1].requires_grad_(False)

    def forward(self, block: Block, x: Input, *received: Any) -> Tensor:
        if not self.shape.residual:
            return self._finish(block, lambda last: self.convolution(block, x, last, *received))
        x, own = ops.with_own(block, x)
        linked = dense(own) if self.link is None else ops.linear(own, self.link)
        return self._activate(block, ops.add(self.convolution(block, x, None, *received), linked))

    @property
    def narrows(self) -> bool:
        """As for a `Convolution`, like `project` and `combine`. A link needs the input itself."""
        return self.convolution.narrows and not self.shape.residual

    def combine(self, block: Block, z: Tensor) -> Tensor:
        return self._finish(block, partial(self.convolution.combine, block, z))

    def _finish(self, block: Block, convolve: Callable[[Activation | None], Tensor]) -> Tensor:
        if self.gain is None:
            return convolve(self._activation(block))
        return self._activate(block, convolve(None))

    def _activate(self, block: Block, out: Tensor) -> Tensor:
        if self.batch_norm is not None:
            out = self.batch_norm(block, out, self.gain)
        elif self.gain is not None:
            out = ops.layer_norm(out, self.gain)
        return ops.activate(out, self.shift, self._activation(block))

    def _activation(self, block: Block) -> Activation:
        return Activation(block.dst_ids, block.key, self.shape.dropout * self.training)


class Jumping(nn.Module):
    """Jumping Knowledge (Xu et al. 2018): a linear map of all layers' rows, or of their maximum.

    A map of rows that lie side by side is a sum of maps, so a node carries only the sum so far.
    """

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.adds, hidden, outputs = shape.jumping == "concat", shape.hidden, shape.outputs
        count = shape.layers if self.adds else 1
        self.weight = glorot(count * hidden, outputs, count, hidden, outputs)
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.width = outputs if self.adds else hidden

    def add(self, number: int, h: Tensor, jump: Tensor | None) -> Tensor:
        h = ops.linear(h, self.weight[number, None]) if self.adds else h
        return h if jump is None else h + jump if self.adds else torch.maximum(h, jump)

    def forward(self, jump: Tensor) -> Tensor:
        return jump + self.bias if self.adds else ops.linear(jump, self.weight, self.bias)


class State(NamedTuple):
    """What a layer gets. `jump` has rows for the first nodes only."""

    h: Input
    jump: Tensor | None = None
    passed: Passed = Passed()


class Model(nn.Module):
    """If `watch` is set, it is called with each layer's number, block and output."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.shape, self.widths = shape, shape.widths
        self.watch: Callable[[int, Block, Tensor], None] | None = None
        self.messages = None
        if shape.kind == "mpnn":
            self.messages = Messages(shape, self.widths[:-1], shape.head in READOUTS)
        received = self.messages.widths if self.messages else [0] * shape.layers
        *hidden, end = ((*w, r) for w, r in zip(pairwise(self.widths), received, strict=True))
        self.layers = nn.ModuleList(Hidden(shape, *widths) for widths in hidden)
        # Unless another linear map follows, the last layer's output is the answer.
        bare = not (shape.jumping or shape.head in ("edge", *READOUTS))
        self.layers.append(_convolution(shape, *end, last=True) if bare else Hidden(shape, *end))
        self.jumping = Jumping(shape) if shape.jumping else None

    def forward(self, blocks: Sequence[Block], x: Input, members: Block | None = None) -> Tensor:
        """`members` lists each graph's rows as its edges, in a batch of whole graphs."""
        if self.training and self.shape.input_dropout:
            first: Any = blocks[0]
            x = reference.drop(
                x, Activation(first.src_ids, first.key + 1, self.shape.input_dropout)
            )
        state, seeds = State(x), blocks[-1].num_dst
        for number, block in zip(range(len(self.layers)), blocks, strict=True):
            state = self.step(number, block, state, seeds, members)
        return self.result(state)

    def step(
        self, number: int, block: Block, state: State, seeds: int, members: Block | None = None
    ) -> State:
        """One layer. Only its first `seeds` destinations get a result in the end."""
        (x, jump, passed), layer, more = state, self.layers[number], list[Any]()
        if self.messages:
            received, passed = self.messages(block, x, passed, members)
            more = [*received] if isinstance(layer, Hidden) else [None, *received]
        h = layer(block, x, *more)
        if self.watch:
            self.watch(number, block, h)
        if self.jumping:
            h, first = ops.fork(h, seeds)
            jump = self.jumping.add(number, first, None if jump is None else jump[:seeds])
        return State(h, jump, passed)

    def result(self, state: State) -> Tensor:
        return self.jumping(state.jump) if self.jumping else state.h  # type: ignore[return-value]
