"""Features, or a layer's output: a float32 row for each node, wherever it is held."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from distgnn import group
from distgnn.ops.cpu import buffers
from distgnn.ops.cpu.gathering import copy_rows
from distgnn.ops.jit import Ints
from distgnn.ops.streams import upload
from distgnn.store.maps import Map
from distgnn.store.peers import Peers

MESSAGES = 1 << 26
"""The most bytes that a worker is asked for in one turn."""
WINDOW = 1 << 28
"""The bytes of a transient table that stay mapped at a time."""


@dataclass(frozen=True, eq=False)
class Table:
    """
    Attributes:
        parts: the rows that this host holds: its own, then any that it has borrowed.
        row_of: [nodes] int32, each node's row over all parts, or -1. None if rows are stored ids.
        peers: the owners of the other rows. None if every host holds all that is asked of it.
        transient: whether pages are let go once read, because they lie outside the memory budget.
    """

    width: int
    parts: list[Map]
    row_of: Tensor | None = None
    peers: Peers | None = None
    transient: bool = False

    @property
    def own(self) -> Tensor:
        """The first part. With no `peers` it is the whole table, and may be read in place."""
        return self.parts[0].values.view(-1, max(self.width, 1))

    @property
    def fetches(self) -> bool:
        return self.peers is not None

    def rows_in(self, size: int) -> int:
        """How many fit in `size` bytes, but at least one."""
        return max(1, size // (4 * self.width))

    def nodes(self) -> Tensor:
        """Those whose rows this host holds, ascending."""
        if self.row_of is None:
            return torch.arange(len(self.own), dtype=torch.int32)
        return (self.row_of >= 0).nonzero()[:, 0].int()

    def local(self) -> Self:
        """For rows that this host holds, which a worker may then gather alone."""
        return replace(self, peers=None)

    def gather(self, nodes: Tensor, out: Tensor | None = None) -> Tensor:
        """A copy of the rows of `nodes`. With `peers`, all workers call this together."""
        out = buffers.empty(len(nodes), self.width) if out is None else out
        rows = self._read(nodes.numpy(), out)
        if (peers := self.peers) is None:
            return out
        missing = np.flatnonzero(rows < 0)
        peers.meter.add("remote_rows", len(missing))
        peers.meter.add("cache_hits", int(np.count_nonzero(rows >= len(self.own))))
        limit = self.rows_in(MESSAGES // group.size())
        with peers.meter.timed("fetching"):
            for turn in peers.ask(nodes.numpy()[missing], limit):
                asked = buffers.empty(len(turn.asked), self.width)
                self._read(turn.asked, asked)
                answers = peers.answer(asked, turn.received, turn.sent).numpy()
                in_order = np.arange(len(answers), dtype=np.int32)
                copy_rows(answers, in_order, out.numpy(), missing[turn.places])
        return out

    def _read(self, nodes: Ints, out: Tensor) -> Ints:
        """Copy the rows that are held here, and return each node's row."""
        rows, first = nodes if self.row_of is None else self.row_of.numpy().take(nodes), 0
        for part in self.parts:
            table = part.values.view(-1, self.width)
            windows = table.split(self.rows_in(WINDOW)) if self.transient else [table]
            for window in windows:
                places = np.flatnonzero((first <= rows) & (rows < first + len(window)))
                copy_rows(window.numpy(), rows[places] - first, out.numpy(), places)
                first += len(window)
                if len(windows) > 1:
                    part.let_go()
        return rows


@dataclass(frozen=True, eq=False)
class DeviceTable:
    """Rows in the device's own memory, in front of a table of the `rest`. It is like a `Table`."""

    own: Tensor
    row_of: Tensor | None = None
    rest: Table | None = None
    transient = False

    @classmethod
    def of(cls, table: Table, nodes: Tensor, num_nodes: int, device: torch.device) -> Self:
        """With the rows of the ascending `nodes`, which this host holds."""
        rows, step = torch.empty(len(nodes), table.width, device=device), table.rows_in(MESSAGES)
        for piece, target in zip(nodes.split(step), rows.split(step), strict=True):
            target.copy_(table.local().gather(piece))
        whole = not table.fetches and len(nodes) == len(table.own)
        row_of = None if len(nodes) == num_nodes else rows_of(num_nodes, nodes).to(device)
        return cls(rows, row_of, None if whole else table)

    @property
    def width(self) -> int:
        return self.own.shape[1]

    @property
    def peers(self) -> Peers | None:
        return self.rest.peers if self.rest else None

    @property
    def fetches(self) -> bool:
        return self.rest is not None

    def local(self) -> Self:
        return replace(self, rest=self.rest and self.rest.local())

    def gather(self, nodes: Tensor) -> Tensor:
        """With a `rest`, the host waits for the current stream."""
        nodes = upload(nodes, self.own.device)
        rows = nodes if self.row_of is None else self.row_of.index_select(0, nodes)
        if self.rest is None:
            return self.own.index_select(0, rows)
        missing = (rows < 0).nonzero()[:, 0]
        staged = torch.empty(len(missing), self.width, pin_memory=nodes.is_cuda)
        staged = upload(self.rest.gather(nodes[missing].cpu(), staged), nodes.device)
        if len(missing) == len(nodes):
            return staged
        return self.own.index_select(0, rows.clamp(min=0)).index_copy_(0, missing, staged)


def rows_of(num_nodes: int, *parts: Tensor) -> Tensor:
    """The `row_of` of a table whose `parts` hold these nodes."""
    held, rows = torch.cat(parts), torch.full((num_nodes,), -1, dtype=torch.int32)
    rows[held] = torch.arange(len(held), dtype=torch.int32)
    return rows
