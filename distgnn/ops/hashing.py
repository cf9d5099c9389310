"""Randomness as a hash of (seed, purpose, step, layer, node), with no state.

What a node draws therefore does not depend on which worker or thread handles it, or on the device.
"""

import functools
from enum import IntEnum
from typing import Any

from distgnn.ops.jit import helper

RANGE = 2**32


class Purpose(IntEnum):
    ORDER = 1
    NEIGHBOURS = 2
    DROPOUT = 3
    SPLIT = 4
    CLUSTERING = 5
    POSITIVES = 6
    NEGATIVES = 7
    HELD_OUT = 8
    WALKS = 9
    FOLDS = 10


@helper
def draw(key: Any, number: Any) -> Any:
    """A uniform value below `RANGE`. Under one key, distinct numbers get distinct values.

    It takes Python ints, or int64 arrays or tensors, of 32-bit values. The factors are below 2**31,
    so that no product overflows. The shifts and the last two factors are a result of Chris Wellons'
    hash-prospector search.
    """
    value = (key + number * 0x61C88647) & 0xFFFFFFFF
    value = ((value ^ (value >> 16)) * 0x21F0AAAD) & 0xFFFFFFFF
    value = ((value ^ (value >> 15)) * 0x735A2D97) & 0xFFFFFFFF
    return value ^ (value >> 15)


def below(key: int, numbers: Any, limit: Any) -> Any:
    """For each of the int64 `numbers` a uniform value below `limit`, which may be past `RANGE`."""
    first = draw(key, numbers)
    return (first << 31 | draw(key + 1, first) >> 1) % limit


def key(seed: int, purpose: Purpose, *counters: int) -> int:
    """The key for one use of randomness."""
    return functools.reduce(draw, (seed, int(purpose), *counters), 0x5EED)
