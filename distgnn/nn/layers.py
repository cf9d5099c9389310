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

MULTIPLY_ADDS_PER_READ = 10
"""What a matrix product gets done in the time that aggregation takes over one float."""


def glorot(inputs: int, outputs: int, *shape: int) -> nn.Parameter:
    bound = math.sqrt(6 / (inputs + outputs))
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def _aggregates_first(block: Block, weight: Tensor, reads_before: int, reads_after: int) -> bool:
    """`reads` are the floats that an edge costs, before the product and after it."""
    saved = (block.num_src - block.num_dst) * weight.numel() / MULTIPLY_ADDS_PER_READ
    return (block.num_edges + block.num_dst) * (reads_before - reads_after) <= saved


class GCNLayer(nn.Module):
    """Kipf and Welling 2017: `out_i = b + sum_j x_j W / sqrt((d_i + 1) (d_j + 1))`.

    `j` runs over `i` and its neighbours, and `d` is the stored degree. `weight` is
    [1, inputs, outputs].
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = glorot(inputs, outputs, 1, inputs, outputs)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, block: Block, x: Tensor, activation: Activation | None = None) -> Tensor:
        """From [sources, inputs] to [destinations, outputs], as in the other layers."""
        if _aggregates_first(block, self.weight, *self.weight.shape[1:]):
            summed = ops.aggregate(block, x, "gcn", "add")
            return ops.linear(summed, self.weight, self.bias, activation, last_use=True)
        summed = ops.aggregate(block, ops.linear(x, self.weight), "gcn", "add")
        return ops.activate(summed, self.bias, activation)


class SAGELayer(nn.Module):
    """Hamilton et al. 2017, with the mean: `out_i = b + x_i W_0 + mean_j(x_j) W_1`.

    `weight` is [2, inputs, outputs].
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = glorot(2 * inputs, outputs, 2, inputs, outputs)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, block: Block, x: Tensor, activation: Activation | None = None) -> Tensor:
        if _aggregates_first(block, self.weight, *self.weight.shape[1:]):
            both = ops.aggregate(block, x, "mean", "concat")
            weight = self.weight.flatten(0, 1)[None]
            return ops.linear(both, weight, self.bias, activation, last_use=True)
        both = ops.linear(x, self.weight.transpose(0, 1).flatten(1)[None])
        return ops.activate(ops.aggregate(block, both, "mean", "split"), self.bias, activation)


class GATLayer(nn.Module):
    """Veličković et al. 2018. For each head, with `z = x W`: `out_i = b + sum_j alpha_ij z_j`.

    `alpha_i` is the softmax of `leaky_relu(a_src . z_j + a_dst . z_i)` over `i` and its neighbours.
    The heads lie side by side and share the `outputs`; with `average` each has them all. `weight`
    is [heads, inputs, width], and `a_src` and `a_dst` are [heads, width].
    """

    def __init__(self, inputs: int, outputs: int, heads: int, average: bool = False) -> None:
        super().__init__()
        width, self.average = outputs if average else outputs // heads, average
        self.weight = glorot(inputs, heads * width, heads, inputs, width)
        self.a_src = glorot(heads, width, heads, width)
        self.a_dst = glorot(heads, width, heads, width)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, block: Block, x: Tensor, activation: Activation | None = None) -> Tensor:
        heads, inputs, width = self.weight.shape
        if _aggregates_first(block, self.weight, heads * inputs, heads * width):
            # With the weights folded into the attention vectors, scores come from `x` itself.
            a_src, a_dst = ((self.weight * a[:, None]).sum(2) for a in (self.a_src, self.a_dst))
            weight = self.weight.flatten(0, 1)[None] / heads if self.average else self.weight
            averaged = ops.attend(block, x, a_src, a_dst)
            return ops.linear(averaged, weight, self.bias, activation, last_use=True)
        z = ops.linear(x, self.weight.transpose(0, 1).flatten(1)[None])
        out = ops.attend(block, z, self.a_src, self.a_dst)
        if self.average:
            out = out.unflatten(1, (heads, width)).mean(1)
        return ops.activate(out, self.bias, activation)
