"""The threads that a worker computes with."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from distgnn.ops import threads
from distgnn.ops.cpu import buffers, dense


@contextmanager
def computing(count: int | None) -> Iterator[None]:
    """Give the kernels their threads. Torch keeps to one, or its idle ones would spin on them."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threads.use(count := count or threads.available()):
            dense.warm_up(count)
            yield
    finally:
        torch.set_num_threads(before)
        buffers.release()
