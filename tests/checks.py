"""Comparing a device's kernels with the reference."""

from dataclasses import replace

import torch

from distgnn.ops import functional, reference
from distgnn.ops.block import Activation


def assert_equals_reference(call, *shapes, device="cpu"):
    """`call(ops, *tensors)` agrees between the kernels in float32 and the reference in float64."""
    generator = torch.Generator().manual_seed(0)
    ours = [torch.randn(shape, generator=generator).to(device).requires_grad_() for shape in shapes]
    theirs = [tensor.detach().double().requires_grad_() for tensor in ours]
    out, expected = call(functional, *ours), call(reference, *theirs)
    grad = torch.randn(out.shape, generator=generator).to(device)
    out.backward(grad)
    expected.backward(grad.double())
    for got, want in [
        (out, expected),
        *((a.grad, b.grad) for a, b in zip(ours, theirs, strict=True)),
    ]:
        torch.testing.assert_close(got.double(), want, rtol=1e-4, atol=1e-4)


def assert_bfloat16_rounds_only_what_is_stored(block, width, heads, half_input):
    """Sums are float32, so a hub's result is as close as any other's."""
    block, x = replace(block, dtype=torch.bfloat16), (block.num_src, heads * width)
    rows, vector = (block.num_dst, heads * 6), (heads, width)
    activation, device = Activation(block.dst_ids, 1, 0.5), block.indptr.device
    for call, shapes, half in [
        (lambda ops, x: ops.aggregate(block, x, "gcn", "add"), [x], half_input),
        (lambda ops, x: ops.aggregate(block, x, "mean", "concat"), [x], half_input),
        (
            lambda ops, x, a, b: ops.attend(block, x, a / width, b / width),
            [x, vector, vector],
            half_input,
        ),
        (lambda ops, x, w: ops.linear(x, w, None, activation), [rows, (heads, 6, width)], True),
        (lambda ops, x, w: ops.layer_norm(x, w), [rows, rows[1:]], True),
    ]:
        generator = torch.Generator().manual_seed(0)
        exact = [torch.randn(shape, generator=generator).bfloat16() for shape in shapes]
        exact = [tensor.to(device, torch.float64) for tensor in exact]
        ours = [exact[0].bfloat16() if half else exact[0].float(), *(t.float() for t in exact[1:])]
        for tensor in (*exact, *ours):
            tensor.requires_grad_()
        out, expected = call(functional, *ours), call(reference, *exact)
        grad = torch.randn(out.shape, generator=generator).to(device, torch.bfloat16)
        out.backward(grad)
        expected.backward(grad.double())
        torch.testing.assert_close(out, expected.bfloat16(), rtol=2**-7, atol=1e-4)
        for got, want in zip(ours, exact, strict=True):
            assert (got.grad - want.grad).norm() <= 2**-7 * want.grad.norm() + 1e-4
