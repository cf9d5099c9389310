"""Node classification: the examples, the loss, the metrics and the form of a prediction."""

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from distgnn.ops.streams import upload
from distgnn.store.graph import Graph


class NodeClassification:
    """An example is a stored id, and a model's output for it is a logit for each class."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def examples(self, split: str) -> Tensor:
        return self._graph.nodes_in(split)

    def loss(self, nodes: Tensor, logits: Tensor) -> Tensor:
        """The sum over `nodes`, so that it adds up over workers."""
        return functional.cross_entropy(logits, self._labels(nodes), reduction="sum")

    def tally(self, nodes: Tensor, logits: Tensor) -> list[float]:
        """Numbers whose sums over all examples give the `metrics`."""
        right = logits.argmax(1) == self._labels(nodes)
        return [len(nodes), float(right.sum()), float(self.loss(nodes, logits))]

    TALLY = 3

    @staticmethod
    def metrics(count: float, right: float, loss: float) -> dict[str, float]:
        return {"accuracy": right / count, "loss": loss / count}

    @staticmethod
    def merit(metrics: dict[str, float]) -> tuple[float, ...]:
        """Greater for a better model."""
        return metrics["accuracy"], -metrics["loss"]

    @staticmethod
    def predictions(logits: Tensor, classes: pa.Array) -> dict[str, pa.Array]:
        probability, chosen = (each.cpu() for each in torch.softmax(logits, 1).max(1))
        return {
            "prediction": classes.take(chosen.numpy()),
            "probability": pa.array(probability.numpy()),
        }

    def _labels(self, nodes: Tensor) -> Tensor:
        return self._graph.labels.index_select(0, upload(nodes, self._graph.device)).long()
