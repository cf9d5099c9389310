"""Features, or a layer's output: a float32 row for each node, wherever it is held."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from distgnn import group
from distgnn.ops.cpu import buffers
from distgnn.ops.cpu.gathering import copy_rows
from distgnn.ops.jit import Ints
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

    def gather(self, nodes: Tensor, out: Tensor | None = None) -> Tensor:
        """A copy of the rows of `nodes`. With `peers`, all workers call this together."""
        out = buffers.empty(len(nodes), self.width) if out is None else out
        rows = self._read(nodes.numpy(), out)
        if (peers := self.peers) is None:
            return out
        missing = np.flatnonzero(rows < 0)
        peers.meter.add("remote_rows", len(missing))
        peers.meter.add("cache_hits", int(np.count_nonzero(rows >= len(self.own))))
        limit = max(1, MESSAGES // (4 * self.width * group.size()))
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
            windows = table.split(max(1, WINDOW // (4 * self.width))) if self.transient else [table]
            for window in windows:
                places = np.flatnonzero((first <= rows) & (rows < first + len(window)))
                copy_rows(window.numpy(), rows[places] - first, out.numpy(), places)
                first += len(window)
                if len(windows) > 1:
                    part.let_go()
        return rows


def rows_of(num_nodes: int, *parts: Tensor) -> Tensor:
    """The `row_of` of a table whose `parts` hold these nodes."""
    held, rows = torch.cat(parts), torch.full((num_nodes,), -1, dtype=torch.int32)
    rows[held] = torch.arange(len(held), dtype=torch.int32)
    return rows
