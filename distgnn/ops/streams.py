"""Keeping the host out of a GPU's way. On a CPU, each of these is the plain thing."""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor


def upload(values: Tensor, device: torch.device) -> Tensor:
    """Through pinned memory, so that the host does not wait for the work that is queued."""
    if device.type == "cuda" and values.is_cpu:
        return values.pin_memory().to(device, non_blocking=True)
    return values


class Awaited:
    """A number that the device has yet to compute. Reading it waits for no later work."""

    def __init__(self, value: Tensor) -> None:
        self._value = value.detach().to("cpu", non_blocking=True)
        self._done = value.is_cuda and torch.cuda.current_stream(value.device).record_event()

    def __float__(self) -> float:
        if self._done:
            self._done.synchronize()
        return float(self._value)


@functools.cache
def side(device: torch.device) -> torch.cuda.Stream:
    """The stream in which batches are made. Its small kernels go before a model's large ones."""
    return torch.cuda.Stream(device, priority=-1)


def overlapped[Item](items: Iterator[Item], device: torch.device) -> Iterator[Item]:
    """The device makes each of the `items` while it uses the last, and after the one before it."""
    if device.type != "cuda":
        yield from items
        return
    main, other = torch.cuda.current_stream(device), side(device)
    other.wait_stream(main)
    while True:
        with torch.cuda.stream(other):
            item = next(items, None)
        main.wait_stream(other)
        if item is None:
            return
        other.wait_stream(main)
        yield item


class Replay[Item]:
    """Calls `work` once, and from then on repeats its kernels as a CUDA graph.

    So `work` must not wait for the device, its inputs must be refilled in place, and each result is
    in the memory of the one before. Replays that never overlap may share memory: one is made
    `beside` another.
    """

    def __init__(
        self, work: Callable[[], Item], device: torch.device, beside: "Replay[Item] | None" = None
    ) -> None:
        self._work, self._graph = work, torch.cuda.CUDAGraph() if device.type == "cuda" else None
        if self._graph is not None:
            work()  # Kernels cannot be loaded during a capture.
            pool = beside._graph.pool() if beside and beside._graph else None
            # NCCL's watchdog calls CUDA from a thread of its own.
            with torch.cuda.graph(self._graph, pool, capture_error_mode="thread_local"):
                self._result = work()

    def __call__(self) -> Item:
        if self._graph is None:
            return self._work()
        self._graph.replay()
        return self._result
