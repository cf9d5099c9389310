"""A store's tables of edges and of graphs, as tensors."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from distgnn.ops.block import Pairs
from distgnn.store.format import Store, scaled_rows


def pairs(store: Store, table: pa.Table) -> Pairs:
    """With their scaled features, if edges have any."""
    src, dst = (torch.tensor(table[name].to_numpy()) for name in ("src", "dst"))
    described = store.manifest.edge_features
    return Pairs(src, dst, torch.from_numpy(scaled_rows(table, described)) if described else None)


def graph_starts(table: pa.Table) -> Tensor:
    """[graphs + 1] each one's first stored id."""
    return torch.from_numpy(np.concatenate([[0], table["nodes"].to_numpy().cumsum(dtype=np.int64)]))
