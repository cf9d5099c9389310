"""One worker's part in a step, and in an evaluation."""

import time
from contextlib import nullcontext
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from distgnn import group
from distgnn.interop.factory import Factory
from distgnn.meter import of_all
from distgnn.nn.heads import body_of
from distgnn.ops.streams import Awaited
from distgnn.sampling import bounds
from distgnn.sampling.feed import Feed, Share
from distgnn.sampling.sampler import Batch, Sampler
from distgnn.sampling.schedule import Step
from distgnn.store.budget import UNLIMITED, Room
from distgnn.store.graph import Graph
from distgnn.tasks import labelled
from distgnn.tasks.goal import PAIRED
from distgnn.tasks.links import Links
from distgnn.tasks.task import Task
from distgnn.training.adam import Adam
from distgnn.training.answering import answering
from distgnn.training.recipe import SAMPLED, Recipe
from distgnn.training.smoothness import Smoothness
from distgnn.training.weights import new_model


class Evaluation(NamedTuple):
    """
    Attributes:
        smoothness: of each layer.
        fetched: the bytes that hosts sent for all this.
        seconds: each worker's, until it had its outputs.
        breakdown: of a test on labels, as a `Target` gives it.
    """

    metrics: dict[str, float]
    smoothness: list[float]
    fetched: int
    seconds: list[float]
    breakdown: pa.Table | None


def _task(graph: Graph, recipe: Recipe) -> Task:
    goal = recipe.goal
    if goal.task in PAIRED:
        return Links(graph, goal, recipe.seed, recipe.sampler in SAMPLED)
    kinds = {"node": labelled.Nodes, "edge": labelled.Edges, "graph": labelled.WholeGraphs}
    return kinds[goal.task](graph, goal, recipe.seed)


class Trainer:
    """All workers call the same methods with the same arguments, and get the same results."""

    def __init__(
        self, graph: Graph, recipe: Recipe, room: Room = UNLIMITED, factory: Factory | None = None
    ) -> None:
        self.recipe, self.task, shape = recipe, _task(graph, recipe), recipe.architecture
        self.graph = graph = self.task.graph
        self.meter, self._room, self._last_gradient = graph.peers.meter, room, 0.0
        self.model = new_model(shape, recipe.seed, factory).to(graph.device)
        self.optimiser = Adam(self.model.parameters(), recipe.lr, recipe.weight_decay)
        own, shared, most = bool(shape.form), recipe.sampler == "labor", None
        dtype = torch.bfloat16 if recipe.precision == "bf16" else torch.float32
        if shape.takes_padding and not graph.samples_apart:
            most = bounds.of(graph, recipe.sampler, recipe.fanout, recipe.batch)
        in_place = shape.in_place and not shape.input_dropout
        sampler = Sampler(graph, recipe.fanout, shared, recipe.seed, dtype, most, own, in_place)
        by_clusters = recipe.sampler == "cluster"
        size = self.task.most if recipe.sampler == "full" else min(recipe.batch, self.task.most)
        size = recipe.batch if by_clusters else size
        self.feed = Feed(graph, sampler, self.task, size, by_clusters, recipe.seed, own)
        self._buffers = list(self.model.buffers())
        self._updated: list[Tensor] = []
        self._synchronised: nn.Module = self.model
        if group.size() > 1:
            self._synchronised = DistributedDataParallel(self.model, find_unused_parameters=own)
            for parameter in filter(attrgetter("requires_grad"), self.model.parameters()):
                parameter.register_post_accumulate_grad_hook(self._note_gradient)
            # DDP lays its gradients out anew after one pass, which changes the order of their sums.
            # With that pass spent on an empty batch, a resumed run repeats to the bit.
            self._forward(*self.feed.batch(Step(self.task.train[:0]), 0)).sum().backward()
            self.meter.take()
        self._evaluations: dict[str, tuple[Any, Smoothness | None]] = {}

    def _forward(self, share: Share, batch: Batch) -> Tensor:
        query = [] if share.query is None else [share.query]
        return self._synchronised(*batch, *query).float()

    def gradients(self, share: Share, batch: Batch) -> tuple[Awaited, list[dict[str, float]]]:
        """Find a step's gradients. Returns its mean loss, and each worker's meter's sums."""
        with self.meter.timed("compute"):
            if not self.model.training:
                self.model.train()
            self.optimiser.zero_grad()
            before = [buffer.clone() for buffer in self._buffers]
            loss = self.task.loss(share, self._forward(share, batch)) / max(share.total, 1)
            # DDP averages over the workers, but each holds a part of one sum.
            loss.backward(torch.full_like(loss, group.size()))
            # A checkpoint may come before `update`, and then must not hold this step's statistics.
            self._updated = self._swap_buffers(before)
            if group.size() > 1:
                self.meter.spend("all_reduce", time.perf_counter() - self._last_gradient)
        spent = [self.meter.take()]
        if group.size() > 1:
            with self.meter.timed("all_reduce"):
                loss = group.combine(loss.detach())
                spent = of_all(spent[0])
        return Awaited(loss), spent

    def update(self) -> None:
        with self.meter.timed("compute"):
            self.optimiser.step()
            self._swap_buffers(self._updated)
        # The first worker saves its BatchNorm statistics, so all evaluate with those.
        for buffer in self._buffers if group.size() > 1 else ():
            distributed.broadcast(buffer, 0)

    def _swap_buffers(self, values: list[Tensor]) -> list[Tensor]:
        before = [buffer.clone() for buffer in self._buffers]
        for buffer, value in zip(self._buffers, values, strict=True):
            buffer.copy_(value)
        return before

    def evaluate(self, split: str) -> Evaluation:
        """On one of the task's `splits`."""
        shape, task, started = self.recipe.architecture, self.task, time.perf_counter()
        if split not in self._evaluations:
            made = answering(shape, task.whole, task.questions(split), self._room)
            place = task.whole.num_nodes, task.whole.device
            self._evaluations[split] = made, None if shape.form else Smoothness(made.nodes, *place)
        inference, smoothness = self._evaluations[split]
        self.meter.take()
        outcomes = []
        watched: Any = smoothness.watching(body_of(self.model)) if smoothness else nullcontext([])
        with watched as alike:
            for piece in inference.run(self.model, f"Evaluating on {split}"):
                outcomes.append(task.outcome(split, piece.nodes, piece.output).cpu().numpy().copy())
                del piece
            busy = time.perf_counter() - started
        shares, fetched, seconds = zip(
            *group.from_all((outcomes, self.meter.take()["remote_bytes"], busy)), strict=True
        )
        found = np.concatenate([part for share in shares for part in share])
        scores, breakdown = task.scores(split, found), None
        if split == "test" and isinstance(task, labelled.Nodes):
            breakdown = task.breakdown(split, found)
        known = {name: value for name, value in scores.items() if value is not None}
        return Evaluation(known, alike, int(sum(fetched)), list(seconds), breakdown)

    def _note_gradient(self, _: Tensor) -> None:
        self._last_gradient = time.perf_counter()
