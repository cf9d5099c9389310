"""Turns a column of numbers, booleans or vectors, typed or as text, into a float32 matrix."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgnn.partitioner.sources.tables import TEXT, Cells

MISSING = r"|nan|#?n/?a|null|none|\\n|-|\?"
NUMBER = (
    r"[-+\x{2212}($€£ ]*(\d+|\d{1,3}([,.'\x{2019}\pZ]\d{3})+|[.,]\d+)([.,]\d*)?(e[-+]?\d+)?"
    r"\pZ?[-%)$€£]?"
)
"""All that a person would call a number. It is wider than what is read, so that `$1,200` is an
error rather than a column of text."""
BOOLEAN = "true|false|yes|no"
VECTOR = r"(?s)[\[({]\s*([-+.\d].*|nan\b.*)|[-+.\de]*\d([,; ]\s*[-+.\de]*\d)+"

_NOT_A_NUMBER = (
    "is not a finite number, or a vector of them. Write plain numbers, with one kind of decimal "
    "mark and no grouping or units, or leave the column out with --features."
)


def matches(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.array(pc.match_substring_regex(text, f"^({pattern})$", ignore_case=True))


def is_numeric(kind: pa.DataType) -> bool:
    """Whether a type holds numbers, booleans or vectors."""
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(kind):
        return {field.name for field in kind} == {"type", "size", "indices", "values"}
    kind = getattr(kind, "value_type", kind)
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


def split_vectors(text: pa.Array) -> pa.Array:
    """`[1, 2]`, `1;2` or `[1 2]` as lists of text."""
    text = pc.utf8_trim(text, "[](){} \t\r\n")
    # One kind of separator a column, so that `0,5 1,5` is an error rather than four numbers.
    for mark in ";,":
        if pc.any(pc.match_substring(text, mark)).as_py():
            return pc.split_pattern(text, mark)
    return pc.ascii_split_whitespace(text)


def widths(values: pa.Array) -> NDArray[np.int64]:
    """How many numbers each row of a typed column holds."""
    if pa.types.is_struct(values.type):
        dense = pc.list_value_length(values.field("values"))
        found = pc.if_else(pc.equal(values.field("type"), 0), values.field("size"), dense)
    elif pa.types.is_nested(values.type):
        found = pc.list_value_length(values)
    else:
        return np.ones(len(values), np.int64)
    return found.fill_null(0).to_numpy()


def matrix(cells: Cells, width: int, text_vectors: bool, comma: bool) -> NDArray[np.float32]:
    """[rows, width] finite numbers. `comma` says that the decimal mark of text is a comma."""
    values = cells.values
    if values.null_count:
        cells.refuse(values.is_null(), _NOT_A_NUMBER)
    if values.type == TEXT and text_vectors:
        values, comma = split_vectors(values), False
    elif values.type != TEXT and not is_numeric(values.type):
        raise cells.error(0, _NOT_A_NUMBER)
    ragged = f"does not hold {width} numbers as other rows do. Give all rows the same length."
    cells.refuse(widths(values) != width, ragged)
    if pa.types.is_struct(values.type):
        numbers = _spark_vectors(cells, width)
    else:
        flat = values.flatten() if pa.types.is_nested(values.type) else values
        numbers = _floats(flat, comma).reshape(len(values), width)
    if not np.isfinite(numbers).all():
        cells.refuse(~np.isfinite(numbers).all(axis=1), _NOT_A_NUMBER)
    return numbers


def _floats(values: pa.Array, comma: bool = False) -> NDArray[np.float32]:
    """NaN stands for whatever is not a number."""
    if values.type == TEXT:
        if comma:
            # A point beside decimal commas may group thousands, so it must not parse.
            values = pc.replace_substring(pc.replace_substring(values, ".", "?"), ",", ".")
        with suppress(pa.ArrowInvalid):
            values[:64].cast(pa.float32())
            return values.cast(pa.float32()).to_numpy()
        values = pc.utf8_trim_whitespace(values)
        plain = pc.if_else(matches(values, r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?"), values, None)
        numbers = plain.cast(pa.float32()).to_numpy(zero_copy_only=False, writable=True)
        if plain.null_count:
            numbers[matches(values, "true|yes")], numbers[matches(values, "false|no")] = 1, 0
        return numbers
    return values.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)


def _spark_vectors(cells: Cells, width: int) -> NDArray[np.float32]:
    """Spark ML's struct: type 0 is sparse, with `size` and `indices`; type 1 is dense."""
    sparse = np.asarray(pc.equal(cells.values.field("type"), 0).fill_null(False))
    values, indices = cells.values.field("values"), cells.values.field("indices")
    problem = "is a sparse vector whose indices do not fit its values or size. Export it again."
    cells.refuse(sparse & (widths(indices) != widths(values)), problem)
    rows = np.repeat(np.flatnonzero(sparse), widths(values)[sparse])
    columns = indices.filter(sparse).flatten().fill_null(-1).to_numpy()
    if (outside := (columns < 0) | (columns >= width)).any():
        raise cells.error(int(rows[outside.argmax()]), problem)
    numbers = np.zeros((len(sparse), width), np.float32)
    numbers[rows, columns] = _floats(values.filter(sparse).flatten())
    numbers[~sparse] = _floats(values.filter(~sparse).flatten()).reshape(-1, width)
    return numbers
