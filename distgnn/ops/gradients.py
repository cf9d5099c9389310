"""Ties each op's forward and backward kernels into autograd. Inputs are contiguous and checked."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable
from torch.autograd.graph import increment_version

from distgnn.ops import backends
from distgnn.ops.block import Activation, Block, Layout, Norm
from distgnn.ops.cpu import (
    batch_norm,
    buffers,
    casting,
    dense,
    edgewise,
    maximum,
    normalisation,
    querying,
    sparse,
    taking,
)
from distgnn.ops.sparse import SparseRows


def kernels_for(x: Tensor) -> Any:
    return backends.of(x.device) if x.dtype in (torch.float32, torch.bfloat16) else None


class Aggregate(Function):
    @staticmethod
    def forward(ctx: Any, block: Block, x: Tensor, norm: Norm, layout: Layout) -> Tensor:
        ctx.block, ctx.norm, ctx.like = block, norm, (x.shape[1], x.dtype)
        return kernels_for(x).aggregation.forward(block, x, norm, layout)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        d_x = kernels_for(grad).aggregation.backward(
            ctx.block, grad.contiguous(), ctx.norm, *ctx.like
        )
        return None, d_x, None, None


class Attend(Function):
    @staticmethod
    def forward(ctx: Any, block: Block, x: Tensor, a_src: Tensor, a_dst: Tensor) -> Tensor:
        out, saved = kernels_for(x).attention.forward(block, x, a_src, a_dst)
        ctx.block = block
        ctx.save_for_backward(x, a_src, a_dst, saved)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        arguments = ctx.block, grad.contiguous(), *ctx.saved_tensors, ctx.needs_input_grad[1]
        return None, *kernels_for(grad).attention.backward(*arguments)


class Dense(Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        activation: Activation | None,
        last_use: bool,
    ) -> Tensor:
        out = kernels_for(x).dense.forward(x, weight, bias, activation)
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
            d_x = kernels_for(x).empty_like(x)
        d_weight, d_bias = kernels_for(x).dense.backward(grad, x, weight, out, ctx.activation, d_x)
        return d_x, d_weight, d_bias if of_bias else None, None, None


class SparseProduct(Function):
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


class LayerNorm(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return normalisation.forward(x, weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        return normalisation.backward(grad.contiguous(), *ctx.saved_tensors)


class BatchNorm(Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        shares: Tensor | None,
        total: Callable[[Tensor], Tensor],
    ) -> tuple[Tensor, Tensor]:
        out, moments = batch_norm.forward(x, weight, shares, total)
        ctx.total, ctx.moments = total, moments.clone()  # The caller may change its own.
        ctx.mark_non_differentiable(moments)
        ctx.save_for_backward(x, weight, shares)
        return out, moments

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> Any:
        arguments = *ctx.saved_tensors, ctx.total, ctx.moments, ctx.needs_input_grad[0]
        return *batch_norm.backward(grad.contiguous(), *arguments), None, None


class Maximum(Function):
    @staticmethod
    def forward(ctx: Any, block: Block, x: Tensor, layout: Layout, of_x: bool) -> Tensor:
        out, winners = maximum.forward(block, x, layout, of_x)
        ctx.block = block
        ctx.save_for_backward(winners)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, maximum.backward(ctx.block, grad.contiguous(), *ctx.saved_tensors), None, None


class AttendTo(Function):
    @staticmethod
    def forward(
        ctx: Any, block: Block, x: Tensor, queries: Tensor, vectors: Tensor | None
    ) -> Tensor:
        out, alpha = querying.forward(block, x, queries, vectors)
        ctx.block = block
        ctx.save_for_backward(x, queries, vectors, alpha)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, queries, vectors, alpha = ctx.saved_tensors
        grad, of_x = grad.contiguous(), ctx.needs_input_grad[1]
        return None, *querying.backward(ctx.block, grad, x, queries, vectors, alpha, of_x)


class EdgeStates(Function):
    @staticmethod
    def forward(ctx: Any, block: Block, src: Tensor, dst: Tensor, edges: Tensor | None) -> Tensor:
        out = edgewise.states(block, src, dst, edges)
        ctx.block = block
        ctx.save_for_backward(out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        _, of_src, _, of_edges = ctx.needs_input_grad
        (out,) = ctx.saved_tensors
        d_src, d_dst, d_edges = edgewise.states_backward(ctx.block, grad.contiguous(), out, of_src)
        return None, d_src, d_dst, d_edges if of_edges else None


class EdgeSum(Function):
    @staticmethod
    def forward(ctx: Any, block: Block, edges: Tensor, norm: Norm) -> Tensor:
        ctx.block, ctx.norm, ctx.dtype = block, norm, edges.dtype
        return edgewise.sums(block, edges, norm)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, edgewise.sums_backward(ctx.block, grad.contiguous(), ctx.norm, ctx.dtype), None


class Take(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: Tensor) -> Tensor:
        ctx.count = len(x)
        ctx.save_for_backward(rows)
        return taking.forward(x, rows)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        (rows,) = ctx.saved_tensors
        return taking.backward(grad.contiguous(), rows, ctx.count), None


class Cast(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.dtype = x.dtype
        return casting.cast(x, dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        return casting.cast(grad.contiguous(), ctx.dtype), None


class Add(Function):
    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor) -> Tensor:
        return dense.add(first, second, buffers.empty(*first.shape))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return grad, grad


class Fork(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, count: int) -> tuple[Tensor, Tensor]:
        return x[:], x[:count]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, of_first: Tensor) -> Any:
        first = grad[: len(of_first)]
        dense.add(first, of_first, first)
        return grad, None
