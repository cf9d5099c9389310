"""Fetching the next batch while this one is computed."""

import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from distgnn.meter import Meter
from distgnn.ops.block import Block


def ahead[Item](items: Iterator[Item], meter: Meter, device: torch.device) -> Iterator[Item]:
    """The `items`, none of which is None. Another thread makes each while the last is in use."""
    pool = ThreadPoolExecutor(1)
    if device.type == "cuda":
        items = _aside(items, torch.cuda.current_stream(device))
    try:
        coming = pool.submit(next, items, None)
        while True:
            with meter.timed("waiting"):
                item = coming.result()
            if item is None:
                return
            coming = pool.submit(next, items, None)
            yield item
    finally:
        pool.shutdown(wait=False)


@functools.cache
def _side(device: torch.device) -> torch.cuda.Stream:
    """One for each card, since freed memory is kept for its stream. Its kernels go first."""
    return torch.cuda.Stream(device, priority=-1)


def _aside[Item](items: Iterator[Item], main: torch.cuda.Stream) -> Iterator[Item]:
    """Move this thread to a stream of its own, so that its copies overlap the work in `main`."""
    side = _side(main.device)
    torch.cuda.set_device(main.device)
    torch.cuda.set_stream(side)
    side.wait_stream(main)
    for item in items:
        side.synchronize()
        _lend(item, main)
        yield item


def _lend(item: Any, stream: torch.cuda.Stream) -> None:
    """Keep the memory of `item`'s tensors from being used again until `stream` has read it."""
    if isinstance(item, Tensor) and item.is_cuda:
        item.record_stream(stream)
    elif isinstance(item, Block | tuple | list):
        for part in vars(item).values() if isinstance(item, Block) else item:
            _lend(part, stream)
