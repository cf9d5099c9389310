"""A column that is held whole, for rules that depend on all of its values."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from distgnn.errors import UserError
from distgnn.partitioner.sources.ids import joined
from distgnn.partitioner.sources.tables import Cells


class Whole(NamedTuple):
    """`values` has a row for each of `pieces`' rows, which are what messages show."""

    name: str
    values: pa.Array
    pieces: Sequence[Cells]

    @classmethod
    def of(cls, pieces: Sequence[Cells]) -> Self:
        name, parts = pieces[0].column, [cells.values for cells in pieces]
        try:
            if not any(pa.types.is_nested(part.type) for part in parts):
                return cls(name, joined(parts).combine_chunks(), pieces)
            # A part with no value, or with only empty lists, may have been given any type.
            parts = [pa.nulls(len(p)) if p.null_count == len(p) else p for p in parts]
            both = pa.concat_tables(
                [pa.table({name: p}) for p in parts], promote_options="permissive"
            )
        except pa.ArrowException:
            raise UserError(
                f"{pieces[0].path.parent}: the column {name!r} has other types in some parts than "
                "in others. Export the table again."
            ) from None
        return cls(name, both[name].combine_chunks(), pieces)

    def refuse(self, bad: ArrayLike, problem: str) -> None:
        """Raise for the first row that is `bad`, if any."""
        bad, start = np.asarray(bad), 0
        for cells in self.pieces:
            cells.refuse(bad[start : (start := start + len(cells.values))], problem)
