"""Puts a store in place, whole or not at all. Replacing the manifest is the step that counts."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from distgnn.errors import UserError
from distgnn.folders import contents, sole_writer, sync
from distgnn.store.format import MANIFEST, SHARD_FILE, TABLES, Manifest, is_store


def _shard_files(out: Path) -> set[Path]:
    found = (path for table in TABLES for path in (out / table).glob("*"))
    return {path for path in found if SHARD_FILE.fullmatch(path.name)}


@contextmanager
def staging(out: Path, overwrite: bool) -> Iterator[Path]:
    """Check that a store may be written to `out`, and yield a hidden folder for its files."""
    with sole_writer(out):
        if not is_store(out):
            # Shard files with no manifest are what a killed job left.
            tables = [out / name for name in TABLES if (out / name).is_dir()]
            present = {folder / name for folder in (out, *tables) for name in contents(folder)}
            if foreign := present - {*tables, *_shard_files(out)}:
                raise UserError(
                    f"{out} is not a store, and holds {min(foreign).relative_to(out)}. "
                    "Choose a new or empty folder as --out."
                )
        elif not overwrite:
            raise UserError(f"{out} holds a store. Add --overwrite, or choose another --out.")
        staged = out / ".distgnn-partial"
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir()
        try:
            yield staged
        finally:
            shutil.rmtree(staged)


def publish(staged: Path, manifest: Manifest) -> None:
    out = staged.parent
    (staged / MANIFEST).write_text(manifest.to_json())
    for name in (MANIFEST, *(file.path for file in manifest.files)):
        sync(staged / name)
    for table in TABLES:
        (out / table).mkdir(exist_ok=True)
        for path in list((staged / table).iterdir()):
            path.replace(out / table / path.name)
        sync(out / table)
    (staged / MANIFEST).replace(out / MANIFEST)
    sync(out)
    for old in _shard_files(out) - {out / file.path for file in manifest.files}:
        old.unlink()
