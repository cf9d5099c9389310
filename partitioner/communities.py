"""Writes each node's community: its cluster in a store, or that of its embedding by k-means."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from distgnn import outputs, progress
from distgnn.objects import Place
from distgnn.ops.jit import Ints, Matrix
from distgnn.store.format import Store

SAMPLE, PER_CENTRE = 50_000, 40
"""The centres are fitted on so many rows, or on so many for each if that is more."""
TRIES, ROUNDS = 4, 50
SETTLED = 0.01
"""A try ends when a smaller share of the rows changes its centre."""
FLOATS = 1 << 24
"""The distances that are held at a time."""


def of_store(store: Store) -> Iterator[pa.Table]:
    for table in store.node_rows(["id", "cluster"]):
        yield table.rename_columns(["id", "community"])


def of_embeddings(path: Path, count: int, seed: int) -> Iterator[pa.Table]:
    """From an Arrow file of `predict`. Rows are compared by direction, as a dot product does."""
    with pa.memory_map(str(path)) as file:
        table = pa.ipc.open_file(file).read_all().select(["id", "embedding"])
    pieces = [
        (ids, embedding.flatten().to_numpy().reshape(len(ids), -1))
        for ids, embedding in table.to_batches(SAMPLE)
    ]
    rng, share = np.random.default_rng(seed), max(SAMPLE, PER_CENTRE * count) / len(table)
    sample = np.concatenate([x[rng.random(len(x)) < share] for _, x in pieces])
    sample /= np.linalg.norm(sample, axis=1, keepdims=True).clip(1e-20)
    tries = [_fitted(sample, count, rng) for _ in progress.track("Clustering", range(TRIES))]
    centres = max(tries, key=lambda found: (sample * found[_nearest(sample, found)]).sum())
    for ids, x in pieces:
        yield pa.table({"id": ids, "community": _nearest(x, centres)})


def _fitted(x: Matrix, count: int, rng: np.random.Generator) -> Matrix:
    """Spherical k-means from a k-means++ start. SciPy's start takes time in `count` squared."""
    centres, far = np.empty((count, x.shape[1]), np.float32), np.full(len(x), 2.0)
    for centre in centres:
        centre[:] = x[rng.choice(len(x), p=far / far.sum())]
        far = np.minimum(far, 1 - x @ centre).clip(1e-12)
    nearest = np.full(len(x), -1)
    for _ in range(ROUNDS):
        before, nearest = nearest, _nearest(x, centres)
        if np.mean(nearest != before) < SETTLED:
            break
        ones, places = np.ones(len(x), np.float32), (nearest, np.arange(len(x)))
        sums = csr_array((ones, places), (count, len(x))) @ x
        length = np.linalg.norm(sums, axis=1, keepdims=True)
        centres = np.where(length > 0, sums / length.clip(1e-20), centres)
    return centres


def _nearest(x: Matrix, centres: Matrix) -> Ints:
    pieces = np.array_split(x, 1 + len(x) * len(centres) // FLOATS)
    return np.concatenate([(piece @ centres.T).argmax(1) for piece in pieces]).astype(np.int32)


def write(tables: Iterator[pa.Table], out: Place) -> dict[str, int]:
    found = []

    def noted(table: pa.Table) -> pa.Table:
        found.append(table["community"].to_numpy())
        return table

    outputs.write(map(noted, tables), out)
    sizes = np.unique_counts(np.concatenate(found)).counts
    return {"rows": int(sizes.sum()), "communities": len(sizes), "largest": int(sizes.max())}
