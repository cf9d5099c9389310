"""One layer's output for many nodes. It lives in a file, because it may outgrow the memory."""

import mmap
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedRandom
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from distgnn.folders import cache_folder
from distgnn.ops.cpu import buffers
from distgnn.ops.cpu.gathering import gather
from distgnn.training import group

WINDOW = 1 << 28
"""The bytes of a table that `gather` keeps mapped at a time."""


class Activations:
    """[rows, width] float32. Each worker writes its rows; after `group.wait` all may read all."""

    def __init__(self, file: BufferedRandom, rows: int, width: int) -> None:
        self._file, self._map = file, mmap.mmap(file.fileno(), 0)
        self.table = torch.from_numpy(np.frombuffer(self._map, np.float32)).view(rows, width)

    def write(self, first: int, values: Tensor) -> None:
        # Written through the map, a full disk would be a crash and not an error.
        self._file.seek(4 * self.table.shape[1] * first)
        self._file.write(values.numpy(force=True).data)
        self._file.flush()

    def gather(self, rows: Tensor) -> Tensor:
        """`table[rows]`."""
        out = buffers.empty(len(rows), self.table.shape[1])
        windows = rows.numpy() // max(1, WINDOW // (4 * self.table.shape[1]))
        for window in np.flatnonzero(np.bincount(windows)):
            gather(self.table, rows, torch.from_numpy(np.flatnonzero(windows == window)), out)
            self._map.madvise(mmap.MADV_DONTNEED)
        return out


@contextmanager
def activations(rows: int, width: int) -> Iterator[Activations]:
    """A table for all workers, who call this together. Its file has no name, so none is left."""
    with ExitStack() as stack:
        with ExitStack() as named:
            name = ""
            if group.rank() == 0:
                new = named.enter_context(tempfile.NamedTemporaryFile(dir=cache_folder()))
                os.truncate(name := new.name, 4 * rows * width)
            file = stack.enter_context(Path(group.from_first(name)).open("r+b"))
            group.wait()
        yield Activations(file, rows, width)
