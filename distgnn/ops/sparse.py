"""A matrix that is mostly zeros, such as bags of words."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from distgnn.ops.ranges import spans


@dataclass(frozen=True, eq=False)
class SparseRows:
    """CSR. It may stand for a first layer's `x`, which `linear` then reads.

    Attributes:
        indptr: [rows + 1] int64, from 0.
        columns: [entries] int32, below `width`.
        values: [entries] float32.
        derived: as in `Block`.
    """

    indptr: Tensor
    columns: Tensor
    values: Tensor
    width: int
    derived: dict[str, Any] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def index_select(self, dim: int, rows: Tensor) -> Self:
        """As a tensor's, for `dim` 0."""
        starts, chosen = self.indptr.numpy(), rows.numpy()
        entries = torch.from_numpy(spans(starts, chosen))
        indptr = np.concatenate([[0], (starts[chosen + 1] - starts[chosen]).cumsum()])
        columns, values = (part.index_select(0, entries) for part in (self.columns, self.values))
        return replace(
            self, indptr=torch.from_numpy(indptr), columns=columns, values=values, derived={}
        )


Input = Tensor | SparseRows


def dense(x: Input) -> Tensor:
    if isinstance(x, Tensor):
        return x
    out = torch.zeros(len(x), x.width)
    out[torch.repeat_interleave(x.indptr.diff()), x.columns] = x.values
    return out
