"""Hashes of the user's ids, and finding a few of them in a large store."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distgnn.ops.hashing import draw
from distgnn.ops.jit import Bytes, Longs, kernel
from distgnn.ops.ranges import spans
from distgnn.store import cache
from distgnn.store.format import Store

PIECE = 1 << 20


def hashes(ids: pa.Array | pa.ChunkedArray) -> Longs:
    """Values below 2**32 that depend only on each id's text, so 7 and "7" get the same."""
    found = np.empty(len(ids), np.int64)
    for start in range(0, len(ids), PIECE):
        piece = ids[start : start + PIECE]
        piece = piece.combine_chunks() if isinstance(piece, pa.ChunkedArray) else piece
        if pa.types.is_floating(piece.type):
            piece = piece.cast(pa.int64())
        text = piece.cast(pa.large_string())
        _, ends, letters = text.buffers()
        offsets = np.frombuffer(ends, np.int64)[text.offset :][: len(text) + 1]
        _hash(offsets.copy(), np.frombuffer(letters, np.uint8).copy(), found[start : start + PIECE])
    return found


@kernel
def _hash(offsets: Longs, letters: Bytes, found: Longs) -> None:
    for i in range(len(found)):
        value = 0
        for k in range(offsets[i], offsets[i + 1]):
            value = draw(value, np.int64(letters[k]) + 1)
        found[i] = value


def candidates(store: Store, stored: pa.ChunkedArray, ids: pa.Array) -> NDArray[np.int32]:
    """The ascending stored ids of those `ids` that the store has, and perhaps of a few others.

    The first call on a host sorts the hashes of all `stored` ids, and later ones search those.
    """
    packed = cache.derived(
        store, "hashes", lambda: np.sort(hashes(stored) << 31 | np.arange(len(stored)))
    )
    wanted = np.unique(hashes(ids)) << 31
    bounds = np.stack(
        [packed.searchsorted(wanted), packed.searchsorted(wanted | 2**31 - 1, "right")]
    )
    found = packed[spans(bounds.T.ravel(), 2 * np.arange(len(wanted)))]
    return np.sort(found & 2**31 - 1).astype(np.int32)
