"""Hashes of the user's ids."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from distgnn.ops.hashing import draw
from distgnn.ops.jit import Bytes, Longs, kernel

PIECE = 1 << 20


def hashes(ids: pa.Array | pa.ChunkedArray) -> Longs:
    """Values below 2**32 that depend only on each id's text, so 7 and "7" get the same."""
    found = np.empty(len(ids), np.int64)
    for start in range(0, len(ids), PIECE):
        piece = ids[start : start + PIECE]
        piece = piece.combine_chunks() if isinstance(piece, pa.ChunkedArray) else piece
        if pa.types.is_floating(piece.type) or pa.types.is_decimal(piece.type):
            with suppress(pa.ArrowInvalid):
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
