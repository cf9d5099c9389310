"""The seeds of examples that have several nodes, and where each example's rows are among them."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from distgnn.ops.block import Pairs, members_of
from distgnn.ops.ranges import spans
from distgnn.ops.streams import upload
from distgnn.sampling.feed import Share
from distgnn.store.graph import Graph


def of_pairs(graph: Graph, pairs: Pairs, total: int, truth: NDArray) -> Share:
    nodes, rows = np.unique(torch.cat(pairs[:2]).numpy(), return_inverse=True)
    src, dst = torch.from_numpy(rows.astype(np.int32)).tensor_split(2)
    query = Pairs(src, dst, pairs.features).each(lambda column: upload(column, graph.device))
    return Share(total, truth, torch.from_numpy(nodes), query)


def of_graphs(graph: Graph, starts: Tensor, numbers: Tensor, total: int) -> Share:
    firsts, chosen = starts.numpy(), numbers.numpy()
    nodes = torch.from_numpy(spans(firsts, chosen).astype(np.int32))
    members = members_of(torch.from_numpy(firsts[chosen + 1] - firsts[chosen]))
    return Share(total, chosen, nodes, members.to(graph.device))
