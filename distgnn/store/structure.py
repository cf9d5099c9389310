"""Features for a graph that has none.

Each node draws random signs from its id, which are then averaged over its neighbourhood again and
again, as in FastRP (Chen et al. 2019). Nodes that are close in the graph end up with similar rows.
A row depends only on the nodes within `HOPS`, so that of a new node can be found by itself.
"""

import numpy as np
import pyarrow as pa

from distgnn.ops import threads
from distgnn.ops.hashing import draw
from distgnn.ops.jit import Ints, Longs, Matrix, address, kernel, prefetch
from distgnn.store.ids import hashes

HOPS = 8
SIGNS = 64
LINE = 16
"""The signs that are averaged at a time: one cache line a node."""
NAME, WIDTH = "structure", SIGNS + 1


def rows(
    ids: pa.Array | pa.ChunkedArray, indptr: Longs, indices: Ints, degree: Ints | Longs
) -> Matrix:
    """[nodes, WIDTH]. A row is right if the nodes less than `HOPS` away have all their edges."""
    keys, found = hashes(ids), np.empty((len(ids), WIDTH), np.float32)
    room = np.empty(2 * len(ids) * LINE + LINE, np.float32)
    values, spare = room[-room.ctypes.data % 64 // 4 :][: len(room) - LINE].reshape(2, -1, LINE)
    for first in range(0, SIGNS, LINE):
        bits = (draw(keys, first) >> 16).astype("<u2").view(np.uint8)
        values[:] = np.unpackbits(bits).reshape(-1, LINE)
        values -= 0.5
        for _ in range(HOPS):
            threads.over_ranges(_average, indptr, LINE, indptr, indices, values, spare)
            values, spare = spare, values
        found[:, first : first + LINE] = values
    signs = found[:, :SIGNS]
    signs /= np.sqrt(np.einsum("rc,rc->r", signs, signs)).clip(1e-20)[:, None]
    found[:, SIGNS] = np.log1p(degree)
    return found


@kernel
def _average(start: int, stop: int, indptr: Longs, indices: Ints, x: Matrix, out: Matrix) -> None:
    """Over each node and its neighbours."""
    sums = np.empty(LINE, np.float32)
    for i in range(start, stop):
        for k in range(LINE):
            sums[k] = x[i, k]
        for edge in range(indptr[i], indptr[i + 1]):
            prefetch(address(x, indices[min(edge + 24, len(indices) - 1)]))
            row = x[indices[edge]]
            for k in range(LINE):
                sums[k] += row[k]
        for k in range(LINE):
            out[i, k] = sums[k] / np.float32(indptr[i + 1] - indptr[i] + 1)
