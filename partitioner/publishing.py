"""Puts a store in place, whole or not at all. Replacing the manifest is the step that counts."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from distgnn import progress
from distgnn.errors import UserError
from distgnn.folders import cache_folder, contents, entries, put, write
from distgnn.locks import sole_writer
from distgnn.objects import Place
from distgnn.store.format import EXAMPLES, MANIFEST, SHARD_FILE, TABLES, Manifest, is_store

FOLDERS = (*TABLES, *EXAMPLES.values())


def _shard_files(out: Place) -> set[str]:
    found = ((table, path.name) for table in FOLDERS for path in entries(out / table))
    return {f"{table}/{name}" for table, name in found if SHARD_FILE.fullmatch(name)}


@contextmanager
def staging(out: Place, overwrite: bool) -> Iterator[Path]:
    """Check that a store may be written to `out`, and yield a hidden folder for its files."""
    with sole_writer(out):
        if not is_store(out):
            # Shard files with no manifest are what a killed job left.
            tables = {name for name in FOLDERS if (out / name).is_dir()}
            inner = {f"{table}/{name}" for table in tables for name in contents(out / table)}
            if foreign := (contents(out) | inner) - tables - _shard_files(out):
                raise UserError(
                    f"{out} is not a store, and holds {min(foreign)}. "
                    "Choose a new or empty folder as --out."
                )
        elif not overwrite:
            raise UserError(f"{out} holds a store. Add --overwrite, or choose another --out.")
        # The name is fixed, so that the next try clears away what a killed one left.
        if isinstance(out, Path):
            staged = out / ".distgnn-partial"
        else:
            staged = cache_folder() / f"partial-{hashlib.sha256(str(out).encode()).hexdigest()}"
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir()
        try:
            yield staged
        finally:
            shutil.rmtree(staged)


def publish(staged: Path, out: Place, manifest: Manifest) -> None:
    with progress.bar("Publishing the store", len(manifest.files)) as advance:
        for file in manifest.files:
            put(staged / file.path, out / file.path)
            advance(1)
    write(out / MANIFEST, manifest.to_json().encode())
    for old in _shard_files(out) - {file.path for file in manifest.files}:
        (out / old).unlink()
    for folder in (out / name for name in EXAMPLES.values()):
        if isinstance(folder, Path) and folder.is_dir() and not entries(folder):
            folder.rmdir()
