"""A batch's loss, as the module that DDP keeps in step."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.func import functional_call

from distgnn.ops.streams import Replay
from distgnn.sampling.sampler import Batch
from distgnn.tasks.node import NodeClassification


class Objective(nn.Module):
    """The sum over a worker's examples."""

    def __init__(self, model: nn.Module, task: NodeClassification) -> None:
        super().__init__()
        self.model, self.task = model, task

    def forward(self, batch: Batch) -> Tensor:
        return self.task.loss(batch.blocks[-1].dst_ids, self.model(*batch).float())


class Replayed(Objective):
    """For a `SteadySampler`'s batches: both passes are one replay, and only DDP's work is not."""

    def __init__(self, model: nn.Module, task: NodeClassification) -> None:
        super().__init__(model, task)
        self._weights = dict(model.named_parameters())
        self._replays: dict[Tensor, Replay[tuple[Tensor, Tensor]]] = {}

    def forward(self, batch: Batch) -> Tensor:
        place = batch.blocks[-1].dst_ids
        if place not in self._replays:
            other = next(iter(self._replays.values()), None)
            self._replays[place] = Replay(partial(self._passes, batch), place.device, other)
        return _Known.apply(*self._replays[place](), *self._weights.values())

    def _passes(self, batch: Batch) -> tuple[Tensor, Tensor]:
        # The parameters' own autograd nodes belong to a stream that is not being captured.
        weights = {name: value.detach().requires_grad_() for name, value in self._weights.items()}
        # What is derived here holds for this batch only.
        blocks = [replace(block, derived=dict(block.derived)) for block in batch.blocks]
        logits = functional_call(self.model, weights, (blocks, batch.x))
        loss = self.task.loss(blocks[-1].dst_ids, logits.float())
        gradients = torch.autograd.grad(loss, list(weights.values()))
        return loss.detach(), torch.cat([gradient.flatten() for gradient in gradients])


class _Known(Function):
    """A loss whose gradients have been computed already, and laid end to end."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: Tensor, *weights: Tensor) -> Tensor:
        ctx.gradients, ctx.shapes = gradients, [each.shape for each in weights]
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        parts = (ctx.gradients * grad).split([shape.numel() for shape in ctx.shapes])
        return None, None, *map(Tensor.view, parts, ctx.shapes)
