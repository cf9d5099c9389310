"""Exact inference for the user's own model, whose layers cannot be run one by one."""

from collections.abc import Iterator
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from distgnn import progress
from distgnn.interop.adapter import Adapter
from distgnn.ops.cpu import buffers
from distgnn.sampling.sampler import Sampler
from distgnn.store.graph import Graph
from distgnn.training.inference import Inference, Piece


class AtOnce:
    """Like an `Inference`. A worker takes its share of `nodes` as one batch of all neighbours."""

    def __init__(self, graph: Graph, nodes: Tensor, layers: int) -> None:
        self._nodes = graph.peers.mine(nodes)
        self._sampler = Sampler(graph, [None] * layers, copies=True)

    @torch.no_grad()
    def run(self, model: Adapter, title: str, embed: bool = False) -> Iterator[Piece]:
        count = len(self._nodes)
        with progress.bar(title), ExitStack() as stack:
            seen = stack.enter_context(model.last_input()) if embed else []
            output = model.eval()(*self._sampler.expand(self._nodes, 0, None))
        buffers.release()
        if count:
            yield Piece(self._nodes, output, seen[0][:count].contiguous() if seen else None)


def inference_for(
    model: nn.Module, graph: Graph, nodes: Tensor, layers: int, *memory: int
) -> Inference | AtOnce:
    if isinstance(model, Adapter):
        return AtOnce(graph, nodes, layers)
    return Inference(graph, nodes, layers, *memory)
