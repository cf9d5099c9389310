"""The workers of a job. With no process group, this process is the only one."""

from typing import TypeVar

import torch
from torch import distributed

Value = TypeVar("Value")


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def share(count: int) -> slice:
    """This worker's piece of `count` items. It may be empty."""
    return slice(count * rank() // size(), count * (rank() + 1) // size())


def total(values: list[float]) -> list[float]:
    """The sums over all workers."""
    sums = torch.tensor(values, dtype=torch.float64)
    if size() > 1:
        distributed.all_reduce(sums)
    return sums.tolist()


def wait() -> None:
    """Return once every worker has called this."""
    total([0])


def from_first(value: Value) -> Value:
    """The first worker's `value`."""
    box = [value]
    if size() > 1:
        distributed.broadcast_object_list(box, device=torch.device("cpu"))
    return box[0]
