"""Every op in plain torch: the definition that kernels are tested against. It runs on any device.

Unlike the kernels, it builds tensors of edges by features.
"""

import torch
from torch import Tensor
from torch.nn import functional

from distgnn.ops.block import Activation, Block, Layout, Norm
from distgnn.ops.hashing import RANGE, draw

SLOPE = 0.2
"""Of the leaky ReLU in attention scores."""
EPSILON = 1e-5
"""Added to the variance in LayerNorm."""


def aggregate(block: Block, x: Tensor, norm: Norm, layout: Layout) -> Tensor:
    """Weigh each destination's own row, and sum its neighbours' rows, as `block.scales(norm)` says.

    "add" adds the two, and "concat" puts them side by side. "split" adds them too, but takes the
    own row from the left half of `x` and the neighbours from the right half.
    """
    scales = block.scales(norm)
    own, others = x.chunk(2, dim=1) if layout == "split" else (x, x)
    messages = others[block.indices]
    if scales.src is not None:
        messages = messages * scales.src[block.indices, None]
    if block.weights is not None:
        messages = messages * block.weights[:, None]
    own = own[block.dst_rows] * scales.own[:, None]
    summed = torch.zeros_like(own).index_add(0, block.edge_dst(), messages)
    summed = summed * scales.dst[:, None]
    return torch.cat([own, summed], dim=1) if layout == "concat" else own + summed


def attend(block: Block, x: Tensor, a_src: Tensor, a_dst: Tensor) -> Tensor:
    """Average each destination and its neighbours under additive attention, for each head.

    `a_src` and `a_dst` are [heads, width]. `x` is [sources, width], read by every head, or
    [sources, heads * width], a slice for each. The result is [destinations, heads * width]. In the
    softmax a sampled neighbour counts as often as the edges that it stands for, times its weight.
    """
    heads, width = a_src.shape
    x = x.unflatten(1, (x.shape[1] // width, width))
    count = block.num_dst
    edge_dst = block.edge_dst()
    dst = torch.cat([torch.arange(count, device=x.device), edge_dst])
    rows = x[torch.cat([block.dst_rows, block.indices])]
    scores = functional.leaky_relu(
        (rows * a_src).sum(2) + (rows[:count] * a_dst).sum(2)[dst], SLOPE
    )
    top = scores.detach()[:count].scatter_reduce(
        0, dst[:, None].expand(-1, heads), scores.detach(), "amax"
    )
    times = block.stands_for()[edge_dst] * (1 if block.weights is None else block.weights)
    times = torch.cat([x.new_ones(count), times])
    weights = (scores - top[dst]).exp() * times[:, None]
    weights = weights / x.new_zeros(count, heads).index_add(0, dst, weights)[dst]
    return x.new_zeros(count, heads, width).index_add(0, dst, weights[..., None] * rows).flatten(1)


def activate(x: Tensor, bias: Tensor | None, activation: Activation | None) -> Tensor:
    """Add `bias`, then apply `activation`."""
    if bias is not None:
        x = x + bias
    if activation is None:
        return x
    ids, key, rate = activation
    if rate == 0:
        return x.relu()
    draws = draw(draw(key, ids.long())[:, None], torch.arange(x.shape[1], device=x.device))
    return x.relu() * (draws >= int(rate * RANGE)) / (1 - rate)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation | None) -> Tensor:
    """Multiply each of the equal slices of `x` by its matrix in `weight`, then `activate`.

    `x` is [rows, groups * inputs], `weight` is [groups, inputs, outputs], and the result is
    [rows, groups * outputs].
    """
    product = torch.einsum("rgi,gio->rgo", x.unflatten(1, weight.shape[:2]), weight)
    return activate(product.flatten(1), bias, activation)


def layer_norm(x: Tensor, weight: Tensor) -> Tensor:
    """Bring each row to mean 0 and variance 1, then multiply by `weight`."""
    out = functional.layer_norm(x.to(weight.dtype), weight.shape, weight, None, EPSILON)
    return out.to(x.dtype)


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
