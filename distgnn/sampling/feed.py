"""The batches of an epoch, for our loop and for the user's own."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from distgnn.sampling import schedule
from distgnn.sampling.prefetch import ahead
from distgnn.sampling.sampler import Batch, Sampler
from distgnn.sampling.schedule import Step
from distgnn.store.graph import Graph


@dataclass(frozen=True)
class Feed:
    """A step takes `size` of the `examples` or, `by_clusters`, those of so many clusters.

    With `overlap` a thread makes the next batch, as it always does if anything must be fetched.
    """

    graph: Graph
    sampler: Sampler
    examples: Tensor
    size: int
    by_clusters: bool
    seed: int
    overlap: bool = False

    def steps(self, epoch: int) -> list[Step]:
        deal = self.examples, self.size, self.seed, epoch
        if self.by_clusters:
            return schedule.by_clusters(self.graph, *deal)
        return schedule.by_nodes(*deal)

    def batches(self, steps: list[Step], first: int) -> Iterator[tuple[Tensor, Batch]]:
        """Each step's seeds and this worker's batch. `first` is the number of the first step."""
        graph, meter = self.graph, self.graph.peers.meter

        def sample(number: int, seeds: Tensor, inside: Tensor | None) -> tuple[Tensor, Batch]:
            with meter.timed("sampling"):
                return seeds, self.sampler.sample(seeds, number, inside)

        masked = enumerate(schedule.with_masks(graph, steps), first)
        batches = (sample(number, step.seeds, inside) for number, (step, inside) in masked)
        return ahead(batches, meter, graph.device) if graph.fetches or self.overlap else batches
