"""A worker takes its seat: the threads, the GPU, and what each holds of the graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from distgnn.errors import UserError
from distgnn.nn.architecture import Architecture
from distgnn.store.format import Store
from distgnn.store.graph import Graph
from distgnn.store.offload import offload
from distgnn.store.placement import Chances, Placed, place
from distgnn.training import cores
from distgnn.training.devices import Seat


@contextmanager
def working(seat: Seat, smaller: str, shape: Architecture) -> Iterator[None]:
    """`smaller` tells the user how to make the job need less of the GPU."""
    with cores.computing(seat.threads, in_torch=bool(shape.form)):
        try:
            yield
        except torch.OutOfMemoryError:
            raise UserError(f"The GPU ran out of memory. {smaller}.") from None


def opened(store: Store, seat: Seat, chances: Callable[[Graph], Chances]) -> Placed:
    placed = place(store, seat.host, seat.memory, chances)
    if seat.device == "cpu":
        return placed
    device = torch.device(seat.device)
    return placed._replace(graph=offload(placed.graph, device, seat.gpu_memory, chances))
