"""Where files go: the cache, exclusive writers, and files that appear whole or not at all."""

import functools
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import platformdirs

from distgnn.errors import UserError

LOCK = ".lock"


def cache_folder() -> Path:
    """`DISTGNN_CACHE`, else the user's cache folder, else a private temporary one."""
    if chosen := os.environ.get("DISTGNN_CACHE"):
        Path(chosen).mkdir(parents=True, exist_ok=True)
        return Path(chosen).absolute()
    return _default_cache()


@functools.cache
def _default_cache() -> Path:
    with suppress(OSError):
        folder = platformdirs.user_cache_path("distgnn")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        return folder
    folder = Path(tempfile.gettempdir()) / f"distgnn-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    # The cache holds compiled code, so a folder that someone else prepared must not be used.
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise UserError(f"Others can write to {folder}. Set DISTGNN_CACHE to a private folder.")
    return folder


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Create `folder` and lock it. If the work fails, a new folder that stayed empty is removed."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give a folder as --out.")
    new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / LOCK).acquire(timeout=0)
    except filelock.Timeout:
        raise UserError(
            f"Another job is writing to {folder}. Wait for it, or choose another --out."
        ) from None
    with held:
        try:
            yield
        finally:
            (folder / LOCK).unlink(missing_ok=True)
            if new and not any(folder.iterdir()):
                folder.rmdir()


def contents(folder: Path) -> set[str]:
    """The names in `folder`, less hidden ones and the one that a fresh volume comes with."""
    return {p.name for p in folder.iterdir() if not p.name.startswith(".")} - {"lost+found"}


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the work succeeds."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
