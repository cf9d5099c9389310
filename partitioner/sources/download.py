"""Turns an OGB dataset's name into a folder: one that the user has, or a cached download."""

import errno
import http.client
import os
import re
import shutil
import urllib.error
import urllib.request
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO

import filelock

from distgnn import progress
from distgnn.errors import RunError, UserError
from distgnn.folders import cache_folder, contents, sync
from distgnn.store.format import EXAMPLES, TABLES

ARCHIVES = {
    "ogbn-arxiv": "arxiv",
    "ogbn-products": "products",
    "ogbn-papers100M": "papers100M-bin",
}
"""The name of each dataset's zip file, and of the folder in it."""
BASE_URL = "https://snap.stanford.edu/ogb/data/nodeproppred"
MIRROR = "DISTGNN_OGB_URL"
TIMEOUT = 60.0
"""Seconds for which the server may be silent."""
CHUNK_BYTES = 1 << 20

_MORE_ROOM = "Free some space, or set DISTGNN_CACHE to a folder on a larger disk."


def is_name(source: Path) -> bool:
    """Whether `source` stands for a download. A path of that name wins."""
    if not re.fullmatch(r"ogb[ngl]-\w+", str(source)) or source.is_file():
        return False
    # In `partition NAME --out NAME` the folder is the store, new or old.
    return contents(source) - {*EXAMPLES.values()} in (set(), {"manifest.json", *TABLES})


def find(name: str) -> Path:
    """The dataset's folder, downloaded if need be."""
    if name not in ARCHIVES:
        raise UserError(
            f"{name} is neither a source on disk nor one of {', '.join(ARCHIVES)}. "
            "Give one of these names, or the path of a table or folder."
        )
    # OGB's loader unpacks under `dataset` and renames the folder.
    names = (name.replace("-", "_"), ARCHIVES[name])
    own = (Path(parent, child) for parent in (".", "dataset") for child in names)
    folder = next(filter(_is_dataset, own), None) or _cached(name)
    progress.say(f"{name}: reading {folder.absolute()}")
    return folder


def _is_dataset(folder: Path) -> bool:
    return any((folder / "raw" / name).exists() for name in ("edge.csv.gz", "edge.csv", "data.npz"))


def _cached(name: str) -> Path:
    entry = cache_folder() / "datasets" / ARCHIVES[name]
    if _is_dataset(entry):
        return entry
    url, archive = f"{_base_url()}/{entry.name}.zip", entry.with_suffix(".zip")
    try:
        entry.parent.mkdir(exist_ok=True)
        lock = filelock.FileLock(entry.with_suffix(".lock"))
        try:
            held = lock.acquire(timeout=0)
        except filelock.Timeout:
            progress.say(f"Waiting for another job's download of {name}")
            held = lock.acquire()
        with held:
            if not _is_dataset(entry):
                if not archive.exists():
                    _download(url, archive)
                _unpack(archive, entry, url)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise RunError(f"The disk of {entry.parent} is full. {_MORE_ROOM}") from error
    return entry


def _base_url() -> str:
    base = os.environ.get(MIRROR) or BASE_URL
    # The value is not quoted, because what stands before an @ may be a secret.
    if not re.fullmatch(r"https?://[^\s@?#/][^\s@?#]*", base):
        raise UserError(f"{MIRROR} must be an http or https URL, with no user or query.")
    return base.rstrip("/")


def _download(url: str, archive: Path) -> None:
    """Go on from what an earlier try left. The zip's checksums tell if the pieces do not fit."""
    partial = archive.with_suffix(".zip.partial")
    start = partial.stat().st_size if partial.exists() else 0
    try:
        request = urllib.request.Request(url, headers={"Range": f"bytes={start}-"} if start else {})
        response = urllib.request.urlopen(request, timeout=TIMEOUT)
    except (OSError, ValueError, http.client.HTTPException) as error:
        if start and isinstance(error, urllib.error.HTTPError) and error.code == 416:
            partial.unlink()  # It is no shorter than the server's file.
            return _download(url, archive)
        cause = error.reason if type(error) is urllib.error.URLError else error
        raise RunError(
            f"{url} cannot be downloaded ({cause}). Check the network, set {MIRROR} to a mirror, "
            f"or fetch the file elsewhere and unzip it in {Path.cwd()}."
        ) from error
    resumed = response.status == 206
    with response, partial.open("ab" if resumed else "wb") as file:
        left = response.length
        if left:
            # The members are compressed already, so unpacking takes as much room again.
            _check_room(archive.parent, 2 * left + start * resumed)
        progress.say(f"Downloading {url}" + (f": {_size(left)} to go" if left else ""))
        try:
            with progress.bar(f"Downloading {archive.name}", left) as advance:
                _copy(response, file, advance)
            # `read` reports a connection that closes early as the end of the file.
            if response.length:
                raise ConnectionError(f"{_size(response.length)} are missing")
        except (OSError, http.client.HTTPException) as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise RunError(
                f"The download of {url} was cut off ({error}). Run the command again to go on."
            ) from error
    partial.rename(archive)


def _unpack(archive: Path, entry: Path, url: str) -> None:
    staged = entry.with_suffix(".partial")
    shutil.rmtree(staged, ignore_errors=True)
    try:
        with zipfile.ZipFile(archive) as zipped:
            members = [member for member in zipped.infolist() if not member.is_dir()]
            total = sum(member.file_size for member in members)
            _check_room(entry.parent, total)
            with progress.bar(f"Unpacking {archive.name}", total) as advance:
                for member in members:
                    name = PurePosixPath(member.filename)
                    if name.is_absolute() or ".." in name.parts:
                        raise zipfile.BadZipFile(f"{member.filename!r} leads out of its folder")
                    (staged / name).parent.mkdir(parents=True, exist_ok=True)
                    with zipped.open(member) as source, (staged / name).open("wb") as target:
                        _copy(source, target, advance)
                    sync(staged / name)
        if not _is_dataset(staged / entry.name):
            raise zipfile.BadZipFile(f"it has no edges under {entry.name}/raw")
        # Something that cleans caches may have left a part of an older entry.
        shutil.rmtree(entry, ignore_errors=True)
        (staged / entry.name).rename(entry)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        archive.unlink()
        raise RunError(
            f"What came from {url} is damaged or not the dataset ({error}), and is deleted. "
            f"Run the command again, or set {MIRROR} to a mirror."
        ) from error
    finally:
        shutil.rmtree(staged, ignore_errors=True)
    archive.unlink()


def _copy(source: IO[bytes], target: IO[bytes], advance: Callable[[float], None]) -> None:
    while chunk := source.read(CHUNK_BYTES):
        target.write(chunk)
        advance(len(chunk))


def _check_room(folder: Path, needed: int) -> None:
    if (free := shutil.disk_usage(folder).free) < needed:
        raise RunError(
            f"The dataset needs {_size(needed)} in {folder}, and {_size(free)} are free. "
            + _MORE_ROOM
        )


def _size(count: int) -> str:
    return f"{count / 1e6:,.0f} MB" if count >= 1e6 else f"{count:,} bytes"
