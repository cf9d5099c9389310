"""The likeliest missing edges of some nodes. Every node is a candidate, so the result is exact."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from distgnn import group, progress
from distgnn.nn.heads import PairHead
from distgnn.ops.block import Pairs
from distgnn.ops.streams import upload
from distgnn.store.graph import Graph
from distgnn.store.table import DeviceTable, Table

NODES = 1024
"""They are asked about so many at a time."""
FLOATS = 1 << 22
"""Their candidates are scored in pieces of about this size."""


@torch.no_grad()
def proposals(
    known: Graph, table: Table | DeviceTable, head: PairHead, nodes: Tensor, count: int
) -> Iterator[tuple[Pairs, Tensor, Tensor]]:
    """On the first worker, up to `count` pairs for each of the distinct `nodes`, best first, with
    their ranks and scores. No pair is an edge of `known`. Each worker scores its own candidates.
    """
    mine = known.peers.mine(torch.arange(known.num_nodes, dtype=torch.int32))
    for asked in progress.track("Proposing edges", list(nodes.split(NODES))):
        rows, best = (
            table.gather(asked),
            (torch.empty(len(asked), 0), mine.new_empty(len(asked), 0)),
        )
        row_of = np.full(known.num_nodes, -1, np.int32)
        row_of[asked.numpy()] = np.arange(len(asked))
        is_asked = torch.from_numpy(row_of >= 0)
        cost = max(len(asked), table.width) if head.score is None else len(asked) * table.width
        for piece in mine.split(max(1, FLOATS // cost)) if len(mine) else ():
            scores = head.between(rows, table.local().gather(piece))
            indptr, sources, *_ = known.held_neighbours(piece, inside=is_asked)
            own = is_asked[piece].nonzero()[:, 0]
            first = torch.from_numpy(row_of[torch.cat([sources, piece[own]]).numpy()])
            second = torch.cat([torch.repeat_interleave(indptr.diff()), own])
            scores[upload(first, scores.device), upload(second, scores.device)] = -torch.inf
            top, places = (each.cpu() for each in scores.topk(min(count, len(piece))))
            best = _best([best, (top, piece[places])], count)
        top, ends = _best(group.from_all(best), count)
        if group.rank() == 0:
            row, rank = (top > -torch.inf).nonzero().T
            yield Pairs(asked[row], ends[row, rank]), rank + 1, top[row, rank]


def _best(parts: list[tuple[Tensor, Tensor]], count: int) -> tuple[Tensor, Tensor]:
    scores, nodes = (torch.cat(side, 1) for side in zip(*parts, strict=True))
    top, places = scores.topk(min(count, scores.shape[1]))
    return top, nodes.gather(1, places)
