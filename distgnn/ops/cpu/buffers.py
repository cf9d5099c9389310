"""Large outputs, recycled from step to step. Fresh memory would cost a page fault for each page."""

import math
import threading
import weakref

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

SMALL = 1 << 16
"""Up to this many floats, the system allocator recycles well enough."""
SPARE = 32
"""The most buffers that wait for reuse."""

_free: list[NDArray[np.float32]] = []
_choosing = threading.Lock()


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """An uninitialised tensor whose memory returns to the pool when its last view dies."""
    count = math.prod(shape)
    if (size := -(-count * dtype.itemsize // 4)) <= SMALL:
        return torch.empty(shape, dtype=dtype)
    with _choosing:
        buffer = _take(size)
    view = buffer.view(f"i{dtype.itemsize}")[:count].reshape(shape)
    weakref.finalize(view, _free.append, buffer)
    return torch.from_numpy(view).view(dtype)


def _take(size: int) -> NDArray[np.float32]:
    fitting = [(len(spare), i) for i, spare in enumerate(_free) if size <= len(spare) <= 2 * size]
    if fitting:
        return _free.pop(min(fitting)[1])
    # The new buffer can serve in place of those that are a little too small.
    _free[:] = [spare for spare in _free[-SPARE:] if not 0.7 * size < len(spare) < size]
    # Batches differ in size. The margin takes no memory until it is used.
    return aligned(size + size // 4)


def aligned(size: int) -> NDArray[np.float32]:
    """Uninitialised floats that start a cache line."""
    buffer = np.empty(size + 16, np.float32)
    return buffer[-buffer.ctypes.data % 64 // 4 :][:size]


def release() -> None:
    """Give the waiting buffers back to the system."""
    with _choosing:
        _free.clear()
