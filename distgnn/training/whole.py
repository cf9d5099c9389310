"""Exact inference for the user's own model, whose layers cannot be run one by one."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

import torch
from torch import Tensor

from distgnn import progress
from distgnn.interop.adapter import Adapter
from distgnn.nn.architecture import Architecture
from distgnn.ops.cpu import buffers
from distgnn.sampling.sampler import Sampler
from distgnn.store.graph import Graph
from distgnn.training.inference import Piece


class AtOnce:
    """Like an `Inference`. A worker takes its share of `nodes` as one batch of all neighbours.

    If the model's output depends on the batch, that is always the whole graph.
    """

    def __init__(self, graph: Graph, nodes: Tensor, shape: Architecture) -> None:
        self.nodes, self._nodes, self._stored = nodes, graph.peers.mine(nodes), graph.stored
        whole = "batch" in shape.traits
        self._seeds = torch.arange(graph.num_nodes, dtype=torch.int32) if whole else self._nodes
        self._sampler = Sampler(graph, [None] * shape.layers, copies=True)

    @torch.no_grad()
    def run(self, model: Adapter, title: str, embed: bool = False) -> Iterator[Piece]:
        with progress.bar(title), ExitStack() as stack:
            seen = stack.enter_context(model.last_input()) if embed else []
            blocks, x = self._sampler.expand(self._seeds, 0, None)
            if (ids := self._stored) is not None:
                blocks = [
                    replace(b, dst_ids=ids[b.dst_ids], src_ids=ids[b.src_ids]) for b in blocks
                ]
            output = model.eval()(blocks, x)
            del blocks, x
        buffers.release()
        rows = slice(len(self._nodes)) if self._seeds is self._nodes else self._nodes
        if len(self._nodes):
            yield Piece(self._nodes, output[rows], seen[0][rows].contiguous() if seen else None)
