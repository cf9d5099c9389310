"""Turns a column of names or codes into a 0 or 1 for each distinct value."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.partitioner.sources.blocks import Entries
from distgnn.partitioner.sources.numbers import NO_NAME, NUMBER, is_blank, matches
from distgnn.partitioner.sources.tables import TEXT, Cells

FEW = 500
"""So many values are categories however rarely each occurs."""


def nearly_all_distinct(distinct: int, count: int) -> bool:
    return distinct > max(FEW, 0.8 * count)


def texts(cells: Cells) -> pa.DictionaryArray:
    """The values in one spelling whatever their type, and empty where null."""
    try:
        coded = cells.values.dictionary_encode(null_encoding="encode")
        text = coded.dictionary.cast(TEXT)
    except pa.ArrowException:
        cells.refuse(cells.values.is_valid(), "is not a category. Give one name or code a row.")
        coded = pa.repeat(pa.scalar("", TEXT), len(cells.values)).dictionary_encode()
        text = coded.dictionary
    if pa.types.is_floating(coded.dictionary.type):
        # Large floats print with an exponent.
        values = coded.dictionary.to_numpy(zero_copy_only=False).astype(np.float64)
        whole = (np.abs(values) < 2.0**63) & (values == np.floor(values))
        text = pc.if_else(whole, pa.array(np.where(whole, values, 0), pa.int64()).cast(TEXT), text)
    text = pc.utf8_normalize(pc.utf8_trim_whitespace(text.fill_null("")), "NFC")
    text = pc.replace_substring_regex(text, r"^(-?\d+)(\.0+|,00?)$", r"\1")
    text = pc.if_else(matches(text, "true|false"), pc.utf8_lower(text), text)
    return pa.DictionaryArray.from_arrays(coded.indices, text)


def fit(found: Sequence[str]) -> list[str]:
    """The categories among distinct `texts`. Beside names `NA` may be one; beside codes not."""
    text = pa.array(found, TEXT)
    blank = is_blank(text)
    if not (blank | matches(text, NUMBER + "|true|false")).all():
        blank = matches(text, NO_NAME)
    return sorted(text.filter(~blank).to_pylist())


def encode(cells: Cells, categories: pa.Array) -> Entries:
    """[rows, categories]. Any other value is all zeros."""
    coded = texts(cells)
    columns = pc.index_in(coded.dictionary, categories).fill_null(-1).take(coded.indices).to_numpy()
    rows = np.flatnonzero(columns >= 0).astype(np.int32)
    ones = np.ones(len(rows), np.float32)
    return Entries(rows, columns[rows], ones, (len(columns), len(categories)))
