"""What layers share.

A sum over neighbours commutes with a product by the weights, so each layer does first whichever is
cheaper on the block at hand. Aggregating first multiplies only the destinations' rows, and lets
the first layer read the feature table in place.
"""

import math

import torch
from torch import Tensor, nn

from distgnn.ops import functional as ops
from distgnn.ops.block import Activation, Block
from distgnn.ops.sparse import Input

MULTIPLY_ADDS_PER_READ = 10
"""What a matrix product gets done in the time that aggregation takes over one float."""


def glorot(inputs: int, outputs: int, *shape: int) -> nn.Parameter:
    bound = math.sqrt(6 / (inputs + outputs))
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def side_by_side(weight: Tensor) -> Tensor:
    """From [groups, inputs, outputs] to [1, inputs, groups * outputs]."""
    if len(weight) == 1:  # DDP would warn of the gradient's strides.
        return weight
    return weight.transpose(0, 1).flatten(1)[None]


class Dense(nn.Module):
    """`x W + b`. `weight` is [1, inputs, outputs]."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = glorot(inputs, outputs, 1, inputs, outputs)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Input, relu: bool = False) -> Tensor:
        activation = Activation.plain(len(x), self.bias.device) if relu else None
        return ops.linear(x, self.weight, self.bias, activation)


class Convolution(nn.Module):
    """From [sources, inputs] to [destinations, outputs].

    Args:
        reads: the floats that an edge costs, before the product and after it.
        projected: the width of `project`'s result.
    """

    weight: nn.Parameter
    products = 1
    """How often a destination's row meets the weights, if it is aggregated first."""

    def __init__(self, outputs: int, reads: tuple[int, int], projected: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.reads, self.projected = reads, projected

    def forward(self, block: Block, x: Input, activation: Activation | None = None) -> Tensor:
        if isinstance(x, Tensor) and self._aggregates_first(block):
            summed, weight = self.aggregate_first(block, x)
            return ops.linear(summed, weight, self.bias, activation, last_use=True)
        return self.combine(block, self.project(x), activation)

    def _aggregates_first(self, block: Block) -> bool:
        rows = block.num_src - self.products * block.num_dst
        saved = rows * self.weight.numel() / MULTIPLY_ADDS_PER_READ
        return (block.num_edges + block.num_dst) * (self.reads[0] - self.reads[1]) <= saved

    @property
    def narrows(self) -> bool:
        """Whether `project` makes rows no wider, and cheaper to aggregate."""
        return self.projected <= self.weight.shape[1] and self.reads[1] < self.reads[0]

    def project(self, x: Input) -> Tensor:
        """The part of the layer that needs no neighbours."""
        return ops.linear(x, side_by_side(self.weight))

    def combine(self, block: Block, z: Tensor, activation: Activation | None = None) -> Tensor:
        """The rest of the layer."""
        return ops.activate(self.aggregate_last(block, z), self.bias, activation)

    def aggregate_first(self, block: Block, x: Tensor) -> tuple[Tensor, Tensor]:
        """The destinations' rows, and the weights to multiply them by."""
        raise NotImplementedError

    def aggregate_last(self, block: Block, z: Tensor) -> Tensor:
        raise NotImplementedError
