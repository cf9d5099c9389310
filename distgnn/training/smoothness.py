"""How alike each layer makes the nodes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn import functional

from distgnn import group
from distgnn.nn.model import Model
from distgnn.ops.block import Block

SAMPLE = 512


class Smoothness:
    """The mean cosine between the rows of two distinct nodes, over a sample of the `nodes`.

    It is near 1 when a layer has smoothed all nodes into one direction.
    """

    def __init__(self, nodes: Tensor, num_nodes: int, device: torch.device) -> None:
        sample = nodes[:: -(-len(nodes) // SAMPLE)]
        self._count, self._sampled = len(sample), torch.zeros(num_nodes, dtype=torch.bool)
        self._sampled[sample] = True
        self._sampled = self._sampled.to(device)

    @contextmanager
    def watching(self, model: Model) -> Iterator[list[float]]:
        """Yields a list that gets a value for each layer. Each node must be computed just once."""
        sums, found = torch.zeros(len(model.layers), 1 + max(model.widths[1:])), list[float]()

        def watch(number: int, block: Block, h: Tensor) -> None:
            unit = functional.normalize(h[self._sampled[block.dst_ids]].float()).cpu()
            sums[number, 0] += unit.square().sum()
            sums[number, 1 : 1 + h.shape[1]] += unit.sum(0)

        model.watch = watch
        try:
            yield found
        finally:
            model.watch = None
        # The square of a sum holds every pair's product, and each row's with itself.
        products = group.combine(sums)[:, 1:].square().sum(1) - sums[:, 0]
        if self._count > 1:
            found += (products / (self._count * (self._count - 1))).tolist()
