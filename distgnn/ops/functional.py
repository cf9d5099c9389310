"""The differentiable ops that layers call. `reference` defines each of them.

Float32 and bfloat16 tensors go to their device's kernels, if it has any, and all others to the
reference.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable
from torch.autograd.graph import increment_version

from distgnn.ops import backends, reference
from distgnn.ops.block import Activation, Block, Layout, Norm
from distgnn.ops.cpu import normalisation, sparse
from distgnn.ops.sparse import Input, SparseRows


def _kernels(x: Tensor) -> Any:
    return backends.of(x.device) if x.dtype in (torch.float32, torch.bfloat16) else None


def _check_rows(block: Block, x: Tensor) -> None:
    # The kernels do not check bounds.
    if len(x) != block.num_src:
        raise ValueError(f"The block has {block.num_src} sources, but x has {len(x)} rows.")


def aggregate(block: Block, x: Tensor, norm: Norm, layout: Layout) -> Tensor:
    _check_rows(block, x)
    if not _kernels(x):
        return reference.aggregate(block, x, norm, layout)
    return _Aggregate.apply(block, x.contiguous(), norm, layout)


def attend(block: Block, x: Tensor, a_src: Tensor, a_dst: Tensor) -> Tensor:
    _check_rows(block, x)
    if not _kernels(x):
        return reference.attend(block, x, a_src, a_dst)
    return _Attend.apply(block, x.contiguous(), a_src.contiguous(), a_dst.contiguous())


def maximum(block: Block, x: Tensor, layout: Layout) -> Tensor:
    return reference.maximum(block, x, layout)


def attend_to(block: Block, x: Tensor, queries: Tensor, vectors: Tensor | None) -> Tensor:
    return reference.attend_to(block, x, queries, vectors)


def edge_states(block: Block, src: Tensor, dst: Tensor, edges: Tensor | None) -> Tensor:
    return reference.edge_states(block, src, dst, edges)


def edge_sum(block: Block, edges: Tensor, norm: Norm) -> Tensor:
    return reference.edge_sum(block, edges, norm)


def batch_norm(
    x: Tensor, weight: Tensor, shares: Tensor | None, total: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    return reference.batch_norm(x, weight, shares, total)


def take(x: Tensor, rows: Tensor) -> Tensor:
    return reference.take(x, rows)


def linear(
    x: Input,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: Activation | None = None,
    last_use: bool = False,
) -> Tensor:
    """`last_use` says that nothing else needs `x`, so that its gradient may take its memory."""
    if isinstance(x, SparseRows):
        out = _SparseProduct.apply(x, weight.squeeze(0).contiguous())
        return out if bias is None and activation is None else activate(out, bias, activation)
    if not _kernels(x):
        return reference.linear(x, weight, bias, activation)
    return _Dense.apply(x.contiguous(), weight.contiguous(), bias, activation, last_use)


def activate(x: Tensor, bias: Tensor | None, activation: Activation | None) -> Tensor:
    if not _kernels(x):
        return reference.activate(x, bias, activation)
    return _Dense.apply(x.contiguous(), None, bias, activation, False)


def layer_norm(x: Tensor, weight: Tensor) -> Tensor:
    if _kernels(x) is not backends.CPU:
        return reference.layer_norm(x, weight)
    return _LayerNorm.apply(x.contiguous(), weight)


class _Aggregate(Function):
    @staticmethod
    def forward(ctx: Any, block: Block, x: Tensor, norm: Norm, layout: Layout) -> Tensor:
        ctx.block, ctx.norm, ctx.like = block, norm, (x.shape[1], x.dtype)
        return _kernels(x).aggregation.forward(block, x, norm, layout)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        d_x = _kernels(grad).aggregation.backward(ctx.block, grad.contiguous(), ctx.norm, *ctx.like)
        return None, d_x, None, None


class _Attend(Function):
    @staticmethod
    def forward(ctx: Any, block: Block, x: Tensor, a_src: Tensor, a_dst: Tensor) -> Tensor:
        out, saved = _kernels(x).attention.forward(block, x, a_src, a_dst)
        ctx.block = block
        ctx.save_for_backward(x, a_src, a_dst, saved)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        arguments = ctx.block, grad.contiguous(), *ctx.saved_tensors, ctx.needs_input_grad[1]
        return None, *_kernels(grad).attention.backward(*arguments)


class _Dense(Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        activation: Activation | None,
        last_use: bool,
    ) -> Tensor:
        out = _kernels(x).dense.forward(x, weight, bias, activation)
        ctx.activation, ctx.last_use = activation, last_use
        ctx.save_for_backward(None if weight is None else x, weight, out if activation else None)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, weight, out = ctx.saved_tensors
        of_x, _, of_bias, *_ = ctx.needs_input_grad
        grad = grad.contiguous()
        x = grad if x is None else x  # With no product, only its shape is read.
        d_x = None
        if of_x and ctx.last_use:
            d_x = x.detach()
            increment_version(x)  # A second backward pass is then an error, not a wrong result.
        elif of_x:
            d_x = _kernels(x).empty_like(x)
        d_weight, d_bias = _kernels(x).dense.backward(grad, x, weight, out, ctx.activation, d_x)
        return d_x, d_weight, d_bias if of_bias else None, None, None


class _SparseProduct(Function):
    @staticmethod
    def forward(ctx: Any, x: SparseRows, matrix: Tensor) -> Tensor:
        if matrix.shape[:-1] != (x.width,):
            raise ValueError(f"Rows of width {x.width} do not fit weights of shape {matrix.shape}.")
        ctx.x = x
        return sparse.forward(x, matrix)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, sparse.backward(ctx.x, grad.contiguous())


class _LayerNorm(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return normalisation.forward(x, weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        return normalisation.backward(grad.contiguous(), *ctx.saved_tensors)
