"""A block's edges by source. With them a backward pass needs no atomics, and repeats to the bit."""

from typing import NamedTuple

import torch
from torch import Tensor

from distgnn.ops.block import Block


class Transposed(NamedTuple):
    """As on the CPU, but `indptr` starts after the padding."""

    indptr: Tensor
    dst: Tensor
    edges: Tensor
    own: Tensor


def transposed(block: Block) -> Transposed:
    if "by source" not in block.derived:
        sources, edges = block.indices.sort(stable=True)
        rows = torch.arange(block.num_src + 1, dtype=torch.int32, device=edges.device)
        dst = torch.searchsorted(block.indptr[1:], edges, right=True, out_int32=True)
        own = torch.full_like(rows, -1)
        places = torch.where(block.dst_ids < 0, block.num_src, block.dst_rows)
        own[places] = torch.arange(block.num_dst, dtype=torch.int32, device=edges.device)
        block.derived["by source"] = Transposed(torch.searchsorted(sources, rows), dst, edges, own)
    return block.derived["by source"]
