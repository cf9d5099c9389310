"""One writer at a time, on a disk or in an object store."""

import itertools
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import filelock

from distgnn import progress
from distgnn.errors import UserError
from distgnn.objects import ObjectPath, Place

LOCK = ".lock"
BEAT = 2.0
"""Seconds between the rewrites by which a lock in an object store shows that its owner lives."""
LEASE = 30.0
"""Seconds without a rewrite after which that owner counts as dead."""


@contextmanager
def sole_file(out: Place, overwrite: bool) -> Iterator[Place]:
    """Check that the file `out` may be written, and yield the lock that is held on it."""
    with locked(lock := out.absolute().parent / f".{out.name}{LOCK}", out):
        if out.exists() and not overwrite:
            raise UserError(f"{out} exists. Add --overwrite, or choose another --out.")
        yield lock


@contextmanager
def sole_writer(folder: Place) -> Iterator[None]:
    """Create `folder` and lock it. If the work fails, a new folder that stayed empty is removed."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give a folder as --out.")
    new = not folder.exists()
    try:
        with locked(folder / LOCK, folder):
            yield
    finally:
        if new and not isinstance(folder, ObjectPath):
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def locked(lock: Place, target: Place) -> Iterator[None]:
    """Hold `lock`, which stands for `target`, or refuse if another job does."""
    taken = UserError(f"Another job is writing to {target}. Wait for it, or choose another --out.")
    if isinstance(lock, ObjectPath):
        with _leased(lock, taken):
            yield
        return
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(lock).acquire(timeout=0)
    except filelock.Timeout:
        raise taken from None
    with held:
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)


@contextmanager
def _leased(lock: ObjectPath, taken: UserError) -> Iterator[None]:
    """Each job writes a claim, and then looks for others. Of two jobs, at least one sees the other.

    A job gives way to a live claim that is granted, or that is older than its own.
    """
    claim = lock.parent / f"{lock.name}-{time.time_ns():020}-{secrets.token_hex(4)}"
    granted, done = threading.Event(), threading.Event()

    def beat() -> None:
        for count in itertools.count(1):
            if done.wait(BEAT):
                return
            with suppress(OSError):
                claim.write_bytes(b"%d %s" % (count, b"granted" * granted.is_set()))

    claim.write_bytes(b"0")
    beating = threading.Thread(target=beat, daemon=True)
    beating.start()
    try:
        for other in sorted(lock.parent.iterdir()):
            rival = other.name.startswith(f"{lock.name}-") and other != claim
            if rival and _prevails(other, other < claim):
                raise taken
        granted.set()
        yield
    finally:
        done.set()
        beating.join()
        claim.unlink(missing_ok=True)


def _prevails(other: ObjectPath, older: bool) -> bool:
    """Watch a claim for a change, since the clocks of two machines cannot be compared."""
    with suppress(FileNotFoundError), progress.bar("Checking whether another job is writing"):
        seen, since = other.read_bytes(), time.monotonic()
        while time.monotonic() - since < LEASE:
            time.sleep(BEAT / 4)
            if (content := other.read_bytes()) != seen:
                if older or content.endswith(b"granted"):
                    return True
                seen, since = content, time.monotonic()
        other.unlink()
    return False
