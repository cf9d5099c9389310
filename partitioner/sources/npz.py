"""Streams one array of a NumPy archive. `np.load` would inflate all of it at once."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from distgnn.errors import UserError
from distgnn.partitioner import memory
from distgnn.partitioner.sources.files import reading


@contextmanager
def opened(path: Path) -> Iterator[zipfile.ZipFile]:
    """Within it, a `ValueError` means that the archive is damaged."""
    with reading(path):
        try:
            with zipfile.ZipFile(path) as archive:
                yield archive
        except UserError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
            raise OSError(error) from error


def members(path: Path) -> list[str]:
    with opened(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


class Member:
    """An array of plain numbers. Its bytes are only ever viewed as such, so nothing is unpickled.

    Attributes:
        by_column: whether the first index runs fastest in the file.
    """

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        if name not in members(path):
            raise UserError(f"{path} has no array {name!r}. Copy or save the dataset again.")
        with opened(path) as archive, archive.open(f"{name}.npy") as file:
            self.shape, self.by_column, self.dtype = _header(file)
            self.size = math.prod(self.shape)
            if self.dtype.kind not in "biuf":
                raise self.error(f"holds {self.dtype}, not numbers. Save it as a numeric array.")
            stored = archive.getinfo(file.name).file_size - file.tell()
            if stored != self.size * self.dtype.itemsize:
                raise EOFError(f"{name} does not fit its shape {self.shape}")

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.path}: the array {self.name!r} {problem}")

    def pieces(self, count: int) -> Iterator[NDArray]:
        """The values in the file's order, `count` at a time."""
        with opened(self.path) as archive, archive.open(f"{self.name}.npy") as file:
            _header(file)
            while data := file.read(count * self.dtype.itemsize):
                values = np.frombuffer(data, self.dtype)
                yield values.astype(self.dtype.newbyteorder("="), copy=False)

    def whole(self) -> NDArray:
        memory.check(0, self.size * self.dtype.itemsize // memory.EDGE)
        values, done = np.empty(self.size, self.dtype.newbyteorder("=")), 0
        for piece in self.pieces(1 << 20):
            values[done : done + len(piece)] = piece
            done += len(piece)
        return values.reshape(self.shape, order="F" if self.by_column else "C")


def texts(path: Path, name: str) -> list[str] | None:
    """An array of plain text; None if it holds anything else, such as pickled objects."""
    with opened(path) as archive, archive.open(f"{name}.npy") as file:
        shape, _, dtype = _header(file)
        if dtype.kind not in "US" or len(shape) != 1:
            return None
        values = np.frombuffer(file.read(shape[0] * dtype.itemsize), dtype)
        return (np.char.decode(values) if dtype.kind == "S" else values).tolist()


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
