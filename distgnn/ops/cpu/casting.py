"""Between float32 and bfloat16, on all threads. It saves compiling a large kernel for each."""

import torch
from torch import Tensor

from distgnn.ops import threads
from distgnn.ops.cpu import buffers
from distgnn.ops.cpu.lanes import kind_of, rounded, widen
from distgnn.ops.jit import Rows, kernel


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    out = buffers.empty(*x.shape, dtype=dtype)
    threads.over_ranges(_cast, x.numel(), 1, x.view(1, x.numel()), out.view(1, x.numel()))
    return out


@kernel
def _cast(start: int, stop: int, x: Rows, out: Rows) -> None:
    values, results = x[0, start:stop], out[0, start:stop]
    for k in range(len(values)):
        results[k] = rounded(kind_of(out), widen(values[k]))
