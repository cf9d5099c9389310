"""Where files go: the cache, and files that appear whole or not at all."""

import functools
import glob
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

from distgnn.errors import UserError
from distgnn.objects import ObjectPath, Place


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


def entries(folder: Place) -> list[Place]:
    """What `folder` holds, if it exists."""
    return list(folder.iterdir()) if folder.is_dir() else []


def contents(folder: Place) -> set[str]:
    """The names in `folder`, less hidden ones and the one that a fresh volume comes with."""
    return {p.name for p in entries(folder) if not p.name.startswith(".")} - {"lost+found"}


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def put(path: Path, place: Place) -> None:
    """Put a file in `place` in one step. On a disk it is moved, within one file system."""
    if isinstance(place, ObjectPath):
        place.upload(path)
    else:
        sync(path)
        place.parent.mkdir(exist_ok=True)
        path.replace(place)
        sync(place.parent)


@contextmanager
def _temporary() -> Iterator[Path]:
    """The path of a file with no name, so that a killed job leaves none."""
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        yield Path(f"/proc/self/fd/{file.fileno()}")


@contextmanager
def replacing(place: Place) -> Iterator[Path]:
    """Yield a temporary path that takes the `place` if the work succeeds. The caller has a lock."""
    with ExitStack() as stack:
        if isinstance(place, ObjectPath):
            partial = stack.enter_context(_temporary())
        else:
            for left in place.parent.glob(f".{glob.escape(place.name)}.*.partial"):
                left.unlink(missing_ok=True)
            partial = place.with_name(f".{place.name}.{os.getpid()}.partial")
            stack.callback(partial.unlink, missing_ok=True)
        yield partial
        put(partial, place)


def write(place: Place, data: bytes) -> None:
    """Replace a file, whole or not at all."""
    with replacing(place) as path:
        path.write_bytes(data)


def append(place: Place, data: bytes) -> None:
    if isinstance(place, ObjectPath):
        place.write_bytes(place.read_bytes() + data)
    else:
        with place.open("ab") as file:
            file.write(data)


@contextmanager
def on_disk(place: Place) -> Iterator[Path]:
    """The file itself, or a temporary copy of an object."""
    if isinstance(place, ObjectPath):
        with _temporary() as path:
            place.download(path)
            yield path
    else:
        yield place
