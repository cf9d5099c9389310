"""Reads the labels of nodes, edges or graphs, in the types that `Labelling` lists."""

from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.options import is_none
from distgnn.partitioner.sources import label_lists, numbers
from distgnn.partitioner.sources.ids import integers
from distgnn.partitioner.sources.numbers import MISSING, NO_NAME, NUMBER, matches
from distgnn.partitioner.sources.tables import TEXT, Cells, Table, listing
from distgnn.partitioner.sources.whole import Whole
from distgnn.store.labels import Labelling

_NOT_A_CLASS = "is not a class, a number or a list like the other labels. Mend it or make it blank."
_NOT_A_NUMBER = (
    "is not a finite number, as a label must be beside fractions or in one of several columns. "
    "Write plain numbers, with one kind of decimal mark and no grouping or units, or a blank."
)
_KINDS = {
    "class": "{:,} classes",
    "number": "a number each",
    "set": "sets of {:,} members in all",
    "flags": "{:,} flags each",
    "numbers": "{:,} numbers each",
}


def _parts(table: Table, name: str) -> list[str]:
    return [name] if table.find(name) else name.split(",")


def has_columns(table: Table, name: str) -> bool:
    """Whether `label_columns` would find them all."""
    return all(map(table.find, _parts(table, name)))


def label_columns(table: Table, name: str, way_out: str) -> list[str]:
    """The column called `name` or, if there is none, those between its commas."""
    found = [table.require(part, way_out) for part in _parts(table, name)]
    if len(set(found)) < len(found):
        raise UserError(f"The label {name!r} names a column of {table.path} twice. {way_out}")
    return found


def read_labels(
    table: Table, cells: Mapping[str, Sequence[Cells]], unknown: str | None = None
) -> pa.Array | None:
    """The labels in `cells`, whole columns of `table`: null where unknown, and None if all are.

    Args:
        unknown: the value of --unknown-label.
    """
    labels = _read(table, [Whole.of(pieces) for pieces in cells.values()], unknown)
    title = "Labels" if table.item == "node" else f"{table.item.title()} labels"
    is_empty = labels.null_count == len(labels) or not (found := Labelling.of(labels)).outputs
    progress.say(
        f"{title}: {listing([*map(repr, cells)], 4)}, "
        f"{'none known' if is_empty else _KINDS[found.kind].format(found.outputs)}, "
        f"{labels.null_count:,} {table.item}s unlabelled"
    )
    return None if is_empty else labels


def _read(table: Table, columns: list[Whole], unknown: str | None) -> pa.Array:
    if all(column.values.null_count == len(column.values) for column in columns):
        return columns[0].values
    if len(columns) == 1 and _holds_lists(columns[0].values):
        parts = label_lists.take_apart(columns[0])
        return _read(table, parts, unknown) if isinstance(parts, list) else parts
    if unknown is not None and not is_none(unknown):
        columns = [c._replace(values=_blanked(c.values, unknown.strip())) for c in columns]
    if len(columns) == 1:
        return _single(table, columns[0], unknown is None)
    found = _numbers(table, columns)
    blanks = [np.isnan(values) for values in found]
    if all((np.isin(v, (0, 1)) | blank).all() for v, blank in zip(found, blanks, strict=True)):
        found = [values == 1 for values in found]
    elif unknown is None and all((np.isin(v, (-1, 0, 1)) | np.isnan(v)).all() for v in found):
        progress.say("If these labels are flags with -1 for unknown, give --unknown-label -1")
    fields = [pa.array(values, mask=blank) for values, blank in zip(found, blanks, strict=True)]
    names = [column.name for column in columns]
    return pa.StructArray.from_arrays(fields, names, mask=pa.array(np.all(blanks, axis=0)))


def _holds_lists(values: pa.Array) -> bool:
    if values.type != TEXT:
        return bool(pa.types.is_nested(values.type))
    text = numbers.without_blanks(values.unique()).drop_null()[:1000]
    return len(text) > 0 and bool(matches(text, label_lists.LIST).mean() >= 0.5)


def _blanked(values: pa.Array, mark: str) -> pa.Array:
    number = numbers.floats(pa.array([mark], TEXT), kind=np.float64)[0]
    is_mark = np.isfinite(number) & (numbers.floats(values, kind=np.float64) == number)
    if values.type == TEXT:
        is_mark |= np.array(pc.equal(pc.utf8_trim_whitespace(values), mark).fill_null(False))
    return pc.if_else(is_mark, None, values)


def _numbers(table: Table, columns: Sequence[Whole]) -> list[NDArray]:
    """As float64, with NaN where unknown."""
    texts = [column.values.drop_null() for column in columns if column.values.type == TEXT]
    comma = bool(texts) and _has_decimal_comma(table, pa.chunked_array(texts))
    found = [numbers.floats(column.values, comma, np.float64) for column in columns]
    for column, values in zip(columns, found, strict=True):
        column.refuse(np.isinf(values), _NOT_A_NUMBER)
    return found


def _has_decimal_comma(table: Table, text: pa.ChunkedArray) -> bool:
    if numbers.has_decimal_comma(text.filter(pc.match_substring(text, ",")).combine_chunks()):
        return True
    if table.separator in (None, ","):
        return False
    # Only the other columns can tell what `1.234` or `1,234` is.
    marked = text.filter(pc.match_substring_regex(text, "[.,]"))
    if not len(marked) or not matches(marked, r"[-+]?[1-9]\d{0,2}[.,]\d{3}").all():
        return False
    top = islice(table.batches(table.named, 1000), 1)
    others = (cells.values for batch in top for cells in batch if cells.values.type == TEXT)
    return any(numbers.has_decimal_comma(values.drop_null()) for values in others)


def _single(table: Table, column: Whole, marks: bool) -> pa.Array:
    """One class or one number a row. `marks` says that -1 may mark the unknown ones."""
    if pa.types.is_float16(column.values.type):  # Arrow computes little with them.
        column = column._replace(values=column.values.cast(pa.float32()))
    kind, untyped = column.values.type, bool(table.separator)
    if "binary" in str(kind):
        column.refuse(column.values.is_valid(), _NOT_A_CLASS)
    is_real = pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    if is_real and _has_fractions(found := _numbers(table, [column])[0]):
        return pa.array(found, from_pandas=True)
    # The rules run on the distinct values only.
    coded = column.values.dictionary_encode()
    classes, is_text = coded.dictionary, kind == TEXT
    text = pc.utf8_trim_whitespace(classes.cast(TEXT))

    # Beside other names `NA` may be a class; beside numbers or booleans it cannot.
    absent, number = (
        matches(text, MISSING + "|-nan|<na>"),
        matches(text, NUMBER + "|[-+]?inf(inity)?"),
    )
    numeric, mostly = (absent | number).all(), number.sum() > (~absent).sum() / 2
    # `1.000` may be a thousand, so it is not plain.
    plain = matches(text, r"[-+]?\d+(\.0{0,2}|\.0{4,}|,00?)?")
    if is_text and (number & ~plain).any() and (numeric or (mostly and untyped)):
        found = _numbers(table, [column])[0]
        amounts = pa.array(found, from_pandas=True)
        if _has_fractions(found):
            return amounts
        whole = amounts if np.nanmax(np.abs(found)) > 2**53 else amounts.cast(pa.int64())
        return _single(table, column._replace(values=whole), marks)
    boolean = (absent | matches(text, "true|false")).all()
    missing = absent if numeric or boolean else matches(text, NO_NAME)
    # A list among names, and a spreadsheet's errors such as `#DIV/0!`.
    if (bad := matches(text, r"\[.*\]|#(div/0|ref|value|num|null)!|#name\?")).any():
        column.refuse(pa.array(bad).take(coded.indices).fill_null(False), _NOT_A_CLASS)
    if marks:
        missing |= _marks_unknown(text, missing, number)
    # A stray word turns numbers into text, and `NA` beside names may have meant a blank.
    doubtful = ~missing & (~number if number.sum() > len(number) / 2 else absent)
    if doubtful.any():
        progress.say(f"The label {text.filter(doubtful)[0].as_py()!r:.80} is read as a class")
    classes = pc.if_else(missing, None, text if is_text else classes)
    if untyped and is_text and boolean:
        classes = pc.equal(pc.utf8_lower(classes), "true")
    elif untyped and is_text and numeric:
        whole = integers(pc.replace_substring_regex(classes, r"^\+|[.,]0*$", ""))
        classes = classes if whole is None else whole
    elif is_text and len(pc.utf8_lower(classes).unique()) < len(classes.unique()):
        progress.say("Some labels differ only in letter case; they are separate classes")
    return classes.take(coded.indices)


def _has_fractions(values: NDArray) -> bool:
    return bool((np.floor(values) < values).any())


def _marks_unknown(
    text: pa.Array, missing: NDArray[np.bool_], number: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Which of the distinct labels are a -1 that stands for no label."""
    minus_one, one = matches(text, r"-1([.,]0*)?"), matches(text, r"\+?1([.,]0*)?")
    if not minus_one.any():
        return minus_one
    if one.any() and (missing | minus_one | one).all():
        progress.say("The only labels are -1 and 1, so -1 is a class, not the mark of an unknown")
    elif (number & ~minus_one & matches(text, r"-0*[1-9].*")).any():
        progress.say("Other labels are negative too, so -1 is a value, not the mark of an unknown")
    else:
        progress.say("The label -1 is read as unknown. To keep it, give --unknown-label none")
        return minus_one
    return np.zeros(len(text), bool)
