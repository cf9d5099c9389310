"""What is fitted on a graph's nodes before they are stored: the scaling, and a split."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.ops import hashing
from distgnn.ops.jit import Ints, Longs
from distgnn.partitioner.sources.source import Features, Source
from distgnn.partitioner.sources.tables import listing
from distgnn.store import structure
from distgnn.store.encoding import Encoding
from distgnn.store.format import SPLITS
from distgnn.store.scaling import SPARSE, Rows, Scaling, Survey

HELD_OUT = 0.2
"""The share of labelled nodes for validation, and again for testing, where no split is given."""
MAX_FEATURES = 1 << 24
WIDE = 8192
"""Features that are mostly zeros are stored sparse from this width on."""
LARGE = 1024, 1 << 28
"""And from this width on, if they are so many values in all."""
PIECE_ROWS = 1 << 17


def structural(ids: pa.Array, indptr: Longs, indices: Ints) -> Features:
    """For a graph that has no features."""
    found = structure.rows(ids, indptr, indices, np.diff(indptr))

    def stream() -> Iterator[Rows]:
        return (found[start : start + PIECE_ROWS] for start in range(0, len(found), PIECE_ROWS))

    name = structure.NAME
    return Features(((name, structure.WIDTH),), stream, {name: Encoding("structure")})


def fit_features(features: Features, nodes: int) -> dict[str, Any]:
    """The manifest's fields about them. This also finds any bad value."""
    if (width := features.width) > MAX_FEATURES:
        raise UserError(
            f"The features have {width:,} dimensions, past the limit of {MAX_FEATURES:,}. "
            "Hash them into fewer, or choose others with --features."
        )

    def pieces() -> Iterator[Rows]:
        with progress.bar("Checking features", nodes) as advance:
            for piece in features.stream():
                yield piece
                advance(piece.shape[0])

    survey = Survey(pieces(), width)
    wide = width >= WIDE or (width >= LARGE[0] and nodes * width >= LARGE[1])
    sparse = wide and survey.entries <= SPARSE * nodes * width
    scaling = Scaling.fit(survey, pieces, drop_unused=sparse)
    _report(scaling, features)
    return {
        "feature_columns": list(features.columns),
        "encodings": dict(features.encodings),
        "scaling": scaling,
        "entries": survey.entries if sparse else None,
    }


def _report(scaling: Scaling, features: Features) -> None:
    kept = np.array(scaling.kept or range(features.width))
    ends = np.cumsum([width for _, width in features.columns])
    owners = np.unique(ends.searchsorted(kept[[place for place, _ in scaling.logs]], "right"))
    names = listing([features.columns[owner][0] for owner in owners])
    centred = np.count_nonzero(scaling.shift)
    counts = {
        "standardised": centred,
        "in a bag of words, whose rows get length 1": len(scaling.bag),
        "keep their zeros": len(kept) - centred - len(scaling.bag),
        "are always zero, and left out": features.width - len(kept),
    }
    parts = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    tails = f"; logarithms are taken first of the long-tailed {names}" if names else ""
    progress.say(f"Scaling of {features.width:,} dimensions: {parts}{tails}")


def choose_split(source: Source, seed: int) -> NDArray[np.int8]:
    """Each node's split. A node with no label is in none."""
    split = np.full(len(source.ids), -1, np.int8)
    if source.labels is None:
        progress.say("There are no labels. To train, give --nodes with a `label` column")
        return split
    labelled = np.flatnonzero(source.labels.is_valid())
    if (classes := pc.count_distinct(source.labels).as_py()) > max(20, len(labelled) / 2):
        progress.say(
            f"{len(labelled):,} nodes have {classes:,} distinct labels, and each will be a class. "
            "If they are amounts or ids, name another column with --label"
        )
    if source.split is not None:
        split[labelled] = source.split[labelled]
        sizes = (f"{np.count_nonzero(split == k):,} {name}" for k, name in enumerate(SPLITS))
        progress.say(f"Split: {', '.join(sizes)}")
        if dropped := np.count_nonzero(split != source.split):
            progress.say(f"{dropped:,} nodes have a split but no label, and are left out of it")
        return split
    split[labelled] = drawn_split(labelled, seed)
    return split


def drawn_split(nodes: NDArray[np.intp], seed: int) -> NDArray[np.int8]:
    order = np.argsort(hashing.draw(hashing.key(seed, hashing.Purpose.SPLIT), nodes))
    held, split = int(HELD_OUT * len(nodes)), np.empty(len(nodes), np.int8)
    counts = [len(nodes) - 2 * held, held, held]
    split[order] = np.repeat([0, 1, 2], counts)
    sizes = ", ".join(f"{count:,} {name}" for count, name in zip(counts, SPLITS, strict=True))
    progress.say(f"No split is given, so one is drawn with seed {seed}: {sizes}")
    return split


def count_labels(
    source: Source, split: NDArray[np.int8], cluster: NDArray[np.int32]
) -> dict[str, Any]:
    """The manifest's fields about labels and splits."""
    return {
        "cluster_train": np.bincount(cluster[split == 0], minlength=cluster.max() + 1).tolist(),
        "splits": {name: int((split == number).sum()) for number, name in enumerate(SPLITS)},
        "classes": 0 if source.labels is None else pc.count_distinct(source.labels).as_py(),
    }
