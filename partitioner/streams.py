"""Passes over feature rows, whatever pieces they come in."""

from collections.abc import Iterator

import numpy as np

from distgnn.ops.jit import Flags, Matrix
from distgnn.partitioner.sources.source import Features
from distgnn.store.scaling import Rows

PIECE = 1 << 22
"""About the values in a piece that is made here."""
WIDEST_DENSE = 1024


def dense(features: Features) -> Iterator[Matrix]:
    step = max(1, PIECE // features.width)
    for piece in features.stream():
        if isinstance(piece, np.ndarray):
            yield piece
        else:
            yield from (piece[k : k + step].toarray() for k in range(0, piece.shape[0], step))


def filtered(pieces: Iterator[Rows], kept: Flags) -> Iterator[Rows]:
    done = 0
    for piece in pieces:
        yield piece[np.flatnonzero(kept[done : done + piece.shape[0]])]
        done += piece.shape[0]


def chosen(features: Features, kept: Flags) -> Iterator[Rows]:
    """The `kept` rows, in pieces whose form and bounds depend on no other row.

    Sums are rounded piece by piece, and a reader chooses its pieces by all that it samples.
    """
    from scipy.sparse import csr_array, vstack

    narrow = features.width <= WIDEST_DENSE
    join = np.concatenate if narrow else lambda parts: vstack(parts, "csr")
    held, load = list[Rows](), 0
    for rows in filtered(dense(features) if narrow else features.stream(), kept):
        if not narrow:
            rows = csr_array(rows)
            rows.eliminate_zeros()
        loads = np.full(len(rows), features.width) if narrow else np.diff(rows.indptr) + 1
        number, start = (load + loads.cumsum()) // PIECE, 0
        for stop in (np.flatnonzero(np.diff(number, prepend=0)) + 1).tolist():
            yield join([*held, rows[start:stop]])
            held, start = [], stop
        held.append(rows[start:])
        load = (load + int(loads.sum())) % PIECE
    if any(rows.shape[0] for rows in held):
        yield join(held)


def with_dimensions(features: Features, kept: Flags) -> Iterator[Rows]:
    for piece in features.stream():
        if isinstance(piece, np.ndarray):
            yield piece.compress(kept, axis=1)
        else:
            yield piece[:, np.flatnonzero(kept)].sorted_indices()
