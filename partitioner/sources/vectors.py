"""Turns a column of lists or Spark ML vectors, typed or as text, into features.

Spark's vector is a struct: type 0 is sparse, with `size` and `indices`; type 1 is dense.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgnn.partitioner.sources import numbers
from distgnn.partitioner.sources.blocks import Block, Entries, dense
from distgnn.partitioner.sources.tables import TEXT, Cells

VECTOR = r"(?s)[\[({]\s*([-+.\d].*|(nan|null|none)\b.*)|[-+.\de]*\d([,; ]\s*[-+.\de]*\d)+"

_PRINTED_SPARSE = (
    r"^\(\s*(?P<size>\d{1,9})\s*,\s*\[\s*(?P<indices>(?:\d{1,9}(?:\s*,\s*\d{1,9})*)?)\s*\]"
    r"\s*,\s*\[(?P<values>[^\]]*)\]\s*\)$"
)


def is_vector(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return {field.name for field in kind} == {"type", "size", "indices", "values"}
    return hasattr(kind, "value_field") and numbers.is_number(kind.value_type)


def parse(values: pa.Array) -> pa.Array:
    """Text as lists or Spark vectors whose numbers are still text, and null where it is blank."""
    if values.type != TEXT:
        return values
    text = numbers.without_blanks(values)
    if not pc.any(pc.starts_with(text, "(")).as_py():
        return _split(text)
    printed = pc.extract_regex(text, _PRINTED_SPARSE)
    size, indices, listed = printed.flatten()
    indices = pc.ascii_split_whitespace(pc.replace_substring_regex(indices, r"\s*,\s*", " "))
    fields = {
        "type": printed.is_null().cast(pa.int8()),
        "size": size.cast(pa.int64()),
        "indices": _no_empty_text(indices).cast(pa.list_(pa.int64())),
        "values": _no_empty_text(_split(pc.coalesce(listed, text))),
    }
    return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=text.is_null())


def _split(text: pa.Array) -> pa.Array:
    """`[1, 2]`, `1;2` or `[1 2]` as lists of text."""
    text = pc.utf8_trim(text, "[](){} \t\r\n")
    # One kind of separator a column, so that `0,5 1,5` is an error rather than four numbers.
    for mark in ";,":
        if pc.any(pc.match_substring(text, mark)).as_py():
            return pc.split_pattern(text, mark)
    return pc.ascii_split_whitespace(text)


def _no_empty_text(lists: pa.Array) -> pa.Array:
    """Splitting `[]` gives one empty text, where no entry is meant."""
    return pc.if_else(pc.equal(pc.list_element(lists, 0), ""), pa.scalar([], lists.type), lists)


def _stored(vectors: pa.Array) -> pa.Array:
    return pc.struct_field(vectors, "values") if pa.types.is_struct(vectors.type) else vectors


def _is_sparse(vectors: pa.Array) -> NDArray[np.bool_]:
    if not pa.types.is_struct(vectors.type):
        return np.zeros(len(vectors), bool)
    return np.array(pc.equal(pc.struct_field(vectors, "type"), 0).fill_null(False))


def entries(vectors: pa.Array) -> NDArray[np.int64]:
    """How many numbers each row spells out."""
    return pc.list_value_length(_stored(vectors)).fill_null(0).to_numpy()


def widths(vectors: pa.Array) -> NDArray[np.int64]:
    """How many numbers each row stands for."""
    if not pa.types.is_struct(vectors.type):
        return entries(vectors)
    return np.where(_is_sparse(vectors), vectors.field("size").fill_null(0), entries(vectors))


def encode(cells: Cells, width: int, sparse: bool) -> Block:
    """[rows, width]. A blank row is NaN throughout, or has no entries if `sparse`."""
    ragged = f"does not hold {width:,} numbers as other rows do. Give all rows the same length."
    if cells.values.type != TEXT and not is_vector(cells.values.type):
        # A column with no value at all may have been given any type.
        cells.refuse(~numbers.is_blank(cells.values), ragged)
        cells = replace(cells, values=pa.nulls(len(cells.values), TEXT))
    vectors = parse(cells.values)
    blank = np.array(vectors.is_null())
    cells.refuse(~blank & (widths(vectors) != width), ragged)
    values, counts = numbers.floats(_stored(vectors).flatten()), entries(vectors)
    if (bad := np.isinf(values)).any():
        row = np.searchsorted(counts.cumsum(), bad.argmax(), side="right")
        raise cells.error(int(row), numbers.NOT_A_NUMBER)

    listed = _is_sparse(vectors)
    if not (sparse or blank.any() or listed.any()):
        return values.reshape(-1, width)
    rows = np.repeat(np.arange(len(vectors), dtype=np.int32), counts)
    columns, indexed = np.empty(len(rows), np.int32), listed[rows]
    columns[~indexed] = np.arange(np.count_nonzero(~indexed)) % width
    if listed.any():
        columns[indexed] = _indices(cells, vectors, rows[indexed], width)
    block = Entries(rows, columns, values, (len(vectors), width))
    if sparse:
        return block
    filled = dense(block)
    filled[blank] = np.nan
    return filled


def _indices(
    cells: Cells, vectors: pa.Array, rows: NDArray[np.int32], width: int
) -> NDArray[np.int64]:
    """The checked indices of the sparse vectors, given the row that each must belong to."""
    problem = "is a sparse vector whose indices do not fit its values or size. Export it again."
    listed, indices = _is_sparse(vectors), vectors.field("indices")
    cells.refuse(listed & (entries(indices) != entries(vectors)), problem)
    columns = indices.filter(listed).flatten().fill_null(-1).to_numpy()
    if (outside := (columns < 0) | (columns >= width)).any():
        raise cells.error(int(rows[outside.argmax()]), problem)
    places = np.sort(rows.astype(np.int64) * width + columns, kind="stable")
    if (repeated := np.diff(places) == 0).any():
        raise cells.error(int(places[repeated.argmax()] // width), problem)
    return columns
