"""The user's files that travel with a job, and appear in its working folder."""

import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from distgnn import progress
from distgnn.errors import UserError

LIMIT = 100 << 20
"""The most bytes that Ray's Jobs API takes in an upload."""
SKIPPED = {"__pycache__", ".git"}

Files = dict[str, Path]
"""From a name in the job's folder to a file on this machine."""


def own_module(model: object) -> str | None:
    """The top-level name in `package.module:factory`, or None for a built-in model."""
    match = re.fullmatch(r"(\w+)[\w.]*:[\w.]+", str(model))
    return match[1] if match else None


def module_paths(module: str) -> list[Path]:
    found = [path for path in (Path(module), Path(f"{module}.py")) if path.exists()]
    if not found:
        progress.say(f"There is no {module}.py or {module}/ here, so the cluster must have it.")
    return found


def gather(paths: Iterable[Path]) -> Files:
    """A path under the current folder keeps its place, and any other goes to the top."""
    files: Files = {}
    for given in paths:
        path = Path(os.path.normpath(given.absolute()))
        base = Path.cwd() if path.is_relative_to(Path.cwd()) else path.parent
        for file in _walk(path):
            name = file.relative_to(base).as_posix()
            if files.setdefault(name, file) != file:
                raise UserError(
                    f"{files[name]} and {file} would both be shipped as {name}. Rename one."
                )
    return files


def _walk(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif not path.is_dir():
        raise UserError(f"{path} cannot be shipped: it is not a file or a folder.")
    elif path.resolve() not in (parent.resolve() for parent in path.parents):  # A loop of links.
        for entry in sorted(path.iterdir()):
            # An editor's lock file is a link to nowhere.
            if entry.name not in SKIPPED and (entry.is_file() or entry.is_dir()):
                yield from _walk(entry)


def pack(files: Files, archive: Path) -> None:
    """Write a zip file. Given a folder, Ray would silently drop what a .gitignore in it names."""
    sizes = {name: path.stat().st_size for name, path in files.items()}
    headers = sum(128 + 2 * len(os.fsencode(name)) for name in files)
    if (total := sum(sizes.values()) + headers) > LIMIT:
        raise UserError(
            f"The files to ship take {total / 2**20:,.1f} MiB, and Ray accepts {LIMIT >> 20}. "
            f"The largest is {files[max(sizes, key=sizes.__getitem__)]}. "
            "Put data where the cluster can read it."
        )
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as zipped:
        for name, path in files.items():
            zipped.write(path, name)
