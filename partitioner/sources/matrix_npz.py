"""Reads a graph from a NumPy archive: gnn-benchmark's layout, or that of SciPy's `save_npz`."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner import memory
from distgnn.partitioner.sources import graph
from distgnn.partitioner.sources.npz import Member, members, opened, texts
from distgnn.partitioner.sources.tables import listing


def read_npz(path: Path) -> graph.Graph:
    names = members(path)
    if {"format", "shape", "data"} <= set(names):
        progress.say(f"{path}: a SciPy matrix, with nodes numbered from 0")
        return graph.from_matrix(_saved(path), path)
    if (adjacency := _csr(path, "adj")) is None:
        raise UserError(
            f"{path} holds the arrays {listing(names) or 'none'}, and no graph. Give a file of "
            "scipy.sparse.save_npz, one with adj_data, adj_indices, adj_indptr and adj_shape, or "
            "an OGB dataset's folder. In Python, `partition` takes the arrays themselves."
        )
    progress.say(f"{path}: gnn-benchmark's layout, with nodes numbered from 0")
    arrays: dict[str, Any] = {}
    if (features := _csr(path, "attr")) is not None:
        arrays["features"] = features
    elif "attr_matrix" in names:
        arrays["features"] = Member(path, "attr_matrix").whole()
    if "labels" in names:
        arrays["label"] = _labels(path)
    elif (matrix := _csr(path, "labels")) is not None:
        arrays["label"] = matrix
    if split := [name for name in ("idx_train", "idx_val", "idx_test") if name in names]:
        arrays["split"] = {name: Member(path, name).whole() for name in split}
    return graph.from_matrix(adjacency, path, arrays)


def _shape(path: Path, name: str, entries: int) -> tuple[int, ...]:
    member = Member(path, name)
    if member.shape != (2,) or member.dtype.kind not in "iu":
        raise member.error("must hold the numbers of rows and columns. Save a matrix.")
    shape = tuple(member.whole().tolist())
    graph.check_size(shape[0], entries, path)
    return shape


def _saved(path: Path) -> Any:
    from scipy import sparse  # Slow to import, and few sources need it.

    _shape(path, "shape", 0)
    for name in {*members(path)} - {"format"}:
        memory.check(0, Member(path, name).size)
    with opened(path):
        try:
            return _checked(sparse.load_npz(path))
        except (KeyError, NotImplementedError, TypeError) as error:
            raise ValueError(error) from error


def _csr(path: Path, matrix: str) -> Any:
    """None if there is no such matrix. Later releases of the datasets have the longer names."""
    from scipy import sparse

    names = members(path)
    prefix = next((p for p in (f"{matrix}_", f"{matrix}_matrix.") if f"{p}indptr" in names), None)
    if prefix is None:
        return None
    parts = [Member(path, prefix + name) for name in ("data", "indices", "indptr")]
    shape = _shape(path, prefix + "shape", parts[0].size)
    for part in parts[1:]:
        if part.dtype.kind not in "iu":
            raise part.error(f"holds {part.dtype}. Save it as integers.")
    data, indices, indptr = (part.whole() for part in parts)
    data = data.astype(np.float32) if data.dtype == np.float16 else data
    with opened(path):
        return _checked(sparse.csr_array((data, indices, indptr), shape))


def _checked(matrix: Any) -> Any:
    """SciPy's compiled code trusts the indices, and its constructors do not look at them all."""
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return matrix


def _labels(path: Path) -> Any:
    if (words := texts(path, "labels")) is not None:
        return words
    labels = Member(path, "labels").whole()
    if "class_names" not in members(path):
        return labels
    names = texts(path, "class_names")
    are_codes = labels.ndim == 1 and labels.dtype.kind in "iu"
    if names is None or not are_codes or labels.max(initial=0) >= len(names):
        progress.say("Labels stay numbers, as class_names is not plain text with a name for each")
        return labels
    return pa.array(names).take(pa.array(labels, mask=labels < 0))
