"""Layers that weigh neighbours by attention."""

import torch
from torch import Tensor, nn

from distgnn.nn.layers.base import Convolution, glorot, side_by_side
from distgnn.ops import functional as ops
from distgnn.ops.block import Activation, Block
from distgnn.ops.sparse import Input


class Attention(Convolution):
    """For each head, with `z = x W`: `out_i = b + sum_j alpha_ij z_j`.

    `alpha_i` is the softmax of a score, over `i` and its neighbours. The heads lie side by side and
    share the `outputs`; with `average` each has them all. `weight` is [heads, inputs, width].
    """

    def __init__(self, inputs: int, outputs: int, heads: int, average: bool) -> None:
        width = outputs if average else outputs // heads
        super().__init__(outputs, (heads * inputs, heads * width), heads * width)
        self.average, self.heads = average, (heads, width)
        self.weight = glorot(inputs, heads * width, heads, inputs, width)

    def _joining_weight(self) -> Tensor:
        return self.weight.flatten(0, 1)[None] / len(self.weight) if self.average else self.weight

    def _joined(self, out: Tensor) -> Tensor:
        return out.unflatten(1, self.heads).mean(1) if self.average else out


class GATLayer(Attention):
    """Veličković et al. 2018: the score is `leaky_relu(a_src . z_j + a_dst . z_i)`."""

    def __init__(self, inputs: int, outputs: int, heads: int, average: bool = False) -> None:
        super().__init__(inputs, outputs, heads, average)
        self.a_src = glorot(*self.heads, *self.heads)
        self.a_dst = glorot(*self.heads, *self.heads)

    def aggregate_first(self, block: Block, x: Tensor) -> tuple[Tensor, Tensor]:
        # With the weights folded into the attention vectors, scores come from `x` itself.
        a_src, a_dst = ((self.weight * a[:, None]).sum(2) for a in (self.a_src, self.a_dst))
        return ops.attend(block, x, a_src, a_dst), self._joining_weight()

    def aggregate_last(self, block: Block, z: Tensor) -> Tensor:
        return self._joined(ops.attend(block, z, self.a_src, self.a_dst))


class ProductLayer(Attention):
    """The score is `z_i M . z_j / sqrt(width)`.

    `matrix` is `M`, [heads, width, width]. It starts as the identity, and stays that unless the
    score is `bilinear`.
    """

    products = 3

    def __init__(
        self, inputs: int, outputs: int, heads: int, average: bool = False, bilinear: bool = False
    ) -> None:
        super().__init__(inputs, outputs, heads, average)
        identity = torch.eye(self.heads[1]).repeat(heads, 1, 1)
        self.matrix = nn.Parameter(identity) if bilinear else None

    def aggregate_first(self, block: Block, x: Tensor) -> tuple[Tensor, Tensor]:
        # A query that is multiplied back by the weights meets `x` itself.
        back = self.weight.mT if self.matrix is None else self.matrix @ self.weight.mT
        x, own = ops.with_own(block, x)
        queries = ops.linear(self.project(own), back * self.heads[1] ** -0.5)
        queries = queries.unflatten(1, self.weight.shape[:2])
        return ops.attend_to(block, x, queries, None), self._joining_weight()

    def aggregate_last(self, block: Block, z: Tensor) -> Tensor:
        (z, own), scale = ops.with_own(block, z), self.heads[1] ** -0.5
        queries = own * scale if self.matrix is None else ops.linear(own, self.matrix * scale)
        return self._joined(ops.attend_to(block, z, queries.unflatten(1, self.heads), None))


class GATv2Layer(Attention):
    """Brody et al. 2022: the score is `a . leaky_relu(z_j + x_i Q)`. `query` is `Q`, like `W`."""

    narrows = False

    def __init__(self, inputs: int, outputs: int, heads: int, average: bool = False) -> None:
        super().__init__(inputs, outputs, heads, average)
        self.query = glorot(inputs, self.projected, *self.weight.shape)
        self.a = glorot(*self.heads, *self.heads)

    def forward(self, block: Block, x: Input, activation: Activation | None = None) -> Tensor:
        x, own = ops.with_own(block, x)
        queries = ops.linear(own, side_by_side(self.query)).unflatten(1, self.heads)
        out = ops.attend_to(block, self.project(x), queries, self.a)
        return ops.activate(self._joined(out), self.bias, activation)
