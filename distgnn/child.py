"""Calling functions in a fresh Python process.

Unlike `multiprocessing`, it does not import the user's script a second time. Whatever the child
prints goes to stderr, its progress is shown by the parent, and it ends when the parent does.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import Any, Self

from distgnn import progress
from distgnn.errors import RunError


class Child:
    """A process that lives as long as a `with` block.

    Args:
        name: what errors call it.
        environment: variables to set for it.
        grace: seconds that it gets to clean up before it is killed.
    """

    def __init__(self, name: str, environment: Mapping[str, str] = {}, grace: float = 0) -> None:
        self._name, self._grace = name, grace
        self._pipe, far_end = Pipe()
        with far_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(far_end.fileno())],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment},
                pass_fds=[far_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=2,
                # Ctrl-C reaches the parent alone, which then stops the child in good order.
                start_new_session=True,
            )

    def call[Result](self, function: Callable[..., Result], *args: Any) -> Result:
        """Return or raise what `function(*args)` does. All of these must be picklable."""
        try:
            _send(self._pipe, (function, args))
            with progress.relayed() as show:
                while isinstance(answer := _receive(self._pipe), progress.Event):
                    show(answer)
        except (EOFError, ConnectionError):
            status = self._process.wait()
            cause = " It may have run out of memory." if status == -signal.SIGKILL else ""
            raise RunError(f"The {self._name} process ended with status {status}.{cause}") from None
        result, error = answer
        if error is not None:
            raise error
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._grace:
                self._pipe.close()
                self._process.wait(self._grace)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self._process.kill()
            self._process.wait()
            self._pipe.close()


def _send(pipe: Connection, value: Any) -> None:
    """If `pipe.send` is interrupted, it leaves a buffer whose clean-up prints a `BufferError`."""
    pipe.send_bytes(pickle.dumps(value))


def _receive(pipe: Connection) -> Any:
    return pickle.loads(pipe.recv_bytes())


def _serve(pipe: Connection) -> None:
    calls: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                calls.put(_receive(pipe))
        except (EOFError, ConnectionError):
            pass
        except Exception:
            traceback.print_exc()
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=listen, daemon=True).start()
    with progress.redirect(partial(_send, pipe)):
        while True:
            function, args = calls.get()
            try:
                _send(pipe, (function(*args), None))
            except Exception as error:
                error.add_note(traceback.format_exc())
                _send(pipe, (None, error))


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    try:
        _serve(Connection(int(sys.argv[1])))
    except (KeyboardInterrupt, ConnectionError):
        sys.exit(0)
