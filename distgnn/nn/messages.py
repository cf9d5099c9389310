"""General message passing, with states for edges and graphs (Battaglia et al. 2018).

    g' = relu([g, mean_i x_i, mean_i z_i] G + c)    for each graph, from the second layer on
    e'_ij = relu(e_ij E + x_j A + x_i B + g' C + d) for each edge, where `e` starts as its features
    z'_i = aggregate_j e'_ij
    out_i = x_i W_0 + [z'_i, g'] W_1 + b

Each layer may sample other edges than the one before. An edge's state depends only on the terms of
its two ends, so nodes carry those forward, and a layer works out the state of its own edges.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from distgnn.nn.architecture import Architecture
from distgnn.nn.layers import Dense, glorot
from distgnn.ops import functional as ops
from distgnn.ops.block import Activation, Block, Norm
from distgnn.ops.sparse import Input


class Passed(NamedTuple):
    """What one layer leaves for the next.

    Attributes:
        ends: for each layer so far, its destinations' terms as a source, then as a destination.
        sources, edges: the last block's `indices`, and their states.
        received, graphs: `z` and `g`.
    """

    ends: tuple[Tensor, ...] = ()
    sources: Tensor | None = None
    edges: Tensor | None = None
    received: Tensor | None = None
    graphs: Tensor | None = None


class EdgeUpdate(nn.Module):
    """`src` is `A`, `dst` is `B` and `d`, `edge` is `E`, `graph` is `C`, `pool` is `G` and `c`."""

    def __init__(self, inputs: int, before: int, width: int, pooled: int) -> None:
        super().__init__()
        self.src, self.dst = glorot(inputs, width, 1, inputs, width), Dense(inputs, width)
        self.edge = glorot(before, width, 1, before, width) if before else None
        self.graph = glorot(width, width, 1, width, width) if pooled else None
        self.pool = Dense(pooled, width) if pooled else None

    def forward(self, block: Block, src: Tensor, dst: Tensor, edges: Tensor | None) -> Tensor:
        if self.edge is None:
            return ops.edge_states(block, src, dst, None)
        assert edges is not None, "This model reads the features of edges."
        return ops.edge_states(block, src, dst, ops.linear(edges, self.edge))


class Messages(nn.Module):
    """The edges' part of every layer. `inputs` are the widths of the layers' `x`."""

    def __init__(self, shape: Architecture, inputs: list[int], by_graph: bool) -> None:
        super().__init__()
        self.width = width = shape.edge_hidden or 0
        self.scale = shape.sum_scale or 1
        self.norm: Norm = shape.aggregator  # type: ignore[assignment]
        self.updates = nn.ModuleList([EdgeUpdate(inputs[0], shape.edge_inputs or 0, width, 0)])
        for number, size in enumerate(inputs[1:], 1):
            pooled = by_graph * (size + width * min(number, 2))
            self.updates.append(EdgeUpdate(size, width, width, pooled))
        self.widths = [width * (1 + (by_graph and k > 0)) for k in range(len(inputs))]
        """Of what each layer receives."""

    def forward(
        self, block: Block, x: Input, passed: Passed, members: Block | None
    ) -> tuple[tuple[Input, Tensor], Passed]:
        """Each destination's `x` and `[z', g']`. `members` has each graph's nodes as its edges."""
        updates: list[Any] = list(self.updates)
        *earlier, update = updates[: len(passed.ends) // 2 + 1]
        x, own = ops.with_own(block, x)
        forks = [ops.with_own(block, terms) for terms in (*passed.ends, ops.linear(x, update.src))]
        src, dst = forks[-1][0], update.dst(own)
        graphs, spread = None, []
        if update.pool is not None:
            assert members is not None
            pooled: list[Any] = [x, passed.received]
            means = [ops.edge_sum(members, rows, "mean") for rows in pooled]
            known = [] if passed.graphs is None else [passed.graphs]
            graphs = update.pool(torch.cat([*known, *means], 1), relu=True)
            owner = members.edge_dst().int()
            dst = ops.add(dst, ops.take(ops.linear(graphs, update.graph), owner))
            spread = [ops.take(graphs, owner)]
        edges = passed.edges
        if block.indices is not passed.sources:
            edges = block.edge_features
            for number, step in enumerate(earlier):
                edges = step(block, forks[2 * number][0], forks[2 * number + 1][1], edges)
        edges = update(block, src, dst, edges)
        received = ops.edge_sum(block, edges, self.norm)
        received = received if self.scale == 1 else received * self.scale
        carried = (*(rows for _, rows in forks), dst)
        joined = torch.cat([received, *spread], 1) if spread else received
        return (own, joined), Passed(carried, block.indices, edges, received, graphs)


class NodeUpdate(nn.Module):
    """`W_0` and `b` are `own`, and `W_1` is `weight`."""

    narrows = False

    def __init__(self, inputs: int, outputs: int, received: int) -> None:
        super().__init__()
        self.own, self.weight = (
            Dense(inputs, outputs),
            glorot(received, outputs, 1, received, outputs),
        )

    def forward(
        self, block: Block, x: Input, activation: Activation | None, own: Input, received: Tensor
    ) -> Tensor:
        if isinstance(own, Tensor):
            weight = torch.cat([self.own.weight, self.weight], 1)
            joined = torch.cat([own.to(received.dtype), received], 1)
            return ops.linear(joined, weight, self.own.bias, activation, last_use=True)
        return ops.activate(self.own(own) + ops.linear(received, self.weight), None, activation)
