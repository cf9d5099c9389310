"""BatchNorm whose result does not depend on the number of workers."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import Function

from distgnn import group
from distgnn.ops import functional as ops
from distgnn.ops.block import Block
from distgnn.ops.reference import EPSILON
from distgnn.ops.streams import upload

MOMENTUM = 0.1


class BatchNorm(nn.Module):
    """Ioffe and Szegedy 2015, over the distinct nodes that any worker computes in this layer.

    In training all workers call it together. `mean` and `variance` are running ones, as in torch.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))

    def forward(self, block: Block, x: Tensor, gain: Tensor) -> Tensor:
        if not self.training:
            scale = gain * (self.variance + EPSILON).rsqrt()
            return torch.addcmul(-self.mean * scale, x, scale).to(x.dtype)
        out, (count, mean, variance) = ops.batch_norm(x, gain, _shares(block), _Total.apply)
        # Shares add up to a whole number, but for rounding.
        rate = MOMENTUM * (count > 1.5).float()
        self.mean.lerp_(mean.float(), rate)
        self.variance.lerp_((variance * count / (count - 1).clamp(min=1)).float(), rate)
        return out


def _shares(block: Block) -> Tensor | None:
    """One over the number of workers that have each destination."""
    if group.size() == 1:
        return None
    mine = block.dst_ids.numpy(force=True)
    everyone = np.sort(np.concatenate(group.from_all(mine)))
    copies = everyone.searchsorted(mine, "right") - everyone.searchsorted(mine)
    return upload(1 / torch.from_numpy(copies).float(), block.dst_ids.device)


class _Total(Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        return group.combine(values.clone(memory_format=torch.contiguous_format))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _Total.forward(ctx, grad)
