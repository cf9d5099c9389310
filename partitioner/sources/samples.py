"""Tells from a column's first values what it holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.partitioner.sources import dates, numbers, vectors
from distgnn.partitioner.sources.tables import TEXT, Table

type Form = Literal["number", "vector", "date", "text", "blank", "other"]

_PATTERNS: dict[Form, str] = {
    "number": f"{numbers.NUMBER}|{numbers.BOOLEAN}",
    "vector": vectors.VECTOR,
    "date": dates.DATE,
}


@dataclass(frozen=True)
class Sample:
    """
    Attributes:
        values: the column's first values that are not blank.
        form: what most of them look like, so that a few dirty cells cannot make a column text.
        width: how many numbers most rows stand for.
        entries: how many a row spells out, on average.
    """

    values: pa.Array
    form: Form
    width: int = 1
    entries: float = 1

    @property
    def is_numeric(self) -> bool:
        return self.form in ("number", "vector")

    def has_other_width(self, width: int) -> bool:
        if width > 1 and self.form == "number" and self.values.type == TEXT:
            # `1,5` looks like one number, and may be two.
            return not numbers.matches(self.values, vectors.VECTOR).any()
        return self.is_numeric and self.width != width


def take_samples(table: Table, names: Sequence[str], rows: int) -> dict[str, Sample]:
    """A sample of at most `rows` values of each column, however far down they begin."""
    none = pa.array([], TEXT)
    samples = {name: Sample(none, "other") for name in names if not _is_usable(table.types[name])}
    # After the first batch, only the columns that were blank in it are read.
    for most in (1, None):
        lacking = [name for name in names if name not in samples]
        for batch in islice(table.batches(lacking, rows), most) if lacking else ():
            for cells in (cells for cells in batch if cells.column not in samples):
                if len(values := cells.values.filter(~numbers.is_blank(cells.values))):
                    samples[cells.column] = _describe(values)
            if len(samples) == len(names):
                break
    return {name: samples.get(name, Sample(none, "blank", entries=0)) for name in names}


def _is_usable(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.string_view(), TEXT, pa.null()) or _typed_form(kind) != "other"


def _typed_form(kind: pa.DataType) -> Form:
    if numbers.is_number(kind):
        return "number"
    return "vector" if vectors.is_vector(kind) else "date" if dates.is_date(kind) else "other"


def _describe(values: pa.Array) -> Sample:
    form = _typed_form(values.type)
    if values.type == TEXT:
        values = pc.utf8_trim_whitespace(values)
        likely = (f for f, text in _PATTERNS.items() if numbers.matches(values, text).mean() >= 0.5)
        form = next(likely, "text")
    if form != "vector":
        return Sample(values, form)
    parsed = vectors.parse(values)
    sizes, counts = np.unique(vectors.widths(parsed), return_counts=True)
    return Sample(values, form, max(1, int(sizes[counts.argmax()])), vectors.entries(parsed).mean())
