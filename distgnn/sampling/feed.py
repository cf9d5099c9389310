"""The batches of an epoch, for our loop and for the user's own."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from numpy.typing import NDArray
from torch import Tensor

from distgnn import group
from distgnn.ops.block import Block, Pairs
from distgnn.ops.jit import Longs
from distgnn.sampling import schedule
from distgnn.sampling.prefetch import ahead
from distgnn.sampling.sampler import Batch, Sampler
from distgnn.sampling.schedule import Step
from distgnn.store.graph import Graph


class Share(NamedTuple):
    """A worker's part of a step.

    Attributes:
        total: the step's examples, over all workers.
        truth: by which the task knows the answer to each of this worker's.
        seeds: their distinct nodes, ascending. None if the examples are nodes.
        query: where each example's rows are among those.
        hidden: the `keys_of` edges that the batch must not have.
    """

    total: int
    truth: NDArray
    seeds: Tensor | None = None
    query: Pairs | Block | None = None
    hidden: Longs | None = None


class Examples(Protocol):
    """
    Attributes:
        train: int32, ascending numbers, which follow the order of the stored ids.
        starts: [clusters + 1] the first number of each cluster.
    """

    train: Tensor
    starts: Longs

    def share(self, step: Step, number: int, inside: Tensor | None) -> Share:
        """All workers call this together. `inside` marks the nodes of a cluster batch."""


@dataclass
class Seeds:
    """`Examples` that are nodes."""

    train: Tensor
    starts: Longs

    def share(self, step: Step, number: int, inside: Tensor | None) -> Share:
        return Share(len(step.seeds), step.seeds[group.share(len(step.seeds))].numpy())


@dataclass(frozen=True)
class Feed:
    """A step takes `size` of the `examples` or, `by_clusters`, those of so many clusters.

    With `overlap` a thread makes the next batch, as it always does if anything must be fetched.
    """

    graph: Graph
    sampler: Sampler
    examples: Examples
    size: int
    by_clusters: bool
    seed: int
    overlap: bool = False

    def steps(self, epoch: int) -> list[Step]:
        deal = self.examples.train, self.size, self.seed, epoch
        if self.by_clusters:
            return schedule.by_clusters(self.examples.starts, *deal)
        return schedule.by_nodes(*deal)

    def batch(self, step: Step, number: int, inside: Tensor | None = None) -> tuple[Share, Batch]:
        share = self.examples.share(step, number, inside)
        if share.seeds is None:
            return share, self.sampler.sample(step.seeds, number, inside)
        return share, self.sampler.around(share.seeds, number, inside, share.hidden)

    def batches(self, steps: list[Step], first: int) -> Iterator[tuple[Share, Batch]]:
        """`first` is the number of the first step."""
        graph, meter = self.graph, self.graph.peers.meter

        def sample(step: Step, number: int, inside: Tensor | None) -> tuple[Share, Batch]:
            with meter.timed("sampling"):
                return self.batch(step, number, inside)

        masked = enumerate(schedule.with_masks(graph, steps), first)
        batches = (sample(step, number, inside) for number, (step, inside) in masked)
        return ahead(batches, meter, graph.device) if graph.fetches or self.overlap else batches
