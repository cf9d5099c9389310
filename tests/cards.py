"""Where the tests run Triton's kernels: on a card if there is one, else in its interpreter."""

import threading
from contextlib import ExitStack, contextmanager
from unittest import mock

import pytest
import torch

from distgnn.ops import backends

HAS_CARD = torch.cuda.is_available()
needs_card = pytest.mark.gpu
PLACES = [
    pytest.param("interpreter", marks=pytest.mark.skipif(HAS_CARD, reason="a card is at hand")),
    pytest.param("card", marks=needs_card),
]


def _as_bits(values):
    return torch.from_numpy(values.copy()).bfloat16().view(torch.uint16).numpy()


def _as_floats(bits):
    return torch.from_numpy(bits.copy()).view(torch.bfloat16).float().numpy()


def _mends():
    """The interpreter holds bfloat16 as bits, which it truncates, and multiplies as integers."""
    import triton.language as tl
    from triton.runtime import interpreter

    builder, handle = interpreter.InterpreterBuilder, interpreter.TensorHandle
    dot, patch_tensor = builder.create_dot, interpreter._patch_lang_tensor
    launch, lock = interpreter.InterpretedFunction.run, threading.Lock()

    def run(*args, **options):  # It patches `tl` for each launch, which a second thread would undo.
        with lock:
            return launch(*args, **options)

    def convert(values, source, target, rounding):
        return _as_bits(values) if target == tl.bfloat16 else _as_floats(values)

    def create_dot(self, a, b, *rest):
        if a.dtype == tl.bfloat16:
            a, b = (handle(_as_floats(each.data), tl.float32) for each in (a, b))
        return dot(self, a, b, *rest)

    def patched_tensor(tensor, scope):  # NumPy 2.4 makes no int of an array with one value.
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    yield mock.patch.object(interpreter, "_convert_float", convert)
    yield mock.patch.object(interpreter, "_patch_lang_tensor", patched_tensor)
    yield mock.patch.object(builder, "create_dot", create_dot)
    yield mock.patch.object(interpreter.InterpretedFunction, "run", run)


@contextmanager
def running_in(place):
    """Yields the device. For the interpreter, the CPU passes for a GPU."""
    pytest.importorskip("triton")
    if place == "card":
        yield torch.device("cuda", 0)
        return
    with ExitStack() as stack:
        for mend in _mends():
            stack.enter_context(mend)
        stack.enter_context(mock.patch.object(backends, "of", lambda _: backends.triton_kernels()))
        stack.enter_context(mock.patch("distgnn.training.devices.choose", lambda *_: "cpu:0"))
        yield torch.device("cpu")
