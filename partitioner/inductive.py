"""Which nodes an inductive store keeps from training, and which features only they have."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.ops.jit import Flags
from distgnn.partitioner import streams
from distgnn.partitioner.sources.source import Features, Source
from distgnn.store.format import Manifest

_HIDES = "--inductive hides the validation and test nodes"


def check(source: Source) -> None:
    if source.graphs:
        raise UserError(
            f"{_HIDES} of one graph, and the source is many graphs. Leave it out: no edge joins "
            "two graphs, so no message passes from a held-out one."
        )
    if source.labels is None and source.split is None:
        raise UserError(
            f"{_HIDES}, and the nodes have no labels and no split. Give --nodes with a `label` or "
            "`split` column, or leave out --inductive."
        )


def seen_nodes(source: Source, split: NDArray[np.int8]) -> Flags:
    """`split` is the one to store. A given one also holds out nodes that have no label."""
    seen = (split if source.split is None else source.split) <= 0
    if seen.all() or not seen.any():
        raise UserError(
            f"{_HIDES}, and {'no' if seen.all() else 'every'} node is one. Give a split with both "
            "training and held-out nodes, or leave out --inductive."
        )
    progress.say(f"Inductive: {seen.sum():,} nodes are seen in training, {(~seen).sum():,} unseen")
    return seen


def seen_in(manifest: Manifest) -> Flags | None:
    """By stored id. None if the store is not inductive."""
    if manifest.cluster_seen is None:
        return None
    unseen = np.subtract(manifest.cluster_sizes, manifest.cluster_seen)
    lengths = np.stack([manifest.cluster_seen, unseen], axis=1).ravel()
    return np.tile([True, False], len(unseen)).repeat(lengths)


def known_features(features: Features, seen: Flags) -> Features:
    """Without the categories and the markers of blanks that no `seen` row has.

    The other rows are then encoded as those of new nodes would be.
    """
    kinds = {name: encoding.kind for name, encoding in features.encodings.items()}
    optional = [kinds.get(name) in ("category", "blank") for name, _ in features.columns]
    if not any(optional):
        return features
    widths = [width for _, width in features.columns]
    kept = ~np.repeat(optional, widths)
    with progress.bar("Finding the categories and blanks that are seen"):
        for rows in streams.filtered(features.stream(), seen):
            kept |= (rows != 0).sum(axis=0) > 0
    if kept.all():
        return features
    columns, encodings = [], dict(features.encodings)
    for (name, _), used in zip(features.columns, np.split(kept, np.cumsum(widths)), strict=False):
        if not used.any():
            del encodings[name]
            continue
        columns.append((name, int(used.sum())))
        if not used.all():
            known = [encodings[name].categories[k] for k in np.flatnonzero(used)]
            encodings[name] = replace(encodings[name], categories=known)
    progress.say(
        f"{(~kept).sum():,} categories or markers of blanks occur only where training does not "
        "look, and are left out"
    )
    return Features(tuple(columns), partial(streams.with_dimensions, features, kept), encodings)
