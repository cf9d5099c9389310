"""Takes arrays of NumPy, torch, SciPy, pandas and Arrow as columns, and never changes them."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distgnn.errors import UserError

type Column = Any
"""An Arrow array, a CSR matrix, or a NumPy or torch array of one or two dimensions."""


def is_a(given: Any, module: str, name: str) -> bool:
    """An object of a library's class can only exist once the user has imported that library."""
    return isinstance(given, getattr(sys.modules.get(module), name, ()))


def is_tensor(given: Any) -> bool:
    return is_a(given, "torch", "Tensor")


def is_sparse(given: Any) -> bool:
    of_scipy = any(is_a(given, "scipy.sparse", name) for name in ("sparray", "spmatrix"))
    return of_scipy or (is_tensor(given) and "sparse" in str(given.layout))


def described(given: Any) -> str:
    shape = f" of shape {list(given.shape)}" if hasattr(given, "shape") else ""
    return f"an object of type {type(given).__name__}{shape}"


def to_numpy(given: Any) -> NDArray:
    """With no copy where NumPy has the type and the values are in this machine's main memory."""
    if not is_tensor(given):
        return np.asarray(given)
    # PyG wraps its indices in subclasses that NumPy cannot view.
    tensor = given.as_tensor() if hasattr(given, "as_tensor") else given
    narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.detach().float() if narrow else tensor).numpy(force=True)


def to_scipy(given: Any, name: str) -> Any:
    """A sparse matrix of SciPy or torch as SciPy's."""
    from scipy import sparse  # Slow to import, and few sources need it.

    if given.ndim != 2 or (is_tensor(given) and given.dense_dim()):
        raise UserError(f"{name} is {described(given)}. Give a matrix of two sparse dimensions.")
    if not is_tensor(given):
        return given
    entries = given.detach().to_sparse_coo().coalesce()
    places = tuple(to_numpy(entries.indices()))
    return sparse.coo_array((to_numpy(entries.values()), places), tuple(given.shape))


def column_of(given: Any, name: str) -> Column:
    """`given` in a form that `piece` can cut. Arrays of numbers stay where they are."""
    if isinstance(given, pa.Array | pa.ChunkedArray):
        return given
    if is_sparse(given):
        return to_scipy(given, name).tocsr()
    if isinstance(given, list | tuple | range) or is_a(given, "pandas", "Series"):
        return _from_values(given)
    if isinstance(given, Mapping) or len(getattr(given, "shape", ())) not in (1, 2):
        raise UserError(
            f"{name} is {described(given)}. Give an array of one or two dimensions, or a list."
        )
    values = given if is_tensor(given) or isinstance(given, np.ndarray) else np.asarray(given)
    if is_tensor(values) or values.dtype.kind not in "OUST":
        return values
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    return _from_values(values.tolist())


def _from_values(values: Any) -> pa.Array | pa.ChunkedArray:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        plain = [item.tolist() if hasattr(item, "tolist") else item for item in values]
    try:
        return pa.array(plain, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        # Values of several types are read as a CSV file of them would be.
        texts = [None if item is None else str(item) for item in plain]
        return pa.array([None if text in ("nan", "<NA>") else text for text in texts])


def length(column: Column) -> int:
    return column.shape[0] if hasattr(column, "shape") else len(column)


def piece(column: Column, start: int, stop: int) -> pa.Array:
    """Some rows, as Arrow's. The rows of a matrix of several columns are vectors."""
    rows = column[start:stop]
    if isinstance(rows, pa.ChunkedArray):
        return rows.combine_chunks()
    if isinstance(rows, pa.Array):
        return rows
    if is_sparse(rows):
        return _sparse_vectors(rows.copy())
    values = to_numpy(rows)
    kind = values.dtype.newbyteorder("=")
    if kind.kind == "f":
        kind = np.dtype(np.float32 if kind.itemsize <= 4 else np.float64)
    mask = np.ma.getmaskarray(rows).ravel() if np.ma.isMaskedArray(rows) else None
    flat = pa.array(values.astype(kind, order="C", copy=False).ravel(), mask=mask)
    if values.ndim == 1 or values.shape[1] == 1:
        return flat
    return pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def _sparse_vectors(rows: Any) -> pa.Array:
    """Spark ML's form of a CSR matrix, which the readers of features know."""
    rows.sum_duplicates()
    count, width = rows.shape
    fields = {
        "type": np.zeros(count, np.int8),
        "size": np.full(count, width),
        "indices": pa.LargeListArray.from_arrays(rows.indptr, rows.indices),
        "values": pa.LargeListArray.from_arrays(rows.indptr, piece(rows.data, 0, rows.nnz)),
    }
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))
