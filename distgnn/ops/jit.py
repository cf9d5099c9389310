"""Compiling kernels with Numba.

Kernels are serial and release the GIL; `threads` runs them over ranges. Numba's own `parallel=True`
would load a second OpenMP runtime beside torch's, or abort when two threads enter it.
"""

import functools
import hashlib
import inspect
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import filelock
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

from distgnn import progress
from distgnn.folders import cache_folder

Flags = Annotated[NDArray[np.bool_], types.bool_[::1]]
Bytes = Annotated[NDArray[np.uint8], types.uint8[::1]]
Ints = Annotated[NDArray[np.int32], types.int32[::1]]
Longs = Annotated[NDArray[np.int64], types.int64[::1]]
Vector = Annotated[NDArray[np.float32], types.float32[::1]]
Matrix = Annotated[NDArray[np.float32], types.float32[:, ::1]]
Rows = Annotated[NDArray[Any], types.float32[:, ::1], types.uint16[:, ::1]]
"""A matrix of float32, or of the bits of bfloat16, which NumPy and Numba have no type for."""

_SCALARS = {int: types.int64, float: types.float32, bool: types.bool_}
# NaN and infinity keep their meaning, so that a run that diverges is noticed.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}
_compiling = threading.Lock()


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call `function`. Called from Python, it stays plain Python.

    It may not make arrays. In return Numba counts no references in it, at an atomic operation each.
    """
    return register_jitable(forceinline=True, _nrt=False, **_OPTIONS)(function)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` at its first call, for the types in its annotations, and cache it on disk.

    CPU tensors may be passed for arrays. Another dtype or layout is a `TypeError`.
    """
    choices = [
        (_SCALARS[kind],) if kind in _SCALARS else kind.__metadata__
        for kind in (entry.annotation for entry in inspect.signature(function).parameters.values())
    ]
    either = [place for place, kinds in enumerate(choices) if len(kinds) > 1]

    @functools.cache
    def compiled(*halves: int) -> Callable[..., Any]:
        signature = tuple(kinds[place in halves] for place, kinds in enumerate(choices))
        folder = cache_folder() / "kernels" / _fingerprint()
        folder.mkdir(parents=True, exist_ok=True)
        if not any(folder.glob(f"*/*{function.__name__}-*")):
            _announce()
        # Numba does not lock its cache, and reads the folder from a global setting.
        with _compiling, filelock.FileLock(folder / f"{function.__name__}.lock"):
            before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
            try:
                return numba.njit(signature, cache=True, nogil=True, **_OPTIONS)(function)
            finally:
                numba.config.CACHE_DIR = before

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        values = [array(value) if hasattr(value, "numpy") else value for value in args]
        return compiled(*[place for place in either if values[place].itemsize == 2])(*values)

    return call


def array(tensor: Any) -> NDArray[Any]:
    """A CPU tensor's memory."""
    if tensor.element_size() == 2:
        import torch  # The partitioner does without it.

        tensor = tensor.view(torch.uint16)
    return tensor.numpy(force=True)


@functools.cache
def _announce() -> None:
    progress.say("Compiling kernels. Later jobs find them in the cache")


@functools.cache
def _fingerprint() -> str:
    """Names the helpers' source. Numba notices edits only to the file of the kernel itself."""
    files = sorted(file for file in Path(__file__).parent.rglob("*.py") if file.parts[-2] != "gpu")
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    """Start loading the cache line at `address`, which is harmless but slow if it is invalid."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        builder.call(function, [pointer, word(0), word(3), word(1)])  # read, keep, data

    return types.void(types.int64), build


@helper
def address(array: NDArray[Any], row: Any) -> int:
    """Where `array[row]` starts in memory."""
    return np.int64(array.ctypes.data) + row * array.strides[0]
