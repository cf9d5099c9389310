"""Brings features to about unit size, on reading. The store keeps the user's own values."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

type Rows = NDArray[np.float32] | Any
"""Dense, or a SciPy `csr_array`."""

MIN_BAG = 32
"""From this many sparse dimensions on, they are taken for a bag of words."""
TILE = 1 << 17
"""Values handled at a time, so that their float64 copies stay in cache."""


def _tiles(rows: NDArray[np.float32]) -> Iterator[NDArray[np.float32]]:
    step = max(16, TILE // rows.shape[1])
    return (rows[start : start + step] for start in range(0, len(rows), step))


@dataclass(frozen=True)
class Scaling:
    """A value becomes `(value - shift) * scale`. Then each row's `bag` dimensions get length 1."""

    shift: list[float]
    scale: list[float]
    bag: list[int]

    @classmethod
    def fit(cls, pieces: Iterable[NDArray[np.float32]], width: int) -> Self:
        """Standardise each dimension, unless it is sparse: 0 or 1, or mostly 0 and never negative.

        Standardising would blow up the rare words. A sparse dimension keeps its zeros, and its
        other values get a mean square of 1.
        """
        count, mean, spread = 0, np.zeros(width), np.zeros(width)
        filled, ones, low = np.zeros(width), np.zeros(width), np.full(width, np.inf)
        for piece in (tile for rows in pieces for tile in _tiles(rows)):
            # Chan's update, which stays exact for time stamps and other values far from 0.
            centre = piece.mean(axis=0, dtype=np.float64)
            centred, share = piece - centre, len(piece) / (count + len(piece))
            spread += np.einsum("rc,rc->c", centred, centred) + (centre - mean) ** 2 * count * share
            mean += (centre - mean) * share
            count += len(piece)
            filled += np.count_nonzero(piece, axis=0)
            ones += np.count_nonzero(piece == 1, axis=0)
            low = np.minimum(low, piece.min(axis=0))
        sparse = (ones == filled) | ((low >= 0) & (filled <= count / 2))
        square = np.where(
            sparse, (spread + count * mean**2) / np.maximum(filled, 1), spread / max(count, 1)
        )
        scale = np.where((square > 0) & (ones < filled), square, 1) ** -0.5
        bag = np.flatnonzero(sparse).tolist() if sparse.sum() >= MIN_BAG else []
        return cls(np.where(sparse, 0, mean).tolist(), scale.tolist(), bag)

    def apply(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        shift, scale, result = np.array(self.shift), np.array(self.scale), np.empty_like(rows)
        in_bag = np.isin(np.arange(len(scale)), self.bag)
        for tile, target in zip(_tiles(rows), _tiles(result), strict=True):
            scaled = (tile - shift) * scale
            if self.bag:
                length = np.sqrt(np.square(scaled) @ in_bag)[:, None]
                scaled /= np.where(in_bag & (length > 0), length, 1)
            target[:] = scaled
        return result
