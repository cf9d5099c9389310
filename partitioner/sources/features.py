"""Chooses the feature columns of a table and streams them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.sources import numbers
from distgnn.partitioner.sources.numbers import is_numeric, matches
from distgnn.partitioner.sources.source import Features
from distgnn.partitioner.sources.tables import TEXT, Table, listing

PIECE_BYTES = 32 << 20
SAMPLE_ROWS = 1000


def choose_features(
    table: Table, wanted: Sequence[str] | None, taken: Sequence[str], nodes: int
) -> Features:
    """The `wanted` columns, by default all that hold numbers and are not `taken`."""
    if wanted is None:
        names = [name for name in table.named if name not in taken]
    else:
        names = [table.require(name, "Correct --features.") for name in wanted]
        if len({*names, *taken}) < len(names) + len(taken):
            raise UserError(
                f"--features names a column of {table.path} twice, or its id, label or split. "
                "Name each feature once, and nothing else."
            )
    samples = _samples(table, [name for name in names if _may_be_feature(table.types[name])])
    forms = {name: form for name, sample in samples.items() if (form := _form(sample))}
    if wanted is not None and (others := [name for name in names if name not in forms]):
        raise UserError(
            f"{table.path}: the column {others[0]!r} holds no numbers, booleans or vectors. "
            "Encode it as numbers, or take it out of --features."
        )
    widths = {name: _width(samples[name], forms[name]) for name in names if name in forms}
    # `1,234` proves nothing, and between commas `1,5` may as well be a vector.
    comma = table.separator not in (None, ",") and any(
        matches(samples[name], r"[-+]?((0|\d{4,}),\d+|\d*,(\d\d?|\d{4,}))(e.*)?").any()
        for name, form in forms.items()
        if form == "number"
    )
    total = sum(widths.values())

    def stream() -> Iterator[NDArray[np.float32]]:
        count = 0
        for batch in table.batches(list(widths), max(1, PIECE_BYTES // (4 * total))):
            blocks = [
                numbers.matrix(cells, width, forms[cells.column] == "vector", comma)
                for cells, width in zip(batch, widths.values(), strict=True)
            ]
            count += len(blocks[0])
            if count > nodes:
                break
            yield _side_by_side(blocks)
        if count != nodes:
            raise UserError(
                f"{table.path} does not have one row for each of the {nodes:,} nodes. "
                "It is cut off, or changed while it was read: copy it again."
            )

    shown = [name if width == 1 else f"{name}[{width}]" for name, width in widths.items()]
    progress.say(f"Features: {listing(shown) or 'none'}" + " (with decimal commas)" * comma)
    if left_out := [name for name in table.types if name not in widths and name not in taken]:
        progress.say(f"Columns left out: {listing(left_out, 100)}")
    if widths:
        # Most bad columns show in the first piece, before minutes go into partitioning.
        next(stream())
    return Features(tuple(widths.items()), stream)


def _may_be_feature(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return is_numeric(kind) or kind in (pa.string(), pa.string_view(), TEXT)


def _samples(table: Table, names: list[str]) -> dict[str, pa.Array]:
    """The first values of each column that has any, however far down they begin."""
    samples: dict[str, pa.Array] = {}
    for batch in table.batches(names, SAMPLE_ROWS) if names else ():
        for cells in (cells for cells in batch if cells.column not in samples):
            values = cells.values.drop_null()
            if values.type == TEXT:
                values = pc.utf8_trim_whitespace(values)
                values = values.filter(~matches(values, numbers.MISSING))
            if len(values):
                samples[cells.column] = values
        if len(samples) == len(names):
            break
    return samples


def _form(sample: pa.Array) -> str | None:
    """What most of a column looks like, so that a few dirty cells cannot make it text."""
    if sample.type != TEXT:
        return "typed"
    forms = {"number": f"{numbers.NUMBER}|{numbers.BOOLEAN}", "vector": numbers.VECTOR}
    return next((form for form in forms if matches(sample, forms[form]).mean() >= 0.5), None)


def _width(sample: pa.Array, form: str) -> int:
    found = numbers.widths(numbers.split_vectors(sample) if form == "vector" else sample)
    sizes, counts = np.unique(found, return_counts=True)
    return max(1, int(sizes[counts.argmax()]))


def _side_by_side(blocks: list[NDArray[np.float32]]) -> NDArray[np.float32]:
    if len(blocks) > 1 and all(block.shape[1] == 1 for block in blocks):
        # One transposition is several times faster than a strided write for each column.
        return np.ascontiguousarray(np.concatenate([block.T for block in blocks]).T)
    return np.concatenate(blocks, axis=1)
