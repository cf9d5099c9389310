"""Checks edge weights."""

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgnn.partitioner.options import Columns, is_none
from distgnn.partitioner.sources import numbers
from distgnn.partitioner.sources.tables import TEXT, Cells

_NOT_A_WEIGHT = (
    "is not a weight, which is one finite number that is not negative, with one kind of decimal "
    "mark and no grouping or units. Mend it, or ignore the weights with --weight none."
)


def is_wanted(columns: Columns) -> bool:
    return not is_none(columns.weight)


class Weights:
    """Reads the pieces of one column, which must agree on their decimal mark."""

    def __init__(self) -> None:
        self.comma = self.point = False

    def read(self, cells: Cells) -> NDArray[np.float32]:
        values = cells.values
        if values.type == TEXT:
            values = values.fill_null("")
            if not (self.comma or self.point):
                has_comma = pc.any(pc.match_substring(values, ",")).as_py()
                self.comma = has_comma and numbers.has_decimal_comma(values)
                self.point = not self.comma and pc.any(pc.match_substring(values, ".")).as_py()
        found = numbers.floats(values, self.comma)
        cells.refuse(~(np.isfinite(found) & (found >= 0)), _NOT_A_WEIGHT)
        return found
