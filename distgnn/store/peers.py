"""Which host owns which nodes, and how workers ask the owners for what they lack.

Asking is an all-to-all exchange. Every worker asks and answers in the same turn, even if it needs
nothing, so there is no server and no protocol.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed

from distgnn import group
from distgnn.meter import Meter
from distgnn.ops.jit import Ints, Longs


class Turn(NamedTuple):
    """One exchange of requests.

    Attributes:
        places: for each answer that will come, its position among the nodes that were wanted.
        asked: the stored ids that the other workers want from this one, by rank.
        sent, received: [workers] how many ids went to each rank, and came from each.
    """

    places: Longs
    asked: Ints
    sent: Longs
    received: Longs


class Peers:
    """The hosts of a job. All workers make this together.

    Args:
        host: a name that the workers of one host share. Their ranks are consecutive.
        shard_starts: as in the manifest.

    Attributes:
        hosts: the ranks on each host.
        bounds: [hosts + 1] host `h` owns the stored ids from `[h]` up to `[h + 1]`.
        host, ranks, owned: this worker's host, its ranks and its stored ids.
    """

    def __init__(self, host: str, shard_starts: list[int]) -> None:
        names = group.from_all(host)
        counts = [len(list(ranks)) for _, ranks in itertools.groupby(names)]
        firsts = np.cumsum([0, *counts])
        self.hosts = list(itertools.starmap(range, itertools.pairwise(firsts.tolist())))
        # A host's share of the shards is its share of the workers, so a step's seeds fall mostly
        # to their owners. If the shards do not divide evenly, a host owns a part of one.
        shards = (len(shard_starts) - 1) * firsts / group.size()
        self.bounds = np.interp(shards, np.arange(len(shard_starts)), shard_starts).astype(np.int64)
        self.host = int(np.searchsorted(firsts, group.rank(), "right")) - 1
        self.ranks = self.hosts[self.host]
        self.owned = range(*self.bounds[self.host : self.host + 2].tolist())
        self.meter = Meter()
        self._servers = [ranks[group.rank() % len(ranks)] for ranks in self.hosts]
        # A group of its own lets one thread fetch while another reduces gradients.
        self._channel: Any = None if self.alone else distributed.new_group(backend="gloo")

    @property
    def alone(self) -> bool:
        return len(self.hosts) == 1

    @property
    def leads(self) -> bool:
        """Whether this is the first worker of its host."""
        return group.rank() == self.ranks.start

    def ours(self, nodes: Tensor) -> Tensor:
        """Those of the ascending `nodes` that this host owns."""
        ends = np.array([self.owned.start, self.owned.stop], np.int32)
        return nodes[slice(*np.searchsorted(nodes.numpy(), ends))]

    def mine(self, nodes: Tensor) -> Tensor:
        """This worker's share of `ours`."""
        ours = self.ours(nodes)
        return ours[group.share(len(ours), self.ranks)]

    def joined(self, own: Tensor) -> Tensor:
        """A value for every node, from each host's values for its `own` nodes."""
        whole = own.new_empty(int(self.bounds[-1]))
        whole[self.owned.start : self.owned.stop] = own
        for ranks, (start, stop) in zip(self.hosts, itertools.pairwise(self.bounds), strict=True):
            distributed.broadcast(whole[start:stop], ranks.start, self._channel)
        return whole

    def total(self, values: Tensor) -> Tensor:
        """The sum of the `values` of each host's first worker, in place."""
        distributed.all_reduce(values.mul_(self.leads), group=self._channel)
        return values

    def ask(self, nodes: Ints, limit: int = 2**31) -> Iterator[Turn]:
        """Tell the owners of `nodes`, `limit` at a time, until no worker wants more."""
        for start in itertools.count(0, limit):
            order = start + np.argsort(nodes[start : start + limit])
            ids, header = nodes[order], np.zeros((group.size(), 2), np.int64)
            header[self._servers, 0] = np.diff(np.searchsorted(ids, self.bounds))
            header[:, 1] = start + limit < len(nodes)
            each = np.ones(group.size(), np.int64)
            received, more = self._exchange(torch.from_numpy(header), each, each).numpy().T
            asked = self._exchange(torch.from_numpy(ids), header[:, 0], received)
            yield Turn(order, asked.numpy(), header[:, 0], received)
            if not more.any():
                return

    def answer(self, values: Tensor, outgoing: Longs, incoming: Longs) -> Tensor:
        """Send so many rows of `values` to each rank, and return those that come from each."""
        answers = self._exchange(values, outgoing, incoming)
        self.meter.add("remote_bytes", answers.nbytes)
        return answers

    def _exchange(self, values: Tensor, outgoing: Longs, incoming: Longs) -> Tensor:
        out = values.new_empty((int(incoming.sum()), *values.shape[1:]))
        sizes = incoming.tolist(), outgoing.tolist()
        distributed.all_to_all_single(out, values, *sizes, group=self._channel)
        return out
