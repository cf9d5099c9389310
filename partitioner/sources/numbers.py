"""Turns a column of numbers or booleans, typed or as text, into float32 with NaN for blanks."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgnn.partitioner.sources.tables import TEXT, Cells

MISSING = r"|nan|#?n/?a|null|none|\\n|-|\?"
NO_NAME = r"|nan|null|\\n|#n/a"
"""What is missing even among names, where `NA` or `None` may be one."""
NUMBER = (
    r"[-+\x{2212}($€£ ]*(\d+|\d{1,3}([,.'\x{2019}\pZ]\d{3})+|[.,]\d+)([.,]\d*)?(e[-+]?\d+)?"
    r"\pZ?[-%)$€£]?"
)
"""All that a person would call a number. It is wider than what is read, so that `$1,200` is an
error rather than a column of text."""
BOOLEAN = "true|false|yes|no"

NOT_A_NUMBER = (
    "is not a finite number, or a vector of them. Write plain numbers, with one kind of decimal "
    "mark and no grouping or units, or leave the column out with --features or --edge-features."
)
_UNSETTLED = (
    "may have a decimal comma or grouped thousands, and the table's first values do not settle "
    "which. Write numbers with a decimal point and no grouping."
)
_BLANK = MISSING + "|-nan|nat|<na>"
_LONGEST_BLANK = 4


def matches(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.array(pc.match_substring_regex(text, f"^({pattern})$", ignore_case=True))


def is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


def is_blank(values: pa.Array) -> NDArray[np.bool_]:
    """Which values are null, NaN, or text such as `NA`."""
    if values.type == TEXT and (parsed := quick_cast(values, pa.float32())) is not None:
        return np.isnan(parsed.to_numpy(zero_copy_only=False))
    blank = np.array(pc.is_null(values, nan_is_null=True))
    if values.type == TEXT:
        text = pc.utf8_trim_whitespace(values)
        # A pattern is slow, so it sees only the distinct values that are short enough.
        short = np.array(pc.less_equal(pc.binary_length(text), _LONGEST_BLANK).fill_null(False))
        if short.any():
            coded = text.filter(short).dictionary_encode()
            blank[short] = matches(coded.dictionary, _BLANK).take(coded.indices)
    return blank


def without_blanks(text: pa.Array) -> pa.Array:
    """Trimmed text, null where it is blank."""
    return pc.if_else(is_blank(text), None, pc.utf8_trim_whitespace(text))


def quick_cast(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    with suppress(pa.ArrowInvalid):
        # A cast goes on after a failure, slowly, so a few values are tried first.
        text[:64].cast(kind)
        return text.cast(kind)
    return None


def has_decimal_comma(text: pa.Array) -> bool:
    """`1,234` proves nothing."""
    return bool(matches(text, r"[-+]?((0|\d{4,}),\d+|\d*,(\d\d?|\d{4,}))(e.*)?").any())


def encode(cells: Cells, comma: bool) -> NDArray[np.float32]:
    """[rows, 1]. `comma` says that the decimal mark of text is a comma."""
    numbers = floats(cells.values, comma)
    if (bad := np.isinf(numbers)).any():
        row = int(bad.argmax())
        value = cells.values[row : row + 1]
        unsettled = value.type == TEXT and matches(value, r"[-+]?[1-9]\d{0,2},\d{3}").any()
        raise cells.error(row, _UNSETTLED if unsettled else NOT_A_NUMBER)
    return numbers[:, None]


def floats(values: pa.Array, comma: bool = False, kind: type = np.float32) -> NDArray:
    """NaN stands for a blank, and infinity for whatever else is not a number."""
    arrow = pa.from_numpy_dtype(kind)
    if is_number(values.type):
        return values.cast(arrow, safe=False).to_numpy(zero_copy_only=False)
    if values.type != TEXT:
        return np.where(is_blank(values), kind("nan"), kind("inf"))
    if comma:
        # A point beside decimal commas may group thousands, so it must not parse.
        values = pc.replace_substring(pc.replace_substring(values, ".", "!"), ",", ".")
    if (parsed := quick_cast(values, arrow)) is None:
        values = pc.replace_substring(without_blanks(values), "\N{MINUS SIGN}", "-")
        parsed = quick_cast(values, arrow)
    if parsed is not None:
        return parsed.to_numpy(zero_copy_only=False)
    text = values.fill_null("nan")
    plain = matches(text, r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan")
    numbers = np.array(pc.if_else(plain, text, "inf").cast(arrow))
    numbers[matches(text, "true|yes")], numbers[matches(text, "false|no")] = 1, 0
    return numbers
