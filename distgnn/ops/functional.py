"""The differentiable ops that layers call. `reference` defines each of them.

Float32 and bfloat16 tensors go to their device's kernels, if it has any, and all others to the
reference. What the kernels make of a block has `block.dtype`. The ops that only the CPU has kernels
for give that dtype on every device, unless their input is float64.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from distgnn.ops import backends, gradients, reference
from distgnn.ops.block import Activation, Block, Layout, Norm
from distgnn.ops.cpu import buffers
from distgnn.ops.gradients import kernels_for
from distgnn.ops.sparse import Input, SparseRows

SMALL = 1 << 23
"""Below so many multiply-adds, a CPU product is faster in torch, with less Python around it."""


def _check_rows(block: Block, x: Tensor) -> None:
    # The kernels do not check bounds.
    if len(x) != block.num_src:
        raise ValueError(f"The block has {block.num_src} sources, but x has {len(x)} rows.")


def _check_shape(name: str, x: Tensor | None, *shape: int) -> None:
    if x is not None and x.shape != shape:
        raise ValueError(f"The shape of {name} must be {list(shape)}, but is {list(x.shape)}.")


def _on_cpu(*tensors: Tensor | None) -> bool:
    """Whether the Numba kernels take all of these."""
    return all(x is None or kernels_for(x) is backends.CPU for x in tensors)


def _cast(x: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    return x.contiguous() if x.dtype == dtype else gradients.Cast.apply(x.contiguous(), dtype)


def _widened(x: Any) -> Any:
    return x.float() if isinstance(x, Tensor) and x.dtype == torch.bfloat16 else x


def _by_reference(op: Callable[..., Tensor], block: Block, *args: Any) -> Tensor:
    """As in the kernels, sums are float32 and only the result is rounded."""
    out = op(block, *map(_widened, args))
    return out if out.dtype == torch.float64 else out.to(block.dtype)


def aggregate(block: Block, x: Tensor, norm: Norm, layout: Layout) -> Tensor:
    _check_rows(block, x)
    if not kernels_for(x):
        return reference.aggregate(block, x, norm, layout)
    return gradients.Aggregate.apply(block, x.contiguous(), norm, layout)


def attend(block: Block, x: Tensor, a_src: Tensor, a_dst: Tensor) -> Tensor:
    _check_rows(block, x)
    if not kernels_for(x):
        return reference.attend(block, x, a_src, a_dst)
    return gradients.Attend.apply(block, x.contiguous(), a_src.contiguous(), a_dst.contiguous())


def maximum(block: Block, x: Tensor, layout: Layout) -> Tensor:
    """The gradient of a tie may go to just one of its rows."""
    _check_rows(block, x)
    if not _on_cpu(x):
        return _by_reference(reference.maximum, block, x, layout)
    of_x = x.requires_grad and torch.is_grad_enabled()
    return _cast(gradients.Maximum.apply(block, _cast(x), layout, of_x), block.dtype)


def attend_to(block: Block, x: Tensor, queries: Tensor, vectors: Tensor | None) -> Tensor:
    _, heads, width = queries.shape
    shared = vectors is None and x.shape[1] == width
    _check_shape("x", x, block.num_src, width if shared else heads * width)
    _check_shape("queries", queries, block.num_dst, heads, width)
    _check_shape("vectors", vectors, heads, width)
    if not _on_cpu(x, queries, vectors):
        return _by_reference(reference.attend_to, block, x, queries, vectors)
    vectors = None if vectors is None else _cast(vectors)
    return _cast(gradients.AttendTo.apply(block, _cast(x), _cast(queries), vectors), block.dtype)


def edge_states(block: Block, src: Tensor, dst: Tensor, edges: Tensor | None) -> Tensor:
    _check_shape("src", src, block.num_src, src.shape[-1])
    _check_shape("dst", dst, block.num_dst, src.shape[-1])
    _check_shape("edges", edges, block.num_edges, src.shape[-1])
    if not _on_cpu(src, dst, edges):
        return _by_reference(reference.edge_states, block, src, dst, edges)
    edges = None if edges is None else edges.contiguous()
    return gradients.EdgeStates.apply(block, _cast(src), _cast(dst), edges)


def edge_sum(block: Block, edges: Tensor, norm: Norm) -> Tensor:
    _check_shape("edges", edges, block.num_edges, edges.shape[-1])
    if not _on_cpu(edges):
        return _by_reference(reference.edge_sum, block, edges, norm)
    return gradients.EdgeSum.apply(block, edges.contiguous(), norm)


def batch_norm(
    x: Tensor, weight: Tensor, shares: Tensor | None, total: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    _check_shape("weight", weight, x.shape[1])
    _check_shape("shares", shares, len(x))
    if not _on_cpu(x):
        return reference.batch_norm(x, weight, shares, total)
    shares = None if shares is None else shares.float().contiguous()
    return gradients.BatchNorm.apply(x.contiguous(), weight, shares, total)


def take(x: Tensor, rows: Tensor) -> Tensor:
    if not _on_cpu(x) or x.ndim != 2:
        return reference.take(_widened(x), rows).to(x.dtype)
    if len(rows) and not 0 <= rows.numpy().min() <= rows.numpy().max() < len(x):
        raise IndexError(f"x has {len(x)} rows, but {rows.min()} to {rows.max()} are asked for.")
    return gradients.Take.apply(x.contiguous(), rows.int().contiguous())


def add(first: Tensor, second: Tensor) -> Tensor:
    if _is_large(first) and _is_large(second):
        return gradients.Add.apply(first, second)
    return first + second


def fork(x: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`x`, and its first rows.

    Their gradient is added into that of `x`, which spares a table of zeros. So the `x` that is
    returned may go only to ops that make a gradient of their own, as those here but `add` do.
    """
    if count == len(x):
        return x, x
    return gradients.Fork.apply(x, count) if x.requires_grad and _is_large(x) else (x, x[:count])


def with_own(block: Block, x: Any) -> tuple[Any, Any]:
    """A `fork` of `x`, which has a row for each source, and the destinations' rows."""
    if not isinstance(x, Tensor):
        return x, x.index_select(0, block.dst_rows)
    return (x, take(x, block.dst_rows)) if block.src_ids is None else fork(x, block.num_dst)


def _is_large(x: Tensor) -> bool:
    """Whether torch's own op would spend most of its time on fresh pages."""
    return x.numel() > buffers.SMALL and x.dtype == torch.float32 and _on_cpu(x)


def linear(
    x: Input,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: Activation | None = None,
    last_use: bool = False,
) -> Tensor:
    """`last_use` says that nothing else needs `x`, so that its gradient may take its memory."""
    if isinstance(x, SparseRows):
        out = gradients.SparseProduct.apply(x, weight.squeeze(0).contiguous())
        return out if bias is None and activation is None else activate(out, bias, activation)
    small = x.shape[0] * weight.numel() < SMALL and not (activation and activation.rate)
    if not kernels_for(x) or (small and x.dtype == torch.float32 and _on_cpu(x)):
        return reference.linear(x, weight, bias, activation)
    return gradients.Dense.apply(x.contiguous(), weight.contiguous(), bias, activation, last_use)


def activate(x: Tensor, bias: Tensor | None, activation: Activation | None) -> Tensor:
    if not kernels_for(x):
        return reference.activate(x, bias, activation)
    return gradients.Dense.apply(x.contiguous(), None, bias, activation, False)


def layer_norm(x: Tensor, weight: Tensor) -> Tensor:
    if not _on_cpu(x):
        return reference.layer_norm(x, weight)
    return gradients.LayerNorm.apply(x.contiguous(), weight)
