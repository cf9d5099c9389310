"""A model's layers one by one, each from a table of rows to the next, for layer-wise inference."""

from typing import Any

import torch
from torch import Tensor

from distgnn.nn.messages import Passed
from distgnn.nn.model import Hidden, Model, State
from distgnn.ops.block import Block
from distgnn.ops.sparse import Input


class Stage:
    """Whatever else a node carries from layer to layer lies after its own row.

    Attributes:
        width: of its output.
        in_place: whether it may be given a whole table. If not, destinations must come first.
        narrows: whether to `project` every row first, to the width `projected`, and then `combine`.
    """

    def __init__(self, model: Model, number: int) -> None:
        self._model, self._number, layer = model, number, model.layers[number]
        self._layer: Any = layer
        self._convolution: Any = layer.convolution if isinstance(layer, Hidden) else layer
        self._last, self._parts = number == len(model.layers) - 1, _widths(model, number)
        self.width = model.shape.outputs if self._last else sum(_widths(model, number + 1))
        self.in_place = model.shape.in_place and len(self._parts) == 1
        self.narrows = bool(layer.narrows) and not model.jumping

    @property
    def projected(self) -> int:
        return self._convolution.projected

    def project(self, x: Input) -> Tensor:
        return self._convolution.project(x)

    def combine(self, block: Block, z: Tensor) -> Tensor:
        h = self._layer.combine(block, z)
        if self._model.watch:
            self._model.watch(self._number, block, h)
        return h

    def __call__(self, block: Block, x: Input) -> Tensor:
        model, state = self._model, State(x)
        if isinstance(x, Tensor) and self._number:
            h, *rest = x.split(self._parts, 1)
            state = State(h, rest.pop(0) if model.jumping else None, Passed(tuple(rest)))
        state = model.step(self._number, block, state, block.num_dst)
        if self._last:
            return model.result(state)
        parts: list[Any] = [state.h, *([state.jump] if model.jumping else []), *state.passed.ends]
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


def _widths(model: Model, number: int) -> list[int]:
    """Of the parts of a layer's input."""
    jump = [model.jumping.width] if model.jumping and number else []
    ends = [model.messages.width] * 2 * number if model.messages else []
    return [model.widths[number], *jump, *ends]
