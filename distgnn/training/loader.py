"""A store's batches, for the user's own training loop."""

import socket
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import torch
from torch import Tensor

from distgnn import group, progress
from distgnn.errors import UserError
from distgnn.meter import Meter
from distgnn.objects import locate
from distgnn.ops import threads
from distgnn.ops.block import Block
from distgnn.ops.sparse import dense
from distgnn.options import parse
from distgnn.sampling import chances
from distgnn.sampling.feed import Feed, Seeds
from distgnn.sampling.prefetch import ahead
from distgnn.sampling.sampler import Batch, Sampler, SubgraphSampler
from distgnn.store import hiding
from distgnn.store.format import SPLITS, open_store
from distgnn.store.graph import Graph
from distgnn.store.placement import Chances, place
from distgnn.training.options import LoaderOptions
from distgnn.training.recipe import batching, depth


class Examples(NamedTuple):
    """
    Attributes:
        blocks: from the input layer to the seeds.
        x: the scaled features of the first block's sources.
        y: each seed's label, as a position in the loader's `classes`, or -1.
        nodes: each seed's stored id, a position in the loader's `ids`.
        total: the step's seeds over all workers.
    """

    blocks: list[Block]
    x: Tensor
    y: Tensor
    nodes: Tensor
    total: int


class Loader:
    """Each pass over it is the next epoch, with the batches that `train` would draw.

    In a torch process group all ranks make it and iterate together, and each gets its share.

    Attributes:
        inputs: the width of `x`.
        classes: the user's labels. Single values are sorted.
        epoch: the passes begun so far. Set it to resume a run.
    """

    def __init__(self, store: str | Path, split: str = "train", **options: Any) -> None:
        self._options = chosen = parse(LoaderOptions, {"split": split, **options})
        self._store = open_store(locate(store))
        manifest = self._store.manifest
        count = manifest.nodes if chosen.split == "all" else manifest.splits[chosen.split]
        if not count:
            raise UserError(
                f"{store} has no node in the split {split!r}. Choose another, or 'all'."
            )
        fanout, size = batching(chosen, manifest, count, depth(chosen, manifest.splits["train"]))
        by_clusters = chosen.sampler == "cluster"

        def examples(graph: Graph) -> Tensor:
            everyone = chosen.split not in SPLITS
            return torch.arange(count, dtype=torch.int32) if everyone else graph.nodes_in(split)

        def likely(graph: Graph) -> Chances:
            return chances.in_training(graph, examples(graph), fanout, size, by_clusters)

        graph = place(self._store, socket.gethostname(), chosen.budget("memory"), likely).graph
        graph = hiding.visible(graph) if split == "train" else graph
        self._graph, self._fanout = graph, fanout
        seeds = Seeds(examples(graph), graph.cluster_starts.numpy())
        self._deal = seeds, size, by_clusters, chosen.seed
        self.inputs, self.classes, self.epoch = manifest.inputs, graph.classes.to_pylist(), 0
        if chosen.form != "blocks" and split == "train" and not (chosen.gcn or group.rank()):
            progress.say(
                "A stock GCN layer counts degrees on the batch, not on the graph. To train one, "
                "run the model on our blocks through `distgnn.adapt`, or give it the `gcn` weights"
            )

    def __len__(self) -> int:
        """The batches of the next epoch."""
        return len(self._feed().steps(self.epoch + 1))

    def __iter__(self) -> Iterator[Any]:
        self.epoch += 1
        feed, chosen = self._feed(), self._options
        steps = feed.steps(self.epoch)
        batches = feed.batches(steps, (self.epoch - 1) * len(steps))
        formed = (self._formed(batch, share.total) for share, batch in batches)
        # Our layers find their threads here. The other libraries have their own.
        count = chosen.threads or torch.get_num_threads()
        with threads.use(count) if chosen.form == "blocks" else nullcontext():
            yield from ahead(formed, Meter(), self._graph.device)

    def _feed(self) -> Feed:
        """Each pass has its own sampler, since one that was left early may still be drawing."""
        kind, chosen = SubgraphSampler if self._options.form == "pyg" else Sampler, self._options
        sampler = kind(
            self._graph, self._fanout, chosen.sampler == "labor", chosen.seed, copies=True
        )
        return Feed(self._graph, sampler, *self._deal)

    @cached_property
    def ids(self) -> pa.ChunkedArray:
        """The user's id of each stored node."""
        return self._store.ids()

    def _labels(self, nodes: Tensor) -> Tensor:
        labels = self._graph.labels
        return labels.index_select(0, nodes).long() if len(labels) else torch.full_like(nodes, -1)

    def _formed(self, batch: Batch, total: int) -> Any:
        blocks, x, nodes = batch.blocks, dense(batch.x), batch.blocks[-1].dst_ids.long()
        if self._options.form == "dgl":
            from distgnn.interop.with_dgl import dgl, to_dgl

            made = [to_dgl(block, self._options.self_loops, self._options.gcn) for block in blocks]
            made[0].srcdata["feat"], made[-1].dstdata["label"] = x, self._labels(nodes)
            return made[0].srcdata[dgl.NID], nodes, made
        if self._options.form == "pyg":
            from distgnn.interop.with_pyg import to_pyg

            data, mine = to_pyg(blocks[0], x), group.share(total)
            data.y, data.batch_size, data.total = (
                self._labels(data.n_id),
                mine.stop - mine.start,
                total,
            )
            return data
        return Examples(blocks, x, self._labels(nodes), nodes, total)
