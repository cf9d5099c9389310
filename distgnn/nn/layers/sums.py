"""Layers that aggregate neighbours by a fixed rule: GCN, GraphSAGE, GIN and all between."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from distgnn.nn.layers.base import Convolution, Dense, glorot, side_by_side
from distgnn.ops import functional as ops
from distgnn.ops.block import Activation, Block, Layout, Norm
from distgnn.ops.sparse import Input, dense


class SumLayer(Convolution):
    """`out_i = b + sum_j c_ij x_j W`, where `j` runs over `i` and its neighbours.

    With `separate` weights it runs over the neighbours only: `out_i = b + x_i W_0 + sum_j ... W_1`.
    `c_ij` is `scale` for the `sum`, one over the number of terms for the `mean`, and
    `1 / sqrt((d_i + 1) (d_j + 1))` if `symmetric`, where `d` is the stored degree. `weight` is
    [1 or 2, inputs, outputs].
    """

    def __init__(
        self, inputs: int, outputs: int, aggregator: str, separate: bool, scale: float = 1
    ) -> None:
        count = 1 + separate
        super().__init__(outputs, (inputs, outputs), count * outputs)
        self.weight = glorot(count * inputs, outputs, count, inputs, outputs)
        joint = {"mean": "joint mean", "symmetric": "gcn"}.get(aggregator, aggregator)
        self.norm: Norm = aggregator if separate else joint  # type: ignore[assignment]
        self.separate, self.scale = separate, scale

    def _scaled(self) -> Tensor:
        if self.scale == 1:
            return self.weight
        return torch.cat([self.weight[:-1], self.weight[-1:] * self.scale])

    def _stacked(self) -> Tensor:
        """For the own row and the neighbours' side by side."""
        return self._scaled().flatten(0, 1)[None] if self.separate else self._scaled()

    def project(self, x: Input) -> Tensor:
        return ops.linear(x, side_by_side(self._scaled()))

    def aggregate_first(self, block: Block, x: Tensor) -> tuple[Tensor, Tensor]:
        layout: Layout = "concat" if self.separate else "add"
        return ops.aggregate(block, x, self.norm, layout), self._stacked()

    def aggregate_last(self, block: Block, z: Tensor) -> Tensor:
        return ops.aggregate(block, z, self.norm, "split" if self.separate else "add")


class GCNLayer(SumLayer):
    """Kipf and Welling 2017."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, "symmetric", separate=False)


class SAGELayer(SumLayer):
    """Hamilton et al. 2017, with the mean."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, "mean", separate=True)


class MaxLayer(SumLayer):
    """A `SumLayer` with the largest value of each column, which commutes with no product."""

    narrows = False

    def forward(self, block: Block, x: Input, activation: Activation | None = None) -> Tensor:
        top = ops.maximum(block, dense(x), "concat" if self.separate else "add")
        return ops.linear(top, self._stacked(), self.bias, activation, last_use=True)


class Learned(nn.Module):
    """`relu(layer(relu(x U + c))) V + d`, less the half that is off.

    The layer's own weights complete both perceptrons, as in Deep Sets (Zaheer et al. 2017). GIN (Xu
    et al. 2019) is a shared sum with the perceptron `after` it.
    """

    narrows = False

    def __init__(
        self,
        make: Callable[[int, int], SumLayer],
        inputs: int,
        hidden: int,
        outputs: int,
        before: bool,
        after: bool,
    ) -> None:
        super().__init__()
        self.before = Dense(inputs, hidden) if before else None
        self.layer = make(hidden if before else inputs, hidden if after else outputs)
        self.after = Dense(hidden, outputs) if after else None

    def forward(self, block: Block, x: Input, activation: Activation | None = None) -> Tensor:
        if self.before is not None:
            x = self.before(x, relu=True)
        if self.after is None:
            return self.layer(block, x, activation)
        hidden = self.layer(block, x, Activation.plain(block.num_dst, block.dst_ids.device))
        return ops.linear(hidden, self.after.weight, self.after.bias, activation)
