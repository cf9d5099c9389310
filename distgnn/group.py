"""The workers of a job. With no process group, this process is the only one.

Every worker must call each function that communicates, in the same order, from its main thread.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, distributed

_CPU = torch.device("cpu")


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def share(count: int, among: range | None = None) -> slice:
    """This worker's piece of `count` items, which the ranks `among` share. It may be empty."""
    ranks = among or range(size())
    place = ranks.index(rank())
    return slice(count * place // len(ranks), count * (place + 1) // len(ranks))


def combine(values: Tensor, how: Any = distributed.ReduceOp.SUM) -> Tensor:
    """Reduce `values` over all workers, in place."""
    if size() > 1:
        distributed.all_reduce(values, how)
    return values


def total(values: list[float]) -> list[float]:
    """The sums over all workers."""
    return combine(torch.tensor(values, dtype=torch.float64)).tolist()


def largest(values: Tensor) -> Tensor:
    return combine(values, distributed.ReduceOp.MAX)


def wait() -> None:
    """Return once every worker has called this."""
    total([0])


def padded[Value](items: list[Value], filler: Value) -> list[Value]:
    """`items`, made as long as the longest of any worker, so that all take as many turns."""
    return items + [filler] * (int(largest(torch.tensor(len(items)))) - len(items))


def from_first[Value](value: Value) -> Value:
    """The first worker's `value`."""
    box = [value]
    if size() > 1:
        distributed.broadcast_object_list(box, device=_CPU)
    return box[0]


def from_all[Value](value: Value) -> list[Value]:
    """Every worker's `value`, by rank."""
    values = [value] * size()
    if size() > 1:
        distributed.all_gather_object(values, value)
    return values


def to_first[Value](items: Iterable[Value]) -> Iterator[Value]:
    """On the first worker, every worker's `items` by rank, one at a time. On the others, none."""
    if rank():
        for item in items:
            distributed.send_object_list([item], 0, device=_CPU)
        distributed.send_object_list([None], 0, device=_CPU)
        return
    yield from items
    for sender in range(1, size()):
        while (received := _receive(sender)) is not None:
            yield received


def _receive(sender: int) -> Any:
    box = [None]
    distributed.recv_object_list(box, sender, device=_CPU)
    return box[0]
