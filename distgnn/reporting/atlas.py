"""The section with a map of the embeddings."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distgnn.reporting import charts
from distgnn.reporting.charts import COLOURS, GREY
from distgnn.reporting.content import Chart, Missing, Part
from distgnn.reporting.source import Source
from distgnn.store.labels import Kind


def embeddings(source: Source) -> Iterator[Part]:
    store, goal = source.store, source.record.recipe.goal
    if not source.kept:
        raise Missing("The run has saved no model yet.")
    from distgnn.reporting.embedding import embedded  # Only this section needs torch.

    sample = embedded(source.folder, source.record.recipe, store)
    if not np.isfinite(sample.rows).all():
        raise Missing("The model's embeddings are not finite.")
    level = "graph" if goal.task == "graph" else "node"
    labelling, _ = store.manifest.labelled(level)
    if labelling is None or sample.labels is None:
        shards = np.searchsorted(store.manifest.shard_starts, sample.numbers, "right") - 1
        by, (colours, key) = "shard, since they have no labels", _named([[n] for n in shards])
    else:
        as_amount = goal.task == level and goal.target == "number"
        by, colours, key = _coloured(sample.labels, "number" if as_amount else labelling.kind)
    count = len(sample.rows)
    which = "All" if count == sample.total else f"A random {count:,} of the"
    yield (
        f"{which} {sample.total:,} {level}s, from every split, coloured by {by}. The map shows the "
        f"two principal components of their directions in {sample.rows.shape[1]:,} dimensions, so "
        "groups that overlap here may still lie apart."
    )
    if not sample.exact:
        yield "The graph is large, so neighbours were sampled, as in training."
    # A hub's row can be so long that all others would shrink to a spot.
    directions = sample.rows / np.linalg.norm(sample.rows, axis=1, keepdims=True).clip(1e-30)
    svg = charts.points(*principal(directions), colours)
    yield Chart(f"The model of epoch {source.kept}", svg, key)


def principal(rows: NDArray) -> tuple[NDArray, NDArray]:
    """The rows' places on their first two principal axes, and each axis's share of the variance."""
    # Two blank rows and columns give even one row, or one dimension, two axes.
    centred = np.pad(rows - rows.mean(0, dtype=np.float64), (0, 2))
    left, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    return left[:-2, :2] * sizes[:2], sizes[:2] ** 2 / ((sizes**2).sum() or 1)


def _coloured(labels: pa.Array, kind: Kind) -> tuple[str, NDArray, list[tuple[str, str]]]:
    """What the colours stand for, each row's colour or amount, and the key."""
    values = labels.to_pylist()
    if kind == "number":
        return "label", np.array(values, float), []
    if kind == "numbers":
        name = labels.type[0].name
        return name, np.array([value and value[name] for value in values], float), []
    if kind == "class":
        return "label", *_named([[] if value is None else [value] for value in values])
    if kind == "flags":
        values = [value and [name for name in value if value[name]] for value in values]
    return "the most common of their labels", *_named([value or [] for value in values])


def _named(labels: list[list[Any]]) -> tuple[NDArray, list[tuple[str, str]]]:
    counts = Counter(label for each in labels for label in each if label is not None)
    common = [label for label, _ in counts.most_common(len(COLOURS))]
    colours = dict(zip(sorted(common), COLOURS, strict=False))
    found = [next((colours[x] for x in common if x in each), GREY) for each in labels]
    key = [(str(label), colour) for label, colour in colours.items()]
    if GREY in found:
        others = len(counts) - len(common)
        key.append((f"{others:,} others, or none" if others else "no label", GREY))
    return np.array(found), key
