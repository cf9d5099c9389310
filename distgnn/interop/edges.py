"""A block's edges as other libraries list them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import torch
from torch import Tensor

from distgnn.ops.block import Block


def edge_index(block: Block) -> Tensor:
    """[2, edges] int64: the row of each source, then of each destination."""
    return torch.stack([block.indices.long(), block.edge_dst()])


def gcn_weights(block: Block) -> tuple[Tensor, Tensor]:
    """Under stored degrees: each edge's share in GCN's sum, and each destination's own."""
    dst, _, own = block.scales("gcn")
    shares = dst.index_select(0, block.edge_dst()) * block.src_norm.index_select(0, block.indices)
    return shares if block.weights is None else shares * block.weights, own


def piece_of(block: Block, start: int, stop: int) -> tuple[Block, Tensor]:
    """The block of some destinations, and the rows that it reads: theirs come first."""
    edges = slice(int(block.indptr[start]), int(block.indptr[stop]))
    others, places = block.indices[edges].unique(return_inverse=True)
    rows = torch.cat([block.dst_rows[start:stop], others])
    piece = Block(
        indptr=block.indptr[start : stop + 1] - edges.start,
        indices=(places + stop - start).int(),
        dst_rows=block.dst_rows[: stop - start],
        dst_ids=block.dst_ids[start:stop],
        dst_degree=block.dst_degree[start:stop],
        src_norm=block.src_norm.index_select(0, rows),
        weights=None if block.weights is None else block.weights[edges],
    )
    return piece, rows


def subgraph(blocks: Sequence[Block], x: Tensor) -> tuple[Block, Tensor]:
    """One block that serves for every layer, with the seeds first, and its `x`.

    Where hops drew different neighbours for a node, it gets a row for each. With a single row, a
    seed's result would depend on the other seeds, and so on the number of workers.
    """
    outer, hops = blocks[0], blocks[::-1]
    if all(
        hop.indptr.equal(outer.indptr[: hop.num_dst + 1])
        and hop.indices.equal(outer.indices[: hop.num_edges])
        for hop in hops[:-1]
    ):
        return outer, x
    starts = [0, *accumulate(hop.num_dst for hop in hops[:-1])]
    # The last hop's sources are only read, so they share rows with its destinations.
    sources = zip(hops, [*starts[1:], starts[-1]], strict=True)

    def copies(values: Tensor) -> Tensor:
        return torch.cat([*(values[: hop.num_dst] for hop in hops[:-1]), values])

    ids = copies(outer.dst_ids)
    whole = replace(
        outer,
        indptr=torch.cat([outer.indptr[:1], *(hop.indptr.diff() for hop in hops)]).cumsum(0),
        indices=torch.cat([hop.indices + start for hop, start in sources]),
        dst_rows=torch.arange(len(ids), dtype=torch.int32, device=ids.device),
        dst_ids=ids,
        dst_degree=copies(outer.dst_degree),
        src_norm=copies(outer.src_norm),
        derived={},
    )
    if outer.weights is not None:
        weights = [hop.weights for hop in hops if hop.weights is not None]
        whole = replace(whole, weights=torch.cat(weights))
    if outer.src_ids is not None:
        whole = replace(whole, src_ids=copies(outer.src_ids))
    return whole, copies(x)


def chain(layers: int, seeds: int, device: torch.device | str, node: int) -> list[Block]:
    """A batch to try a model on, from a graph that joins each node `i` to `i + 1`.

    All have the stored id `node`, so that a table of embeddings of any size has their row.
    """
    blocks = []
    for count in range(seeds + layers - 1, seeds - 1, -1):
        rows = torch.arange(count + 1, dtype=torch.int32)
        degree = 1 + (rows > 0).int()
        block = Block(
            indptr=(2 * rows.long() - 1).clamp(min=0),
            indices=torch.stack([rows[:-1] - 1, rows[1:]], 1).flatten()[1:],
            dst_rows=rows[:-1],
            dst_ids=torch.full_like(rows[:-1], node),
            dst_degree=degree[:-1],
            src_norm=(degree + 1).rsqrt(),
            src_ids=torch.full_like(rows, node),
        )
        blocks.append(block.to(torch.device(device)))
    return blocks
