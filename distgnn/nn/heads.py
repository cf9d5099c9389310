"""From the rows of an example's nodes to one answer: for a pair, or for a graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from distgnn.nn.architecture import READOUTS, Architecture
from distgnn.nn.layers import Dense, glorot
from distgnn.nn.model import Model
from distgnn.ops import functional as ops
from distgnn.ops.block import Block, Pairs
from distgnn.ops.sparse import Input


class Perceptron(nn.Module):
    """`relu(x W_0 + b_0) W_1 + b_1`."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = Dense(inputs, hidden), Dense(hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x, relu=True))


class PairHead(nn.Module):
    """`dot` is `u . v` times a constant.

    `mlp` is a perceptron on `u * v`, and `directed mlp` on `[u * v, u, v]`. `edge` puts the pair's
    own features after those.
    """

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.ordered = shape.head in ("directed mlp", "edge")
        inputs = shape.outputs * (1 + 2 * self.ordered)
        inputs += (shape.edge_inputs or 0) * (shape.head == "edge")
        answers, self.scale = shape.answers or 1, shape.dot_scale or 1
        self.score = None if shape.head == "dot" else Perceptron(inputs, shape.hidden, answers)

    def forward(self, h: Tensor, pairs: Pairs) -> Tensor:
        u, v = ops.take(h, torch.cat([pairs.src, pairs.dst])).float().tensor_split(2)
        if self.score is None:
            return (u * v).sum(1, keepdim=True) * self.scale
        own = [] if pairs.features is None else [pairs.features]
        return self.score(torch.cat([u * v, u, v, *own], 1) if self.ordered else u * v)

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        """[first, second] the score of the link from each of those rows to each of these."""
        if self.score is None:
            return ops.linear(first * self.scale, second.T[None])
        rows = torch.arange(len(first) + len(second), dtype=torch.int32, device=first.device)
        every = torch.cartesian_prod(rows[: len(first)], rows[len(first) :])
        return self(torch.cat([first, second]), Pairs(*every.T)).view(len(first), len(second))


class Readout(nn.Module):
    """A perceptron on the sum or the mean of a graph's rows.

    With `attention` (Li et al. 2016) the mean is weighted by the softmax of `h_i . gate`.
    """

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.averages, width = shape.head == "mean", shape.outputs
        self.gate = glorot(width, 1, 1, width, 1) if shape.head == "attention" else None
        self.score = Perceptron(width, shape.hidden, shape.answers or 1)

    def pool(self, h: Tensor, members: Block) -> Tensor:
        """`members` lists each graph's rows as its edges."""
        h = h.float()
        if self.gate is None:
            return ops.edge_sum(members, h, "mean" if self.averages else "sum")
        scores, owner = ops.linear(h, self.gate), members.edge_dst()
        top = scores.new_zeros(members.num_dst, 1)
        top.scatter_reduce_(0, owner[:, None], scores.detach(), "amax", include_self=False)
        weights = (scores - top[owner]).exp()
        return ops.edge_sum(members, h * weights, "sum") / ops.edge_sum(members, weights, "sum")

    def forward(self, h: Tensor, members: Block) -> Tensor:
        return self.score(self.pool(h, members))


class Headed(nn.Module):
    """A `body` of ours or the user's, and a `head`. With no `query` it gives the seeds' rows."""

    def __init__(self, body: nn.Module, shape: Architecture) -> None:
        super().__init__()
        self.body = body
        self.head = Readout(shape) if shape.head in READOUTS else PairHead(shape)

    def rows(self, blocks: Sequence[Block], x: Input, query: Pairs | Block | None) -> Tensor:
        by_graph = isinstance(query, Block) and isinstance(self.body, Model)
        return self.body(blocks, x, query) if by_graph else self.body(blocks, x)

    def forward(
        self, blocks: Sequence[Block], x: Input, query: Pairs | Block | None = None
    ) -> Tensor:
        h = self.rows(blocks, x, query)
        return h if query is None else self.head(h, query)

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **options: Any) -> Any:
        """Each part loads its own, since an adapter's state is that of the module inside it."""
        for name, part in self.named_children():
            own = (item for item in state_dict.items() if item[0].startswith(f"{name}."))
            part.load_state_dict({key[len(name) + 1 :]: v for key, v in own}, *args, **options)


def body_of(model: nn.Module) -> Any:
    return model.body if isinstance(model, Headed) else model
