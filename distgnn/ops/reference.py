"""Every op in plain torch: the definition that kernels are tested against. It runs on any device.

Unlike the kernels, it builds tensors of edges by features.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from distgnn.ops.block import Activation, Block, Layout, Norm
from distgnn.ops.hashing import RANGE, draw
from distgnn.ops.sparse import Input

SLOPE = 0.2
"""Of the leaky ReLU in attention scores."""
EPSILON = 1e-5
"""Added to the variance in LayerNorm and BatchNorm."""


def aggregate(block: Block, x: Tensor, norm: Norm, layout: Layout) -> Tensor:
    """Weigh each destination's own row, and sum its neighbours' rows, as `block.scales(norm)` says.

    "add" adds the two, and "concat" puts them side by side. "split" adds them too, but takes the
    own row from the left half of `x` and the neighbours from the right half.
    """
    own, others = x.chunk(2, dim=1) if layout == "split" else (x, x)
    own = own[block.dst_rows] * block.scales(norm).own[:, None]
    summed = edge_sum(block, others[block.indices], norm)
    return torch.cat([own, summed], dim=1) if layout == "concat" else own + summed


def maximum(block: Block, x: Tensor, layout: Layout) -> Tensor:
    """The largest value in each column over each destination's neighbours, whatever they weigh.

    "add" counts the destination among them. "concat" puts its own row before the result, which is
    0 where there is no neighbour.
    """
    own, dst = x[block.dst_rows], block.edge_dst()[:, None].expand(-1, x.shape[1])
    if layout == "add":
        return own.scatter_reduce(0, dst, x[block.indices], "amax")
    top = torch.zeros_like(own).scatter_reduce(0, dst, x[block.indices], "amax", include_self=False)
    return torch.cat([own, top], dim=1)


def attend(block: Block, x: Tensor, a_src: Tensor, a_dst: Tensor) -> Tensor:
    """Average each destination and its neighbours under additive attention, for each head.

    `a_src` and `a_dst` are [heads, width]. `x` is [sources, width], read by every head, or
    [sources, heads * width], a slice for each. The result is [destinations, heads * width]. In the
    softmax a sampled neighbour counts as often as the edges that it stands for, times its weight.
    """
    rows, dst = _attended(block, x, a_src.shape[1])
    scores = (rows * a_src).sum(2) + (rows[: block.num_dst] * a_dst).sum(2)[dst]
    return _averaged(block, rows, dst, functional.leaky_relu(scores, SLOPE))


def attend_to(block: Block, x: Tensor, queries: Tensor, vectors: Tensor | None) -> Tensor:
    """`attend`, with a query for each destination and head: [destinations, heads, width].

    A row's score is its dot product with the query. Given `vectors` [heads, width], it is that of
    the head's vector with the leaky ReLU of row plus query, and `x` has a slice for each head.
    """
    rows, dst = _attended(block, x, queries.shape[2])
    if vectors is None:
        return _averaged(block, rows, dst, (rows * queries[dst]).sum(2))
    hidden = functional.leaky_relu(rows + queries[dst], SLOPE)
    return _averaged(block, rows, dst, (hidden * vectors).sum(2))


def _attended(block: Block, x: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """The destinations' own rows, then those of the edges, by head; and the destination of each."""
    rows = x.unflatten(1, (x.shape[1] // width, width))[torch.cat([block.dst_rows, block.indices])]
    return rows, torch.cat([torch.arange(block.num_dst, device=x.device), block.edge_dst()])


def _averaged(block: Block, rows: Tensor, dst: Tensor, scores: Tensor) -> Tensor:
    count, heads = block.num_dst, scores.shape[1]
    top = scores.detach()[:count].scatter_reduce(
        0, dst[:, None].expand(-1, heads), scores.detach(), "amax"
    )
    times = block.stands_for()[dst[count:]] * (1 if block.weights is None else block.weights)
    weights = (scores - top[dst]).exp() * torch.cat([rows.new_ones(count), times])[:, None]
    weights = weights / weights.new_zeros(count, heads).index_add(0, dst, weights)[dst]
    sums = weights.new_zeros(count, heads, rows.shape[2])
    return sums.index_add(0, dst, weights[..., None] * rows).flatten(1)


def edge_states(block: Block, src: Tensor, dst: Tensor, edges: Tensor | None) -> Tensor:
    """[edges, width] the ReLU of the sum of each edge's rows in `src`, `dst` and `edges`."""
    sums = src[block.indices] + dst[block.edge_dst()]
    return (sums if edges is None else sums + edges).relu()


def edge_sum(block: Block, edges: Tensor, norm: Norm) -> Tensor:
    """[destinations, width] the neighbours' part of `aggregate`, from a row for each edge."""
    scales = block.scales(norm)
    if scales.src is not None:
        edges = edges * scales.src[block.indices, None]
    if block.weights is not None:
        edges = edges * block.weights[:, None]
    sums = edges.new_zeros(block.num_dst, edges.shape[1]).index_add(0, block.edge_dst(), edges)
    return sums * scales.dst[:, None]


def take(x: Tensor, rows: Tensor) -> Tensor:
    """The int32 `rows` of `x`, which may repeat."""
    return x.index_select(0, rows)


def activate(x: Tensor, bias: Tensor | None, activation: Activation | None) -> Tensor:
    """Add `bias`, then apply `activation`."""
    if bias is not None:
        x = x + bias
    if activation is None:
        return x
    return drop(x.relu(), activation) if activation.rate else x.relu()


def drop(x: Input, activation: Activation) -> Any:
    """Only the dropout of `activation`."""
    ids, key, rate = activation
    keys = draw(key, ids.long())
    if isinstance(x, Tensor):
        draws = draw(keys[:, None], torch.arange(x.shape[1], device=x.device))
        return x * (draws >= int(rate * RANGE)) / (1 - rate)
    draws = draw(keys.repeat_interleave(x.indptr.diff()), x.columns.long())
    return replace(x, values=x.values * (draws >= int(rate * RANGE)) / (1 - rate), derived={})


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation | None) -> Tensor:
    """Multiply each of the equal slices of `x` by its matrix in `weight`, then `activate`.

    `x` is [rows, groups * inputs], `weight` is [groups, inputs, outputs], and the result is
    [rows, groups * outputs].
    """
    if len(weight) == 1:
        matrix = weight.squeeze(0)
        return activate(x @ matrix if bias is None else bias.addmm(x, matrix), None, activation)
    product = torch.einsum("rgi,gio->rgo", x.unflatten(1, weight.shape[:2]), weight)
    return activate(product.flatten(1), bias, activation)


def layer_norm(x: Tensor, weight: Tensor) -> Tensor:
    """Bring each row to mean 0 and variance 1, then multiply by `weight`."""
    out = functional.layer_norm(x.to(weight.dtype), weight.shape, weight, None, EPSILON)
    return out.to(x.dtype)


def batch_norm(
    x: Tensor, weight: Tensor, shares: Tensor | None, total: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """Bring each column to mean 0 and variance 1 over all workers, then multiply by `weight`.

    Row `i` counts `shares[i]` times, or once. `total` sums a float64 tensor over the workers, and
    its gradient likewise, so all must call it equally often. Also returns [3, width] float64, which
    has no gradient: the number of rows, the mean and the variance.
    """
    exact = x.double()
    times = (exact.new_ones(len(x)) if shares is None else shares.double())[:, None].expand_as(x)
    count, sums, squares = total(torch.stack([(times * exact**k).sum(0) for k in range(3)]))
    mean = sums / count.clamp(min=1)
    variance = (squares / count.clamp(min=1) - mean**2).clamp(min=0)
    out = (exact - mean) * (variance + EPSILON).rsqrt() * weight
    return out.to(x.dtype), torch.stack([count, mean, variance]).detach()


def neighbours(
    indptr: Tensor,
    indices: Tensor,
    nodes: Tensor,
    fanout: int | None = None,
    key: int = 0,
    shared: bool = False,
    inside: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Choose up to `fanout` neighbours of each of `nodes`, uniformly and without replacement.

    Only neighbours that the mask `inside` marks are candidates. With `shared` (LABOR), a
    destination takes the candidates with the smallest draws, and a source's draw is the same for
    all its destinations. Returns the `indptr` and the stored ids of the choice, in no set order
    within a row.
    """
    nodes = nodes.long()
    counts = indptr[nodes + 1] - indptr[nodes]
    owner = torch.repeat_interleave(counts)
    ids = indices[indptr[nodes][owner] + _ranks(counts)]
    if inside is not None:
        owner, ids = owner[inside[ids]], ids[inside[ids]]
        counts = torch.bincount(owner, minlength=len(nodes))
    if fanout is not None and shared:
        ids = ids[(owner * RANGE + draw(key, ids.long())).argsort()][_ranks(counts) < fanout]
    elif fanout is not None:
        # Floyd's algorithm: draw from a range that grows by one, and on a repeat take its new end.
        chosen = (counts <= fanout)[owner]
        many = counts > fanout
        starts, keys = (counts.cumsum(0) - counts)[many], draw(key, nodes[many])
        for turn in range(fanout):
            end = counts[many] - fanout + turn
            pick = (draw(keys, turn) * (end + 1)) >> 32
            chosen[starts + torch.where(chosen[starts + pick], end, pick)] = True
        ids = ids[chosen]
    return functional.pad(counts.clamp(0, fanout).cumsum(0), (1, 0)), ids


def _ranks(counts: Tensor) -> Tensor:
    """Each entry's position within its row."""
    starts = torch.repeat_interleave(counts.cumsum(0) - counts, counts)
    return torch.arange(len(starts), device=counts.device) - starts
