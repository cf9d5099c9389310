"""GCN, GraphSAGE and GAT layers.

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


class Convolution(nn.Module):
    """From [sources, inputs] to [destinations, outputs].

    Args:
        reads: the floats that an edge costs, before the product and after it.
        projected: the width of `project`'s result.
    """

    weight: nn.Parameter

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
        saved = (block.num_src - block.num_dst) * self.weight.numel() / MULTIPLY_ADDS_PER_READ
        return (block.num_edges + block.num_dst) * (self.reads[0] - self.reads[1]) <= saved

    @property
    def narrows(self) -> bool:
        """Whether `project` makes rows no wider, and cheaper to aggregate."""
        return self.projected <= self.weight.shape[1] and self.reads[1] < self.reads[0]

    def project(self, x: Input) -> Tensor:
        """The part of the layer that needs no neighbours."""
        if len(self.weight) == 1:  # DDP would warn of the gradient's strides.
            return ops.linear(x, self.weight)
        return ops.linear(x, self.weight.transpose(0, 1).flatten(1)[None])

    def combine(self, block: Block, z: Tensor, activation: Activation | None = None) -> Tensor:
        """The rest of the layer."""
        return ops.activate(self.aggregate_last(block, z), self.bias, activation)

    def aggregate_first(self, block: Block, x: Tensor) -> tuple[Tensor, Tensor]:
        """The destinations' rows, and the weights to multiply them by."""
        raise NotImplementedError

    def aggregate_last(self, block: Block, z: Tensor) -> Tensor:
        raise NotImplementedError


class GCNLayer(Convolution):
    """Kipf and Welling 2017: `out_i = b + sum_j x_j W / sqrt((d_i + 1) (d_j + 1))`.

    `j` runs over `i` and its neighbours, and `d` is the stored degree. `weight` is
    [1, inputs, outputs].
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(outputs, (inputs, outputs), outputs)
        self.weight = glorot(inputs, outputs, 1, inputs, outputs)

    def aggregate_first(self, block: Block, x: Tensor) -> tuple[Tensor, Tensor]:
        return ops.aggregate(block, x, "gcn", "add"), self.weight

    def aggregate_last(self, block: Block, z: Tensor) -> Tensor:
        return ops.aggregate(block, z, "gcn", "add")


class SAGELayer(Convolution):
    """Hamilton et al. 2017, with the mean: `out_i = b + x_i W_0 + mean_j(x_j) W_1`.

    `weight` is [2, inputs, outputs].
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(outputs, (inputs, outputs), 2 * outputs)
        self.weight = glorot(2 * inputs, outputs, 2, inputs, outputs)

    def aggregate_first(self, block: Block, x: Tensor) -> tuple[Tensor, Tensor]:
        return ops.aggregate(block, x, "mean", "concat"), self.weight.flatten(0, 1)[None]

    def aggregate_last(self, block: Block, z: Tensor) -> Tensor:
        return ops.aggregate(block, z, "mean", "split")


class GATLayer(Convolution):
    """Veličković et al. 2018. For each head, with `z = x W`: `out_i = b + sum_j alpha_ij z_j`.

    `alpha_i` is the softmax of `leaky_relu(a_src . z_j + a_dst . z_i)` over `i` and its neighbours.
    The heads lie side by side and share the `outputs`; with `average` each has them all. `weight`
    is [heads, inputs, width], and `a_src` and `a_dst` are [heads, width].
    """

    def __init__(self, inputs: int, outputs: int, heads: int, average: bool = False) -> None:
        width = outputs if average else outputs // heads
        super().__init__(outputs, (heads * inputs, heads * width), heads * width)
        self.average = average
        self.weight = glorot(inputs, heads * width, heads, inputs, width)
        self.a_src = glorot(heads, width, heads, width)
        self.a_dst = glorot(heads, width, heads, width)

    def aggregate_first(self, block: Block, x: Tensor) -> tuple[Tensor, Tensor]:
        # With the weights folded into the attention vectors, scores come from `x` itself.
        a_src, a_dst = ((self.weight * a[:, None]).sum(2) for a in (self.a_src, self.a_dst))
        weight = self.weight.flatten(0, 1)[None] / len(a_src) if self.average else self.weight
        return ops.attend(block, x, a_src, a_dst), weight

    def aggregate_last(self, block: Block, z: Tensor) -> Tensor:
        out = ops.attend(block, z, self.a_src, self.a_dst)
        return out.unflatten(1, self.a_src.shape).mean(1) if self.average else out
