"""Compiles each kernel at the standard sizes, for the compute capability given, with no card.

It prints the name of each kernel. No kernel runs, so every result is garbage.
"""

import sys
from dataclasses import replace
from types import SimpleNamespace

import torch
import triton
from graphs import random_block
from triton.backends.compiler import GPUTarget

from distgnn.ops import backends, functional
from distgnn.ops.block import Activation

LEAST_SHARED_MEMORY = 101_376
"""That a program may have, on the cards of sm_86 and sm_89."""


def launch_all():
    kernels, block = (
        backends.triton_kernels(),
        random_block(0, 40, 40, weighted=sys.argv[1] == "80"),
    )
    backends.of = lambda _: kernels
    edges = block.indptr, block.indices, block.dst_rows
    for shared, inside in [(False, torch.ones(40, dtype=torch.bool)), (True, None)]:
        kernels.sampling.neighbours(*edges, 10, 1, shared, inside, 100)
    kernels.sampling.Numbering(40, "cpu", 40).relabel(block.dst_rows, block.indices.clone())
    x, a = torch.ones(40, 256).requires_grad_(), torch.ones(4, 64)
    many = torch.ones(20_000, 256).requires_grad_()
    activation = Activation(torch.zeros(len(many), dtype=torch.int32), 1, 0.5)
    weight, halved = torch.ones(1, 256, 256), replace(block, dtype=torch.bfloat16)
    for out in [
        functional.aggregate(halved, x, "gcn", "add"),
        functional.attend(halved, x, a, a),
        functional.linear(many, weight, a.flatten(), activation),
        functional.linear(many.detach().bfloat16(), weight.requires_grad_()),
        functional.activate(many, a.flatten(), activation),
    ]:
        out.backward(out.detach())


def compile_only(capability, seen):
    target, run = GPUTarget("cuda", capability, 32), triton.JITFunction.run
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: target,
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
        )
    )
    triton.JITFunction.run = lambda *args, **how: seen(run(*args, **how | {"warmup": True}))


def report(kernel):
    assert kernel.asm["cubin"]
    assert kernel.metadata.shared <= LEAST_SHARED_MEMORY or sys.argv[1] == "90", kernel.name
    print(kernel.name)


if __name__ == "__main__":
    compile_only(int(sys.argv[1]), report)
    launch_all()
