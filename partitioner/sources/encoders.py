"""Encodes a table's columns as their `Encoding`s say. Fitted and new nodes both pass here."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from distgnn.errors import UserError
from distgnn.partitioner.sources import categories, dates, numbers, vectors
from distgnn.partitioner.sources.blocks import Block, join_dense, join_sparse
from distgnn.partitioner.sources.samples import Sample
from distgnn.partitioner.sources.tables import TEXT, Cells, Table
from distgnn.store.encoding import Encoding
from distgnn.store.scaling import Rows

MIN_ZEROS = 256
"""Rows are sparse if they have at least this many zeros, and no more entries than zeros."""
WIDEST_DENSE = 4096
"""A vector column with no value to judge by is taken for sparse if it is wider."""
SPARSE_ROWS = 1 << 16
"""Bounds a sparse piece, as later rows may be fuller than the sample."""


class Feature(NamedTuple):
    """One column of the features. `source` is the table's column that it is made from."""

    source: str
    width: int
    encoding: Encoding | None = None


class Encoder(NamedTuple):
    """`entries` is about how many numbers a row of its blocks needs."""

    source: str
    width: int
    entries: float
    encode: Callable[[Cells], Block]


def encoder(
    feature: Feature, sample: Sample, day_first: Mapping[str, bool], comma: bool
) -> Encoder:
    source, width, encoding = feature
    made = partial(Encoder, source, width)
    match encoding:
        case Encoding(kind="category"):
            known = pa.array(encoding.categories, TEXT)
            return made(1, partial(categories.encode, categories=known))
        case Encoding(kind="date"):
            return made(1, partial(dates.encode, day_first=day_first[source]))
        case Encoding(kind="blank"):
            return made(1, lambda cells: numbers.is_blank(cells.values).astype(np.float32)[:, None])
    if width == 1 and sample.form != "vector":
        return made(1, partial(numbers.encode, comma=comma))
    sparse = width > WIDEST_DENSE if sample.form == "blank" else _is_sparse(width, sample.entries)
    encode = partial(vectors.encode, width=width, sparse=sparse)
    return made(sample.entries if sparse else width, encode)


def _is_sparse(width: int, entries: float) -> bool:
    return width - entries >= max(MIN_ZEROS, entries)


def pieces(table: Table, encoders: Sequence[Encoder], nodes: int, size: int) -> Iterator[Rows]:
    """The features of the table's `nodes` rows, in pieces of about `size` bytes."""
    width, entries = sum(e.width for e in encoders), sum(e.entries for e in encoders)
    sparse = _is_sparse(width, entries)
    rows = min(SPARSE_ROWS, size // int(16 * entries + 1)) if sparse else size // (4 * width)
    sources, count = list(dict.fromkeys(e.source for e in encoders)), 0
    for batch in table.batches(sources, max(1, rows)):
        count += len(batch[0].values)
        if count > nodes:
            break
        cells = dict(zip(sources, batch, strict=True))
        blocks = [e.encode(cells[e.source]) for e in encoders]
        yield join_sparse(blocks) if sparse else join_dense(blocks)
    if count != nodes:
        raise UserError(
            f"{table.path} does not have one row for each of the {nodes:,} {table.item}s. "
            "It is cut off, or changed while it was read: copy it again."
        )
