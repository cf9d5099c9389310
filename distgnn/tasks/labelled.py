"""Learning the labels of nodes, edges or graphs. An example is a row of its table."""

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from distgnn import group
from distgnn.errors import UserError
from distgnn.ops.block import Pairs
from distgnn.ops.hashing import Purpose, draw, key
from distgnn.ops.jit import Ints
from distgnn.sampling.feed import Seeds, Share
from distgnn.sampling.schedule import Step
from distgnn.sampling.shares import of_graphs, of_pairs
from distgnn.store import examples, hiding
from distgnn.store.format import SPLITS, split_codes
from distgnn.store.graph import Graph
from distgnn.store.labels import coded
from distgnn.tasks.goal import Goal
from distgnn.tasks.targets import Scores, target_of
from distgnn.tasks.task import Graphs, Questions


class Nodes(Seeds):
    """A `Task`. Those of edges and graphs differ only in what an example is."""

    def __init__(self, graph: Graph, goal: Goal, seed: int) -> None:
        self.whole, self.graph = graph, hiding.visible(graph)
        self._codes, values, split = self._read()
        if goal.folds:
            split = _folded(self._codes, split, goal, seed)
        self._members = {
            name: np.flatnonzero((split == number) & (self._codes >= 0)).astype(np.int32)
            for number, name in enumerate(SPLITS)
        }
        self.train = torch.from_numpy(self._members["train"])
        self.most = len(self.train)
        self.splits = [name for name in SPLITS[1:] if len(self._members[name])]
        self._target = target_of(goal, values, self._codes[self.train.numpy()])
        self.legend = self._target.legend

    def _read(self) -> tuple[Ints, pa.Array, NDArray[np.int8]]:
        """Each example's code, the values of the codes, and its split. It sets `starts`."""
        graph = self.whole
        self.starts = graph.cluster_starts.numpy()
        return graph.labels.numpy(), graph.classes, graph.split.numpy()

    def loss(self, share: Share, out: Tensor) -> Tensor:
        return self._target.loss(self._codes[share.truth], out)

    def questions(self, split: str) -> Questions:
        return torch.from_numpy(self._members[split])

    def outcome(self, split: str, asked: Tensor, out: Tensor) -> Tensor:
        return self._target.outcome(self._codes[asked.numpy()], out)

    def scores(self, split: str, outcomes: NDArray) -> Scores:
        return self._target.scores(self._codes[self._members[split]], outcomes)

    def breakdown(self, split: str, outcomes: NDArray) -> pa.Table:
        return self._target.breakdown(self._codes[self._members[split]], outcomes)


class Edges(Nodes):
    """A cluster batch takes the edges that have both ends in it."""

    def _read(self) -> tuple[Ints, pa.Array, NDArray[np.int8]]:
        table = self.whole.store.examples("edge")
        self._pairs = examples.pairs(self.whole.store, table)
        self.starts = self._pairs.dst.numpy().searchsorted(self.whole.cluster_starts.numpy())
        return *coded(table["label"].chunks), split_codes(table)

    def share(self, step: Step, number: int, inside: Tensor | None) -> Share:
        rows = step.seeds if inside is None else step.seeds[inside[self._pairs.src[step.seeds]]]
        mine = rows[group.share(len(rows))]
        return of_pairs(self.graph, self._pairs.at(mine), len(rows), mine.numpy())

    def questions(self, split: str) -> Pairs:
        return self._pairs.at(torch.from_numpy(self._members[split]))

    def outcome(self, split: str, asked: Tensor, out: Tensor) -> Tensor:
        return super().outcome(split, torch.from_numpy(self._members[split])[asked], out)


class WholeGraphs(Nodes):
    def _read(self) -> tuple[Ints, pa.Array, NDArray[np.int8]]:
        table = self.whole.store.examples("graph")
        self._firsts = examples.graph_starts(table)
        self.starts = self._firsts.numpy().searchsorted(self.whole.cluster_starts.numpy())
        return *coded(table["label"].chunks), split_codes(table)

    def share(self, step: Step, number: int, inside: Tensor | None) -> Share:
        mine = step.seeds[group.share(len(step.seeds))]
        return of_graphs(self.graph, self._firsts, mine, len(step.seeds))

    def questions(self, split: str) -> Graphs:
        return Graphs(torch.from_numpy(self._members[split]), self._firsts)


def _folded(codes: Ints, split: NDArray[np.int8], goal: Goal, seed: int) -> NDArray[np.int8]:
    """Deal the labelled examples into folds, class by class. The one after `test` is `valid`."""
    assert goal.folds
    known = np.flatnonzero(codes >= 0)
    if len(known) < goal.folds:
        raise UserError(f"--folds {goal.folds} is more than the {len(known)} labelled examples.")
    order = np.lexsort(
        [draw(key(seed, Purpose.FOLDS), known), codes[known] * (goal.target == "class")]
    )
    after = (np.arange(len(known)) - (goal.fold or 0)) % goal.folds
    split = np.full_like(split, -1)
    split[known[order]] = np.select([after == 0, after == 1], [2, 1], 0)
    return split
