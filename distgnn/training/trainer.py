"""One worker's part in a step, and in an evaluation."""

import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from distgnn import group
from distgnn.ops.streams import Awaited
from distgnn.sampling import bounds, schedule
from distgnn.sampling.prefetch import ahead
from distgnn.sampling.sampler import Batch, Sampler
from distgnn.sampling.schedule import Step
from distgnn.store.graph import Graph
from distgnn.tasks.node import NodeClassification
from distgnn.training.adam import Adam
from distgnn.training.inference import Inference
from distgnn.training.options import Recipe
from distgnn.training.weights import new_model


class Trainer:
    """All workers call the same methods with the same arguments, and get the same results."""

    def __init__(self, graph: Graph, recipe: Recipe, memory: int = 2**63) -> None:
        self.graph, self.recipe, self.task = graph, recipe, NodeClassification(graph)
        self.meter, self._memory = graph.peers.meter, memory
        self.model = new_model(recipe.architecture, recipe.seed).to(graph.device)
        self.optimiser = Adam(self.model.parameters(), recipe.lr, recipe.weight_decay)
        self._train, self._last_gradient = self.task.examples("train"), 0.0
        dtype = torch.bfloat16 if recipe.precision == "bf16" else torch.float32
        most = bounds.of(graph, recipe.sampler, recipe.fanout, recipe.batch)
        self.sampler = Sampler(
            graph, recipe.fanout, recipe.sampler == "labor", recipe.seed, dtype, most
        )
        self._synchronised: nn.Module = self.model
        if group.size() > 1:
            self._synchronised = DistributedDataParallel(self.model)
            for parameter in self.model.parameters():
                parameter.register_post_accumulate_grad_hook(self._note_gradient)
            # DDP lays its gradients out anew after one pass, which changes the order of their sums.
            # With that pass spent on an empty batch, a resumed run repeats to the bit.
            self._synchronised(*self.sampler.sample(self._train[:0], 0)).sum().backward()
            self.meter.take()
        self._inference: dict[str, Inference] = {}

    def steps(self, epoch: int) -> list[Step]:
        deal = self._train, self.recipe.batch, self.recipe.seed, epoch
        if self.recipe.sampler == "cluster":
            return schedule.by_clusters(self.graph, *deal)
        return schedule.by_nodes(*deal)

    def batches(self, steps: list[Step], first: int) -> Iterator[tuple[Tensor, Batch]]:
        """Each step's seeds and this worker's batch. `first` is the number of the first step."""

        def sample(number: int, seeds: Tensor, inside: Tensor | None) -> tuple[Tensor, Batch]:
            with self.meter.timed("sampling"):
                return seeds, self.sampler.sample(seeds, number, inside)

        masked = enumerate(schedule.with_masks(self.graph, steps), first)
        batches = (sample(number, step.seeds, inside) for number, (step, inside) in masked)
        return ahead(batches, self.meter, self.graph.device) if self.graph.fetches else batches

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

    def evaluate(self, split: str) -> tuple[dict[str, float], int]:
        """The task's metrics on a split that has examples, and the bytes fetched for them."""
        if split not in self._inference:
            examples, layers = self.task.examples(split), self.recipe.architecture.layers
            self._inference[split] = Inference(self.graph, examples, layers, self._memory)
        self.meter.take()
        sums = np.zeros(self.task.TALLY)
        for piece in self._inference[split].run(self.model, f"Evaluating on {split}"):
            sums += self.task.tally(piece.nodes, piece.output)
            del piece
        fetched, *tally = group.total([self.meter.take()["remote_bytes"], *sums.tolist()])
        return self.task.metrics(*tally), int(fetched)

    def _note_gradient(self, _: Tensor) -> None:
        self._last_gradient = time.perf_counter()
