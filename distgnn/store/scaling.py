"""Brings features to about unit size, on reading. The store keeps the user's own values."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

type Rows = Any
"""A float32 NumPy matrix, or a SciPy `csr_array`. NaN stands for a blank."""

MIN_BAG = 32
"""From this many sparse dimensions on, they are taken for a bag of words."""
SPARSE = 0.1
"""The largest share of nonzero features at which it pays to keep only those."""
LONG_TAIL = 8
"""Of a dimension's nonzero sizes, the root mean square over the geometric mean at which its
logarithm is taken. A normal distribution has 1.9."""
TILE = 1 << 17
"""Values handled at a time, so that their float64 copies stay in cache."""


def _tiles(rows: NDArray[np.float32]) -> Iterator[NDArray[np.float32]]:
    step = max(16, TILE // rows.shape[1])
    return (rows[start : start + step] for start in range(0, len(rows), step))


class Survey:
    """The statistics of each dimension, blanks aside.

    Attributes:
        count, filled, ones, negative: how many values there are in all, and of each kind.
        spread, logs: the sums of the squared deviations, and of the nonzero sizes' logarithms.
        entries: of all dimensions, the values that are not zero, blanks included.
    """

    def __init__(self, pieces: Iterable[Rows], width: int) -> None:
        self.count, self.mean, self.spread, self.logs = np.zeros((4, width))
        self.filled, self.ones, self.negative = np.zeros((3, width))
        self.entries = 0
        for rows in pieces:
            for piece in _tiles(rows) if isinstance(rows, np.ndarray) else [rows]:
                self._add(piece)

    def _add(self, piece: Rows) -> None:
        dense = isinstance(piece, np.ndarray)
        values: Any = piece if dense else piece.data
        rows, width = piece.shape

        def sums(terms: NDArray[Any]) -> NDArray[np.float64]:
            if not dense:
                return np.bincount(piece.indices, terms, width)
            return terms.sum(axis=0, dtype=np.float64)

        def tally(terms: NDArray[Any]) -> NDArray[Any]:
            """Several times faster than `sums`, and over a tile exact for counts."""
            return np.ones(rows, np.float32) @ terms.astype(np.float32) if dense else sums(terms)

        self.entries += int(np.count_nonzero(nonzero := values != 0))
        count = np.full(width, float(rows))
        if blanks := (blank := np.isnan(values)).any():
            values, nonzero, count = (
                np.where(blank, 0, values),
                nonzero & ~blank,
                rows - sums(blank),
            )
        # Chan's update, which stays exact for time stamps and other values far from 0.
        centre, share = (
            sums(values) / np.maximum(count, 1),
            count / np.maximum(self.count + count, 1),
        )
        apart = values - (centre if dense else centre[piece.indices])
        apart = np.where(blank, 0, apart) if blanks else apart
        self.spread += np.einsum("rc,rc->c", apart, apart) if dense else sums(apart**2)
        self.spread += (centre - self.mean) ** 2 * self.count * share
        if not dense:
            self.spread += (rows - np.bincount(piece.indices, minlength=width)) * centre**2
        self.mean += (centre - self.mean) * share
        self.count += count
        self.filled += tally(nonzero)
        self.ones += tally(values == 1)
        self.negative += tally(values < 0)
        self.logs += tally(np.log(np.abs(values) + ~nonzero))

    @property
    def filled_square(self) -> NDArray[np.float64]:
        """The mean square of the nonzero values."""
        return (self.spread + self.count * self.mean**2) / np.maximum(self.filled, 1)


@dataclass(frozen=True)
class Scaling:
    """How stored values become a model's inputs, in this order.

    Attributes:
        kept: for each input, the stored dimension that it reads, or -1 for zeros. None takes all.
        logs: inputs and their units. A value becomes `asinh(value / unit)`.
        shift, scale: a value becomes `(value - shift) * scale`, and a blank 0.
        bag: the inputs that together get length 1 in each row.
        edge: what edge weights are multiplied by. None if they are not used.
    """

    shift: list[float]
    scale: list[float]
    bag: list[int]
    kept: list[int] | None = None
    logs: list[tuple[int, float]] = field(default_factory=list)
    edge: float | None = None

    @classmethod
    def fit(cls, survey: Survey, pieces: Callable[[], Iterable[Rows]], drop_unused: bool) -> Self:
        """Standardise each dimension, unless it is sparse: 0 or 1, or mostly 0.

        Standardising would blow up the rare words. A sparse dimension keeps its zeros, and its
        other values get a mean square of 1. Long tails cost a second pass over the `pieces`.
        """
        filled, width = survey.filled, len(survey.filled)
        flags = survey.ones == filled
        sparse = flags | (filled <= survey.count * np.where(survey.negative, SPARSE, 0.5))
        kept = np.flatnonzero(filled) if drop_unused and filled.any() else np.arange(width)
        in_bag = sparse & (sparse[kept].sum() >= MIN_BAG)
        # A power of two does not depend on how the sum was rounded.
        units = 2 ** np.round(survey.logs / np.maximum(filled, 1) / np.log(2))
        long = ~in_bag & (survey.filled_square > (LONG_TAIL * units) ** 2)
        if long.any():
            tails = list(zip(np.flatnonzero(long).tolist(), units[long].tolist(), strict=True))
            only_logs = cls([0] * width, [1] * width, [], logs=tails)
            survey = Survey(map(only_logs._shortened, pieces()), width)
        square = np.where(sparse, survey.filled_square, survey.spread / np.maximum(survey.count, 1))
        # What spread is left of a constant is rounding.
        scale = np.where((square > (1e-12 * survey.mean) ** 2) & ~flags, square, 1) ** -0.5
        return cls(
            shift=np.where(sparse, 0, survey.mean)[kept].tolist(),
            scale=scale[kept].tolist(),
            bag=np.flatnonzero(in_bag[kept]).tolist(),
            kept=kept.tolist() if len(kept) < width else None,
            logs=[(int(k), float(units[kept[k]])) for k in np.flatnonzero(long[kept])],
        )

    def reading(self, dimensions: NDArray[np.int64]) -> Self:
        """For a store in which this one's stored dimensions are at `dimensions`, or -1."""
        return replace(self, kept=dimensions[self.kept or slice(None)].tolist())

    def apply(self, rows: Rows) -> Rows:
        """The inputs, in the form of `rows`."""
        if self.kept is not None:
            rows = _columns(rows, np.array(self.kept))
        rows = self._shortened(rows)
        if not isinstance(rows, np.ndarray):
            return self._apply_sparse(rows)
        (shift, scale, in_bag, _), result = self._arrays, np.empty(rows.shape, np.float32)
        for tile, target in zip(_tiles(rows), _tiles(result), strict=True):
            scaled = (tile - shift) * scale
            scaled[np.isnan(tile)] = 0
            if self.bag:
                length = np.sqrt(np.square(scaled) @ in_bag)[:, None]
                scaled /= np.where(in_bag & (length > 0), length, 1)
            target[:] = scaled
        return result

    def _apply_sparse(self, rows: Any) -> Any:
        from scipy.sparse import csr_array

        shift, scale, in_bag, _ = self._arrays
        # The few dimensions that are shifted have no zeros left.
        shifted, count = np.flatnonzero(shift), rows.shape[0]
        starts = np.arange(count + 1) * len(shifted)
        entries = np.tile(shift[shifted], count), np.tile(shifted, count), starts
        rows = rows - csr_array(entries, shape=rows.shape)
        rows.sort_indices()
        values = np.nan_to_num(rows.data * scale[rows.indices])
        owner, bagged = np.arange(count).repeat(np.diff(rows.indptr)), in_bag[rows.indices]
        length = np.sqrt(np.bincount(owner, np.square(values) * bagged, count))[owner]
        rows.data = (values / np.where(bagged & (length > 0), length, 1)).astype(np.float32)
        return rows

    def _shortened(self, rows: Rows) -> Rows:
        if not self.logs:
            return rows
        units, rows = self._arrays[-1], rows.copy()
        if isinstance(rows, np.ndarray):
            rows[:, units > 0] = np.arcsinh(rows[:, units > 0] / units[units > 0])
        else:
            long = units[rows.indices] > 0
            rows.data[long] = np.arcsinh(rows.data[long] / units[rows.indices[long]])
        return rows

    @cached_property
    def _arrays(self) -> tuple[NDArray[Any], ...]:
        """By input: the shift, the scale, whether it is in the bag, and its unit or 0."""
        in_bag, units = np.zeros(len(self.scale), bool), np.zeros(len(self.scale))
        in_bag[self.bag] = True
        for place, unit in self.logs:
            units[place] = unit
        return np.array(self.shift), np.array(self.scale), in_bag, units


def _columns(rows: Rows, chosen: NDArray[np.int64]) -> Rows:
    picked = rows[:, np.maximum(chosen, 0)]
    if isinstance(rows, np.ndarray):
        picked[:, chosen < 0] = 0
    else:
        picked.data[chosen[picked.indices] < 0] = 0
    return picked
