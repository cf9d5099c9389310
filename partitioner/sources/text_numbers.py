"""Numbers text ids through a hash table that is kept from one batch to the next.

Arrow builds its table anew for each call, and waits for memory three times in each look-up once the
table outgrows the processor's caches. Here the waits of many look-ups overlap.
"""

from typing import Annotated

import numpy as np
import pyarrow as pa
from numba import types
from numpy.typing import NDArray

from distgnn.ops.jit import Ints, Longs, address, kernel, prefetch
from distgnn.partitioner.sources.tables import TEXT

Bytes = Annotated[NDArray[np.uint8], types.uint8[::1]]

PIECE = 1 << 16
"""How many texts room is made for at a time."""
TOGETHER = 64
"""How many look-ups overlap."""
_LOW = 0xFFFFFFFF


class TextNumbers:
    """Gives distinct texts the numbers 0, 1, 2 and so on, in the order in which they are added."""

    def __init__(self) -> None:
        self.count = 0
        self._slots = np.zeros(16, np.int64)
        self._offsets = np.zeros(1, np.int64)
        self._data = np.empty(0, np.uint8)

    def texts(self) -> pa.Array:
        offsets = self._offsets[: self.count + 1]
        buffers = [None, *map(pa.py_buffer, (offsets, self._data[: offsets[-1]]))]
        return pa.Array.from_buffers(TEXT, self.count, buffers)

    def number(self, texts: pa.Array, add: bool) -> NDArray[np.int32]:
        """Each text's number. A new one is added, or else gets -1. None may be null."""
        found, texts = np.empty(len(texts), np.int32), texts.cast(TEXT)
        for start in range(0, len(texts), PIECE):
            piece = texts[start : start + PIECE]
            _, offsets, data = piece.buffers()
            bounds = np.frombuffer(offsets, np.int64, len(piece) + 1, 8 * piece.offset)
            # Kernels take only arrays that can be written to.
            given = bounds - bounds[0], np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]].copy()
            if add:
                self._reserve(len(piece), len(given[1]))
            self._look_up(*given, found[start : start + PIECE], add)
        return found

    def _look_up(self, offsets: Longs, data: Bytes, found: Ints, add: bool) -> None:
        known = self._slots, self._offsets, self._data
        self.count = _look_up(offsets, data, found, add, *known, self.count)

    def _reserve(self, texts: int, size: int) -> None:
        self._data = _grown(self._data, int(self._offsets[self.count]) + size)
        self._offsets = _grown(self._offsets, self.count + texts + 1)
        if len(self._slots) < 2 * (self.count + texts):
            self._slots = np.zeros(2 << (self.count + texts).bit_length(), np.int64)
            # Each known text is added again, and lands on its own bytes.
            found, self.count = np.empty(self.count, np.int32), 0
            self._look_up(self._offsets, self._data, found, True)


def _grown(values: NDArray, size: int) -> NDArray:
    if size <= len(values):
        return values
    larger = np.empty(2 * size, values.dtype)
    larger[: len(values)] = values
    return larger


@kernel
def _look_up(
    offsets: Longs,
    data: Bytes,
    found: Ints,
    add: bool,
    slots: Longs,
    known_offsets: Longs,
    known_data: Bytes,
    count: int,
) -> int:
    """A slot is 0, or the upper half of a text's hash above its number plus 1. Returns `count`."""
    hashes, mask = np.empty(TOGETHER, np.int64), len(slots) - 1
    for first in range(0, len(found), TOGETHER):
        size = min(TOGETHER, len(found) - first)
        for k in range(size):
            # FNV-1a, and a last mix, because its low bits depend only on the bytes' low bits.
            value = np.uint64(0xCBF29CE484222325)
            for at in range(np.uint64(offsets[first + k]), np.uint64(offsets[first + k + 1])):
                value = (value ^ np.uint64(data[at])) * np.uint64(0x100000001B3)
            value = (value ^ (value >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
            hashes[k] = np.int64(value ^ (value >> np.uint64(32)))
            prefetch(address(slots, hashes[k] & mask))
        for k in range(size):
            slot = hashes[k] & mask
            while slots[slot] and (slots[slot] ^ hashes[k]) >> 32:
                slot = (slot + 1) & mask
            found[first + k] = max(0, (slots[slot] & _LOW) - 1)
            prefetch(address(known_offsets, found[first + k]))
        for k in range(size):
            prefetch(address(known_data, known_offsets[found[first + k]]))
        for k in range(size):
            start, length = offsets[first + k], offsets[first + k + 1] - offsets[first + k]
            slot, number = hashes[k] & mask, -1
            while slots[slot] and number < 0:
                other = (slots[slot] & _LOW) - 1
                if not (slots[slot] ^ hashes[k]) >> 32:
                    known = known_offsets[other]
                    if known_offsets[other + 1] - known == length:
                        differ = 0
                        for at in range(length):
                            differ |= (
                                data[np.uint64(start + at)] ^ known_data[np.uint64(known + at)]
                            )
                        number = -1 if differ else other
                slot = (slot + 1) & mask
            if number < 0 and add:
                number, known = count, known_offsets[count]
                for at in range(length):
                    known_data[known + at] = data[start + at]
                count += 1
                known_offsets[count] = known + length
                slots[slot] = (hashes[k] & ~_LOW) | count
            found[first + k] = number
    return count
