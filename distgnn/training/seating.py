"""A worker takes its seat: the threads, the GPU, and what each holds of the graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from distgnn.errors import UserError
from distgnn.nn.architecture import Architecture
from distgnn.store.format import Store
from distgnn.store.graph import Graph
from distgnn.store.offload import offload
from distgnn.store.placement import Chances, Placed, place
from distgnn.training import cores
from distgnn.training.devices import Seat
from distgnn.training.recipe import Recipe


@contextmanager
def working(seat: Seat, smaller: str, shape: Architecture) -> Iterator[None]:
    """`smaller` tells the user how to make the job need less of the GPU."""
    with cores.computing(seat.threads, in_torch=bool(shape.form)):
        try:
            yield
        except torch.OutOfMemoryError:
            raise UserError(f"The GPU ran out of memory. {smaller}.") from None


def opened(store: Store, seat: Seat, recipe: Recipe, chances: Callable[[Graph], Chances]) -> Placed:
    if not recipe.architecture.edge_inputs:
        store = store.without_edge_features()
    placed = place(store, seat.host, seat.memory, chances)
    if recipe.architecture.kind != "mpnn":
        placed = placed._replace(graph=replace(placed.graph, edge_features=None))
    if seat.device == "cpu":
        return placed
    # Edges are hidden, and pairs are drawn, on the host.
    edges = recipe.goal.task in ("node", "graph")
    graph = offload(placed.graph, torch.device(seat.device), seat.gpu_memory, chances, edges)
    return placed._replace(graph=graph)
