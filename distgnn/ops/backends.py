"""Which kernels serve a device. Where none do, `reference` does."""

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from distgnn import progress
from distgnn.folders import cache_folder
from distgnn.ops.cpu import aggregation, attention, buffers, dense, sampling

OLDEST_CARD = (8, 0)
"""The compute capability from which Triton is supported."""


class Kernels(NamedTuple):
    """Four modules, whose functions take the same arguments on every device."""

    aggregation: Any
    attention: Any
    dense: Any
    sampling: Any
    empty_like: Callable[[Tensor], Tensor]


CPU = Kernels(
    aggregation, attention, dense, sampling, lambda x: buffers.empty(*x.shape, dtype=x.dtype)
)


def of(device: torch.device) -> Kernels | None:
    if device.type == "cpu":
        return CPU
    return _for_card(device.index or 0) if device.type == "cuda" else None


@functools.cache
def triton_kernels() -> Kernels:
    from distgnn.ops.gpu import aggregation, attention, dense, sampling

    return Kernels(aggregation, attention, dense, sampling, torch.empty_like)


@functools.cache
def _for_card(number: int) -> Kernels | None:
    # Triton's own choice is in the home folder, which may be read-only.
    os.environ.setdefault("TRITON_CACHE_DIR", str(cache_folder() / "kernels" / "triton"))
    try:
        if torch.cuda.get_device_capability(number) < OLDEST_CARD:
            raise RuntimeError("the card is older than Ampere")
        import triton

        triton.runtime.driver.active.get_current_target()  # This needs a C compiler.
    except Exception as error:  # A missing part shows as anything from OSError to AssertionError.
        progress.say(f"Using plain torch ops, which are slower, since Triton cannot run: {error}")
        return None
    return triton_kernels()
