"""One worker's part in a step, and in an evaluation."""

import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from distgnn import group
from distgnn.ops.streams import Awaited, overlapped
from distgnn.sampling import schedule, steady
from distgnn.sampling.prefetch import ahead
from distgnn.sampling.sampler import Batch, Sampler
from distgnn.sampling.schedule import Step
from distgnn.store.graph import Graph
from distgnn.tasks.node import NodeClassification
from distgnn.training.adam import Adam
from distgnn.training.inference import Inference
from distgnn.training.objective import Objective, Replayed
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
        replays = steady.suits(graph, recipe.fanout, recipe.sampler)
        self._samplers = self._new_samplers(replays)
        self._objective: nn.Module = (Replayed if replays else Objective)(self.model, self.task)
        if group.size() > 1:
            self._objective = DistributedDataParallel(self._objective)
            for parameter in self.model.parameters():
                parameter.register_post_accumulate_grad_hook(self._note_gradient)
            # DDP lays its gradients out anew after one pass, which changes the order of their sums.
            # With that pass spent on an empty batch, a resumed run repeats to the bit.
            nothing = Step(self._train[:0], self.steps(1)[0].clusters)
            ((_, batch),) = self.batches([nothing], 0)
            self._objective(batch).backward()
            self.meter.take()
        self._inference: dict[str, Inference] = {}

    def _new_samplers(self, replays: bool) -> list[Sampler]:
        """They take turns. With two, one batch is drawn while the other is in use."""
        graph, recipe = self.graph, self.recipe
        dtype = torch.bfloat16 if recipe.precision == "bf16" else torch.float32
        how = graph, recipe.fanout, recipe.sampler == "labor", recipe.seed, dtype
        if not replays:
            return [Sampler(*how)]
        if recipe.sampler == "full":
            return [steady.SteadySampler(None, *how)]
        most = steady.bounds(graph, self._train, recipe.batch, recipe.sampler == "cluster")
        return [steady.SteadySampler(most, *how) for _ in range(2)]

    def steps(self, epoch: int) -> list[Step]:
        deal = self._train, self.recipe.batch, self.recipe.seed, epoch
        if self.recipe.sampler == "cluster":
            return schedule.by_clusters(self.graph, *deal)
        return schedule.by_nodes(*deal)

    def batches(self, steps: list[Step], first: int) -> Iterator[tuple[Tensor, Batch]]:
        """Each step's seeds and this worker's batch. `first` is the number of the first step."""

        def sample(number: int, seeds: Tensor, inside: Tensor | None) -> tuple[Tensor, Batch]:
            with self.meter.timed("sampling"):
                sampler = self._samplers[number % len(self._samplers)]
                return seeds, sampler.sample(seeds, number, inside)

        masked = enumerate(schedule.with_masks(self.graph, steps), first)
        batches = (sample(number, step.seeds, inside) for number, (step, inside) in masked)
        if len(self._samplers) > 1:
            return overlapped(batches, self.graph.device)
        return ahead(batches, self.meter, self.graph.device) if self.graph.fetches else batches

    def gradients(self, seeds: Tensor, batch: Batch) -> tuple[Awaited, dict[str, float]]:
        """Find a step's gradients. Returns its mean loss, and the meter's sums over workers."""
        with self.meter.timed("compute"):
            if not self.model.training:
                self.model.train()
            self.optimiser.zero_grad()
            loss = self._objective(batch) / len(seeds)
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
