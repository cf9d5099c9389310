"""Keeps the rows that workers compute where all of them can gather any.

They may outgrow the memory, so they go to a file on each host, from which the other hosts fetch
what they need. If they fit on every worker's GPU, they all keep the whole of it there instead.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from distgnn import group
from distgnn.ops.cpu import buffers
from distgnn.ops.cpu.gathering import copy_rows
from distgnn.store import maps
from distgnn.store.graph import Graph
from distgnn.store.table import DeviceTable, Table, rows_of


def stored(
    graph: Graph, nodes: Tensor, pieces: Iterator[Tensor], width: int, spare: int
) -> Table | DeviceTable:
    """The table of `nodes`, of whose rows this worker makes the `pieces`.

    A lone worker's stays in memory, which is faster, if it fits in `spare` bytes.
    """
    size = 2 * 4 * width * len(nodes)  # A layer's input and its output are held at once.
    if graph.origin is None:
        alone = group.size() == 1 and size <= spare
        return (_in_memory if alone else _in_file)(graph, nodes, pieces, width)
    if not all(group.from_all(size <= graph.spare)):
        table = _in_file(graph, nodes, pieces, width)
        return DeviceTable.of(table, nodes[:0], graph.num_nodes, graph.device)
    rows = torch.zeros(len(nodes), width, device=graph.device)
    first = sum(group.from_all(len(graph.peers.mine(nodes)))[: group.rank()])
    for piece in pieces:
        rows[first : (first := first + len(piece))] = piece
    row_of = _rows_of(graph, nodes)
    return DeviceTable(group.combine(rows), None if row_of is None else row_of.to(graph.device))


def _in_memory(graph: Graph, nodes: Tensor, pieces: Iterator[Tensor], width: int) -> DeviceTable:
    rows, first = buffers.aligned(len(nodes) * width).reshape(-1, width), 0
    for piece in pieces:
        order = np.arange(len(piece), dtype=np.int32)
        copy_rows(piece.contiguous().numpy(), order, rows, first + order.astype(np.int64))
        first += len(piece)
    return DeviceTable(torch.from_numpy(rows), _rows_of(graph, nodes))


def _in_file(graph: Graph, nodes: Tensor, pieces: Iterator[Tensor], width: int) -> Table:
    peers, held = graph.peers, graph.peers.ours(nodes)
    with maps.host_file(peers, "layer") as file:
        file.seek(4 * width * group.share(len(held), peers.ranks).start)
        for rows in pieces:
            maps.extend(file, rows.numpy(force=True))
            del rows
        written = maps.written(file, np.float32)
    others = None if peers.alone else peers
    return Table(width, [written], _rows_of(graph, held), others, transient=True)


def _rows_of(graph: Graph, held: Tensor) -> Tensor | None:
    return rows_of(graph.num_nodes, held) if len(held) < graph.num_nodes else None
