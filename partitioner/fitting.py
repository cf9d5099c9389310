"""Fits the scaling of the features of nodes, or of edges."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from distgnn import progress
from distgnn.errors import UserError
from distgnn.ops.jit import Flags
from distgnn.partitioner import inductive, streams
from distgnn.partitioner.sources.source import Features
from distgnn.partitioner.sources.tables import listing
from distgnn.store.scaling import SPARSE, Rows, Scaling, Survey

MAX_FEATURES = 1 << 24
MAX_EDGE_FEATURES = 4096
"""They are stored dense, and in both directions."""
WIDE = 8192
"""Features that are mostly zeros are stored sparse from this width on."""
LARGE = 1024, 1 << 28
"""And from this width on, if they are so many values in all."""


@dataclass(frozen=True)
class Fitted:
    """
    Attributes:
        features: those to store.
        size: the bytes of the rows that the `scaling` was fitted on.
        entries: the nonzero features of all rows, if only those are to be stored.
    """

    features: Features
    scaling: Scaling
    size: int
    entries: int | None = None

    @property
    def inputs(self) -> dict[str, Any]:
        """The fields of an `Inputs`."""
        columns, encodings = list(self.features.columns), dict(self.features.encodings)
        return {"feature_columns": columns, "encodings": encodings, "scaling": self.scaling}

    def with_edge_factor(self, factor: float | None) -> Self:
        return replace(self, scaling=replace(self.scaling, edge=factor))


def check_widths(of_nodes: Features, of_edges: Features = Features()) -> None:  # noqa: B008
    if of_nodes.width > MAX_FEATURES:
        raise UserError(
            f"The features have {of_nodes.width:,} dimensions, past the limit of {MAX_FEATURES:,}. "
            "Hash them into fewer, or choose others with --features."
        )
    if of_edges.width > MAX_EDGE_FEATURES:
        raise UserError(
            f"The edge features have {of_edges.width:,} dimensions, past the limit of "
            f"{MAX_EDGE_FEATURES:,}. Hash them into fewer, or choose others with --edge-features."
        )


def of_nodes(features: Features, nodes: int, seen: Flags | None = None) -> Fitted | None:
    """None if there are no features. Any bad value is found, in rows that are not `seen` too."""
    return _fit(features, nodes, seen, on_edges=False)


def of_edges(features: Features, edges: int, seen: Flags | None) -> Fitted | None:
    """Likewise, on the rows given. They are never stored sparse."""
    return _fit(features, edges, seen, on_edges=True)


def _fit(given: Features, rows: int, seen: Flags | None, on_edges: bool) -> Fitted | None:
    features = given if seen is None else inductive.known_features(given, seen)
    if not (width := features.width):
        return None

    def every_row() -> Iterator[Rows]:
        with progress.bar("Checking " + "edge " * on_edges + "features", rows) as advance:
            for piece in features.stream():
                yield piece
                advance(piece.shape[0])

    def pieces() -> Iterator[Rows]:
        if seen is None:
            return every_row()
        return streams.chosen(features._replace(stream=every_row), seen)

    survey = Survey(pieces(), width)
    values = width * (rows if seen is None else int(seen.sum()))
    wide = width >= WIDE or (width >= LARGE[0] and values >= LARGE[1])
    sparse = wide and not on_edges and survey.entries <= SPARSE * values
    scaling = Scaling.fit(survey, pieces, drop_unused=sparse)
    _report(scaling, features, "edge " * on_edges + "dimensions")
    if not sparse:
        return Fitted(features, scaling, 4 * values)
    entries = survey.entries if seen is None else sum(int((p != 0).sum()) for p in every_row())
    return Fitted(features, scaling, 8 * survey.entries, entries)


def _report(scaling: Scaling, features: Features, dimensions: str) -> None:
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
    progress.say(f"Scaling of {features.width:,} {dimensions}: {parts}{tails}")
