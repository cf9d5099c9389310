"""One worker's part in a step, and in an evaluation."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from distgnn.sampling import schedule
from distgnn.sampling.sampler import Sampler
from distgnn.sampling.schedule import Step
from distgnn.store.graph import Graph
from distgnn.tasks.node import NodeClassification
from distgnn.training import group
from distgnn.training.inference import Inference
from distgnn.training.options import Recipe
from distgnn.training.weights import new_model


class Trainer:
    """All workers call the same methods with the same arguments, and get the same results."""

    def __init__(self, graph: Graph, recipe: Recipe, device: torch.device) -> None:
        self.graph, self.recipe, self.task = graph, recipe, NodeClassification(graph)
        self.model = new_model(recipe.architecture, recipe.seed).to(device)
        self.sampler = Sampler(graph, recipe.fanout, recipe.sampler == "labor", recipe.seed, device)
        self.optimiser = torch.optim.Adam(
            self.model.parameters(), recipe.lr, weight_decay=recipe.weight_decay, fused=True
        )
        self._synchronised: nn.Module = self.model
        if group.size() > 1:
            self._synchronised = DistributedDataParallel(self.model)
        self._train = self.task.examples("train")
        self._inference: dict[str, Inference] = {}

    def steps(self, epoch: int) -> list[Step]:
        deal = self._train, self.recipe.batch, self.recipe.seed, epoch
        if self.recipe.sampler == "cluster":
            return schedule.by_clusters(self.graph, *deal)
        return schedule.by_nodes(*deal)

    def gradients(self, seeds: Tensor, number: int, inside: Tensor | None = None) -> float:
        """Find the gradients of step `number`, and return its mean loss over all `seeds`."""
        if not self.model.training:
            self.model.train()
        self.optimiser.zero_grad()
        mine = seeds[group.share(len(seeds))]
        output = self._synchronised(*self.sampler.sample(mine, number, inside))
        loss = self.task.loss(mine, output) / len(seeds)
        # DDP averages over the workers, but each holds a part of one sum.
        (loss * group.size()).backward()
        return group.total([loss.item()])[0]

    def evaluate(self, split: str) -> dict[str, float]:
        """The task's metrics on a split that has examples."""
        if split not in self._inference:
            examples, layers = self.task.examples(split), self.recipe.architecture.layers
            self._inference[split] = Inference(self.graph, examples, layers)
        sums = np.zeros(self.task.TALLY)
        for piece in self._inference[split].run(self.model, f"Evaluating on {split}"):
            sums += self.task.tally(piece.nodes, piece.output)
            del piece
        return self.task.metrics(*group.total(sums.tolist()))
