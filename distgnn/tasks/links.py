"""Learning from the edges themselves: link prediction, and embeddings with no labels.

An example is an edge, or the two ends of a walk along it, against random pairs with the same start.
There is no list of edges to shuffle. The stored edges are cut into as many runs as an epoch draws,
the runs are dealt to steps like nodes, and each step draws one edge from each of its runs.
"""

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from distgnn import group
from distgnn.errors import UserError
from distgnn.ops.block import Pairs
from distgnn.ops.hashing import Purpose, below, key
from distgnn.ops.jit import Flags, Ints, Longs
from distgnn.ops.ranges import spans
from distgnn.ops.streams import upload
from distgnn.sampling.feed import Share
from distgnn.sampling.schedule import Step
from distgnn.sampling.shares import of_pairs
from distgnn.store import hiding
from distgnn.store.edges import EdgeList
from distgnn.store.graph import Graph
from distgnn.tasks import held_out, metrics
from distgnn.tasks.goal import Goal, edge_draws
from distgnn.tasks.targets import Scores

RIVALS = 100
"""The random ends among which a held-out edge's own is ranked."""
SHARING = 16
"""So many edges in a row have the same rivals, so that fewer rows are fetched."""


class Links:
    """A `Task`. Unless it is `sampled`, a step takes all of some clusters."""

    def __init__(self, graph: Graph, goal: Goal, seed: int, sampled: bool) -> None:
        self._goal, self._seed, self._known = goal, seed, EdgeList(graph)
        self._seen = hiding.seen(graph)
        self._nodes = np.flatnonzero(self._seen) if self._seen is not None else None
        graph = hiding.visible(graph)
        self._held = held_out.held_out(graph, goal, seed)
        self.splits = [name for name, pairs in self._held.items() if len(pairs.src)]
        self.whole = held_out.hidden(graph, self._held)
        self._hider = None if goal.show_targets else hiding.Hider(self.whole)
        self.graph = self._hider.graph if self._hider else self.whole
        self._edges = edges = EdgeList(self.whole)
        if not len(edges):
            raise UserError("No edge is left to train on. Hold out fewer, or give more edges.")
        count, self.most = edge_draws(len(edges), graph.store.manifest.directed, sampled)
        self.train = torch.arange(count, dtype=torch.int32)
        self._runs = np.arange(count + 1) * len(edges) // count
        self.starts = self._runs.searchsorted(edges.starts[graph.cluster_starts.numpy()])
        self.legend = pa.table({"label": pa.nulls(0)})
        self._false: dict[str, Flags] = {}

    def share(self, step: Step, number: int, inside: Tensor | None) -> Share:
        runs, negatives = step.seeds.numpy().astype(np.int64), self._goal.negatives or 1
        first, length = self._runs[runs], self._runs[runs + 1] - self._runs[runs]
        pairs = self._edges.at(
            first + below(key(self._seed, Purpose.POSITIVES, number), runs, length)
        )
        nodes = self._nodes
        if inside is not None and step.clusters is not None:
            within = inside[pairs.src] & inside[pairs.dst]
            pairs, runs = pairs.at(within), runs[within.numpy()]
            nodes = spans(self.whole.cluster_starts.numpy(), step.clusters)
            nodes = nodes if self._seen is None else nodes[self._seen[nodes]]
        if (self._goal.walk_length or 1) > 1:
            pairs = self._walked(pairs, runs, number, inside)
        hidden = self._hider.hide(pairs) if self._hider else None
        part = group.share(len(runs))
        turns = (runs[part, None] * negatives + np.arange(negatives)).ravel()
        others = self._drawn(key(self._seed, Purpose.NEGATIVES, number), turns, nodes)
        src, dst = (end[part].numpy() for end in pairs[:2])
        both = np.concatenate([src, src.repeat(negatives)]), np.concatenate([dst, others])
        truth = np.arange(len(both[0])) < len(src)
        share = of_pairs(self.graph, Pairs(*map(torch.from_numpy, both)), len(runs), truth)
        return share._replace(hidden=hidden)

    def _drawn(self, by: int, turns: Longs, nodes: Longs | None) -> Ints:
        """One of the `nodes`, or of all, for each turn."""
        found = below(by, turns, self.whole.num_nodes if nodes is None else max(len(nodes), 1))
        return (found if nodes is None else nodes[found]).astype(np.int32)

    def _walked(self, pairs: Pairs, runs: Longs, number: int, inside: Tensor | None) -> Pairs:
        """Each start moves back along random edges, until the walk has a length that it draws."""
        src, longest = pairs.src.clone(), self._goal.walk_length or 1
        further = below(key(self._seed, Purpose.WALKS, number), runs, longest)
        for hop in range(1, longest):
            moving = torch.from_numpy(np.flatnonzero(further >= hop))
            by = key(self._seed, Purpose.WALKS, number, hop)
            edges = self.whole.host.neighbours(src[moving], 1, by, False, inside)
            src[moving[edges.indptr.diff() > 0]] = edges.indices
        return Pairs(src, pairs.dst)

    def loss(self, share: Share, out: Tensor) -> Tensor:
        """An edge weighs as much as its negatives together."""
        true = upload(torch.from_numpy(share.truth).float(), out.device)
        weights = true + (1 - true) / (self._goal.negatives or 1)
        return functional.binary_cross_entropy_with_logits(
            out[:, 0], true, weights / 2, reduction="sum"
        )

    def questions(self, split: str) -> Pairs:
        """For each held-out edge: itself, a random pair, and its start with each rival."""
        held = self._held[split]
        rows, by = np.arange(len(held.src))[:, None], key(self._seed, Purpose.HELD_OUT, len(split))
        pair = self._drawn(by, 2 * rows + np.arange(2), self._nodes)
        rivals = self._drawn(by + 2, rows // SHARING * RIVALS + np.arange(RIVALS), self._nodes)
        own = held.src.numpy()[:, None]
        src = np.hstack([own, pair[:, :1], own.repeat(RIVALS, 1)]).ravel()
        dst = np.hstack([held.dst.numpy()[:, None], pair[:, 1:], rivals]).ravel()
        self._false[split] = (self._known.weights(src, dst) == 0) & (src != dst)
        return Pairs(torch.from_numpy(src), torch.from_numpy(dst))

    def outcome(self, split: str, asked: Tensor, out: Tensor) -> Tensor:
        return out

    def scores(self, split: str, outcomes: NDArray) -> Scores:
        """A random pair that is in truth an edge is left out."""
        logits, false = outcomes.reshape(-1, 2 + RIVALS), self._false[split].reshape(-1, 2 + RIVALS)
        positive, negative = logits[:, 0], logits[false[:, 1], 1]
        losses = [np.logaddexp(0, side, dtype=np.float64) for side in (-positive, negative)]
        ranked = false[:, 2:].any(1)
        rivals = np.where(false, logits, np.nan)[ranked, 2:]
        return {
            "roc_auc": metrics.roc_auc(positive, negative),
            **(metrics.ranking(positive[ranked], rivals) if ranked.any() else {}),
            "loss": metrics.mean([float(side.mean()) for side in losses if len(side)]),
        }
