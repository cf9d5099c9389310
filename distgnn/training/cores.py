"""The threads that a worker computes with."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from distgnn.ops import threads
from distgnn.ops.cpu import buffers, dense


@contextmanager
def computing(count: int | None, in_torch: bool = False) -> Iterator[None]:
    """Give the kernels their threads. Torch keeps to one, or its idle ones would spin on them.

    It gets them too if the work is done `in_torch`, as that of the user's own model is.
    """
    before, count = torch.get_num_threads(), count or threads.available()
    torch.set_num_threads(count if in_torch else 1)
    try:
        with threads.use(count):
            dense.warm_up(count)
            yield
    finally:
        torch.set_num_threads(before)
        buffers.release()
