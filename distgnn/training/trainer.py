"""One worker's part in a step, and in an evaluation."""

import time
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from distgnn import group
from distgnn.interop.factory import Factory
from distgnn.ops.streams import Awaited
from distgnn.sampling import bounds
from distgnn.sampling.feed import Feed
from distgnn.sampling.sampler import Batch, Sampler
from distgnn.store.graph import Graph
from distgnn.tasks.node import NodeClassification
from distgnn.training.adam import Adam
from distgnn.training.options import Recipe
from distgnn.training.weights import new_model
from distgnn.training.whole import inference_for


class Trainer:
    """All workers call the same methods with the same arguments, and get the same results."""

    def __init__(
        self, graph: Graph, recipe: Recipe, memory: int = 2**63, factory: Factory | None = None
    ) -> None:
        self.graph, self.recipe, self.task = graph, recipe, NodeClassification(graph)
        self.meter, self._memory, self._last_gradient = graph.peers.meter, memory, 0.0
        self.model = new_model(recipe.architecture, recipe.seed, factory).to(graph.device)
        self.optimiser = Adam(self.model.parameters(), recipe.lr, recipe.weight_decay)
        own, train = bool(recipe.architecture.form), self.task.examples("train")
        dtype = torch.bfloat16 if recipe.precision == "bf16" else torch.float32
        most = None if own else bounds.of(graph, recipe.sampler, recipe.fanout, recipe.batch)
        sampler = Sampler(
            graph, recipe.fanout, recipe.sampler == "labor", recipe.seed, dtype, most, copies=own
        )
        self.feed = Feed(
            graph, sampler, train, recipe.batch, recipe.sampler == "cluster", recipe.seed, own
        )
        self._synchronised: nn.Module = self.model
        if group.size() > 1:
            self._synchronised = DistributedDataParallel(self.model, find_unused_parameters=own)
            for parameter in filter(attrgetter("requires_grad"), self.model.parameters()):
                parameter.register_post_accumulate_grad_hook(self._note_gradient)
            # DDP lays its gradients out anew after one pass, which changes the order of their sums.
            # With that pass spent on an empty batch, a resumed run repeats to the bit.
            self._synchronised(*sampler.sample(train[:0], 0)).sum().backward()
            self.meter.take()
        self._inference: dict[str, Any] = {}

    def gradients(self, seeds: Tensor, batch: Batch) -> tuple[Awaited, dict[str, float]]:
        """Find a step's gradients. Returns its mean loss, and the meter's sums over workers."""
        with self.meter.timed("compute"):
            if not self.model.training:
                self.model.train()
            self.optimiser.zero_grad()
            mine = batch.blocks[-1].dst_ids
            loss = self.task.loss(mine, self._synchronised(*batch).float()) / len(seeds)
            # DDP averages over the workers, but each holds a part of one sum.
            loss.backward(torch.full_like(loss, group.size()))
            if group.size() > 1:
                self.meter.spend("all_reduce", time.perf_counter() - self._last_gradient)
        sums = self.meter.take()
        if group.size() > 1:
            with self.meter.timed("all_reduce"):
                loss = group.combine(loss.detach())
                sums = dict(zip(sums, group.total(list(sums.values())), strict=True))
        return Awaited(loss), sums

    def update(self) -> None:
        with self.meter.timed("compute"):
            self.optimiser.step()
        # The first worker saves its BatchNorm statistics, so all evaluate with those.
        for buffer in self.model.buffers() if group.size() > 1 else ():
            distributed.broadcast(buffer, 0)

    def evaluate(self, split: str) -> tuple[dict[str, float], int]:
        """The task's metrics on a split that has examples, and the bytes fetched for them."""
        if split not in self._inference:
            shape, examples = self.recipe.architecture, self.task.examples(split)
            self._inference[split] = inference_for(shape, self.graph, examples, self._memory)
        self.meter.take()
        sums = np.zeros(self.task.TALLY)
        for piece in self._inference[split].run(self.model, f"Evaluating on {split}"):
            sums += self.task.tally(piece.nodes, piece.output)
            del piece
        fetched, *tally = group.total([self.meter.take()["remote_bytes"], *sums.tolist()])
        return self.task.metrics(*tally), int(fetched)

    def _note_gradient(self, _: Tensor) -> None:
        self._last_gradient = time.perf_counter()
