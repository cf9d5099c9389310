"""A run folder, as docs/store.md describes it."""

import dataclasses
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pydantic

from distgnn.errors import UserError
from distgnn.folders import contents, replacing, sole_writer
from distgnn.store import cache
from distgnn.store.format import Store
from distgnn.store.scaling import Scaling
from distgnn.training.options import Recipe

FORMAT = "distgnn-run"
VERSION = 1
RECORD, MODEL, METRICS, CLASSES = (
    "run.json",
    "model.safetensors",
    "metrics.jsonl",
    "classes.parquet",
)


@dataclass(frozen=True)
class Run:
    """What `run.json` holds. The `result` is empty until training ends well."""

    store: str
    fingerprint: str
    recipe: Recipe
    feature_columns: list[tuple[str, int]]
    scaling: Scaling
    result: dict[str, Any] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        content = {"format": FORMAT, "version": VERSION, **dataclasses.asdict(self)}
        with replacing(folder / RECORD) as path:
            path.write_text(json.dumps(content) + "\n")


def is_run(folder: Path) -> bool:
    path = folder / RECORD
    return path.is_file() and f'"{FORMAT}"'.encode() in path.read_bytes()


def read_run(folder: Path) -> Run:
    if not is_run(folder):
        raise UserError(f"{folder} is not a run. Make one with `distgnn train STORE --out RUN`.")
    try:
        content = json.loads((folder / RECORD).read_bytes())
        if content["version"] <= VERSION:
            return pydantic.TypeAdapter(Run).validate_python(content)
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{folder / RECORD} is damaged. Copy it again, or train again.") from None
    raise UserError(f"{folder} was written by a later version. Upgrade distgnn.")


@contextmanager
def new_run(folder: Path, store: Store, recipe: Recipe, overwrite: bool) -> Iterator[Run]:
    """Check and lock `folder`, and start a run in it."""
    with sole_writer(folder):
        if not is_run(folder) and contents(folder):
            raise UserError(f"{folder} is neither empty nor a run. Choose another --out.")
        if (folder / MODEL).exists() and not overwrite:
            raise UserError(f"{folder} holds a model. Add --overwrite, or choose another --out.")
        # A damaged store is found here, before the model that is to be replaced is lost.
        cache.mapped(store)
        for name in (MODEL, METRICS):
            (folder / name).unlink(missing_ok=True)
        manifest = store.manifest
        run = Run(
            str(store.folder), store.fingerprint, recipe, manifest.feature_columns, manifest.scaling
        )
        run.write(folder)
        pq.write_table(pa.table({"label": cache.classes(store)}), folder / CLASSES)
        yield run


def log(folder: Path, **record: Any) -> None:
    """Append a line to the metrics."""
    with (folder / METRICS).open("a") as file:
        file.write(json.dumps(record) + "\n")
