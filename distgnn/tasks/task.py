"""What the one loop needs of a task."""

from typing import Any, NamedTuple, Protocol

import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

from distgnn.ops.block import Pairs
from distgnn.sampling.feed import Examples, Share
from distgnn.store.graph import Graph


class Graphs(NamedTuple):
    """The ascending `numbers` of some of a store's graphs, whose nodes begin at `starts`."""

    numbers: Tensor
    starts: Tensor


type Questions = Tensor | Pairs | Graphs
"""What a model's outputs are wanted for. A tensor is ascending stored ids."""


class Task(Examples, Protocol):
    """All workers make it together, and have the same.

    Attributes:
        graph: what training passes messages over.
        whole: what evaluation does.
        splits: those of `valid` and `test` that have examples.
        most: the examples that one step may take.
        legend: what the outputs mean.
    """

    graph: Graph
    whole: Graph
    splits: list[str]
    most: int
    legend: pa.Table

    def loss(self, share: Share, out: Tensor) -> Tensor:
        """The sum over this worker's examples."""

    def questions(self, split: str) -> Questions: ...

    def outcome(self, split: str, asked: Tensor, out: Tensor) -> Tensor:
        """What `scores` needs of the outputs for some nodes, graphs or positions among pairs."""

    def scores(self, split: str, outcomes: NDArray) -> dict[str, Any]:
        """The metrics, from the outcomes of all questions. An undefined one is None."""


def merit(scores: dict[str, float]) -> tuple[float, ...]:
    """Greater for a better model. ROC-AUC alone may peak before any decision is right."""
    decisions = scores.get("accuracy", scores.get("f1", 0))
    return decisions + scores.get("roc_auc", 0), -scores["loss"]
