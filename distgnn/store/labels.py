"""The kinds of label that a node, an edge or a graph may have, told apart by their Arrow type."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Kind = Literal["class", "number", "set", "flags", "numbers"]


@dataclass(frozen=True)
class Labelling:
    """
    Attributes:
        kind: `class` is one value: a name, a boolean or a whole number. `number` is one float, in a
            column where not all are whole. `set` is a list of names or integers. `flags` is a
            struct of booleans, and `numbers` one of floats; a null field is unknown.
        outputs: the distinct classes, the distinct members of the sets, or the fields.
    """

    kind: Kind
    outputs: int

    @classmethod
    def of(cls, labels: pa.Array) -> Self:
        kind = labels.type
        if pa.types.is_struct(kind):
            return cls("flags" if kind[0].type == pa.bool_() else "numbers", kind.num_fields)
        if pa.types.is_nested(kind):
            return cls("set", pc.count_distinct(pc.list_flatten(labels)).as_py())
        if pa.types.is_floating(kind) and pc.any(pc.not_equal(labels, pc.floor(labels))).as_py():
            return cls("number", 1)
        return cls("class", pc.count_distinct(labels).as_py())


def coded(chunks: list[pa.Array]) -> tuple[NDArray[np.int32], pa.Array]:
    """Each label as a position among the values that come second, or as -1 if it is null.

    Single values are listed once, sorted. Lists and structs are listed as they come.
    """
    if not (chunks := [chunk for chunk in chunks if len(chunk)]):
        return np.empty(0, np.int32), pa.nulls(0)
    labels = pa.chunked_array(chunks)
    if pa.types.is_nested(labels.type):
        known = labels.is_valid().to_numpy()
        codes = np.where(known, known.cumsum() - 1, -1).astype(np.int32)
        return codes, labels.drop_null().combine_chunks()
    values = labels.unique().drop_null().sort()
    return pc.index_in(labels, values).fill_null(-1).to_numpy(), values
