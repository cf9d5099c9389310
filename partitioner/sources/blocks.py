"""The features of one column for a batch of rows, and how such blocks are joined."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distgnn.store.scaling import Rows


class Entries(NamedTuple):
    """A block that is zero except at (`rows`, `columns`), which name no place twice."""

    rows: NDArray[np.integer]
    columns: NDArray[np.integer]
    values: NDArray[np.float32]
    shape: tuple[int, int]


type Block = NDArray[np.float32] | Entries


def dense(block: Block) -> NDArray[np.float32]:
    if not isinstance(block, Entries):
        return block
    numbers = np.zeros(block.shape, np.float32)
    numbers[block.rows, block.columns] = block.values
    return numbers


def join_dense(blocks: Sequence[Block]) -> NDArray[np.float32]:
    if len(blocks) > 1 and all(block.shape[1] == 1 for block in blocks):
        # One transposition is several times faster than a strided write for each column.
        return np.ascontiguousarray(np.concatenate([dense(block).T for block in blocks]).T)
    return np.concatenate([dense(block) for block in blocks], axis=1)


def join_sparse(blocks: Sequence[Block]) -> Rows:
    from scipy import sparse  # Slow to import, and most tables are dense.

    parts = [
        sparse.csr_array((block.values, (block.rows, block.columns)), block.shape)
        if isinstance(block, Entries)
        else sparse.csr_array(block)
        for block in blocks
    ]
    piece = sparse.hstack(parts, format="csr")
    piece.eliminate_zeros()
    piece.sort_indices()
    return piece
