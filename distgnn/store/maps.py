"""Arrays in files, which the workers of a host map and so share."""

import mmap
import os
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from distgnn import group
from distgnn.folders import cache_folder
from distgnn.store.peers import Peers

WRITE_SIZE = 1 << 25
"""Linux backs large writes with huge pages, which make random reads of the map much faster."""


class Map:
    """A whole file as a flat tensor. Writing to it is a crash."""

    def __init__(self, file: IO[bytes], dtype: DTypeLike) -> None:
        size = os.fstat(file.fileno()).st_size
        self._map = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) if size else None
        if self._map:
            # Pages that are read back from disk are then huge ones too.
            with suppress(OSError):
                self._map.madvise(mmap.MADV_HUGEPAGE)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            self.values = torch.from_numpy(np.frombuffer(self._map or b"", dtype))

    def let_go(self) -> None:
        """Take the pages read so far out of this process's memory. They return when read again."""
        if self._map:
            self._map.madvise(mmap.MADV_DONTNEED)


class Held(Map):
    """Values that are in memory already."""

    def __init__(self, values: Tensor) -> None:
        self.values, self._map = values, None


def extend(file: IO[bytes], values: NDArray[Any]) -> None:
    """Append to a file whose buffer has `WRITE_SIZE`."""
    data = values.reshape(-1).view(np.uint8)
    # Small pieces fill the buffer, so every write starts on a huge page's boundary.
    for start in range(0, len(data), WRITE_SIZE // 32):
        file.write(data[start : start + WRITE_SIZE // 32].data)


@contextmanager
def host_file(peers: Peers, kind: str) -> Iterator[IO[bytes]]:
    """One new file for each host, which all workers open together.

    It has no name, so none is left if the job is killed. It is written with plain writes: through a
    map, a full disk would be a crash and not an error.
    """
    with ExitStack() as stack:
        with ExitStack() as named:
            name = ""
            if peers.leads:
                name = named.enter_context(
                    tempfile.NamedTemporaryFile(prefix=f"{kind}-", dir=cache_folder())
                ).name
            path = Path(group.from_all(name)[peers.ranks.start])
            file = stack.enter_context(path.open("r+b", buffering=WRITE_SIZE))
            group.wait()
        yield file


def written(file: IO[bytes], dtype: DTypeLike) -> Map:
    """Wait for every worker's writes to a `host_file`, and map it."""
    file.flush()
    group.wait()
    return Map(file, dtype)


def shared(peers: Peers, pieces: Iterable[Tensor], dtype: DTypeLike) -> Map:
    """The `pieces` of each host's first worker, for all of its workers."""
    with host_file(peers, "graph") as file:
        for piece in pieces:
            if peers.leads:
                extend(file, np.asarray(piece.numpy(), dtype))
        return written(file, dtype)


def spilled(rows: int, width: int) -> Tensor:
    """A writable float32 matrix that the system may page out."""
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        os.posix_fallocate(file.fileno(), 0, 4 * rows * width)
        return torch.from_numpy(np.memmap(file, np.float32, "r+", shape=(rows, width)))
