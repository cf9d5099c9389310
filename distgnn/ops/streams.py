"""Keeping the host out of a GPU's way. On a CPU, each of these is the plain thing."""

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
