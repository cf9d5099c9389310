"""A run folder, as docs/store.md describes it."""

import dataclasses
import io
import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pydantic

from distgnn.errors import UserError
from distgnn.folders import contents, entries, write
from distgnn.locks import sole_writer
from distgnn.objects import Place
from distgnn.options import flag
from distgnn.store.format import Store, as_json
from distgnn.store.inputs import Inputs
from distgnn.training.recipe import Recipe

FORMAT = "distgnn-run"
VERSION = 3
RECORD, MODEL, METRICS, CLASSES = (
    "run.json",
    "model.safetensors",
    "metrics.jsonl",
    "classes.parquet",
)
BREAKDOWN, REPORT = "test.parquet", "report.html"
CHECKPOINT = "checkpoint-"
LIMITS = ("epochs", "max_steps", "patience")
"""The settings that may change when a run is resumed. They decide only where it ends."""


@dataclass(frozen=True)
class Run(Inputs):
    """What `run.json` holds. The `result` is empty until training ends well.

    `id` is new whenever a run starts afresh, and stays when it is resumed.
    """

    store: str
    fingerprint: str
    recipe: Recipe
    id: str = ""
    result: dict[str, Any] = field(default_factory=dict)

    def write(self, folder: Place) -> None:
        content = {"format": FORMAT, "version": VERSION, **as_json(self)}
        write(folder / RECORD, json.dumps(content).encode() + b"\n")


def is_run(folder: Place) -> bool:
    path = folder / RECORD
    return path.is_file() and f'"{FORMAT}"'.encode() in path.read_bytes()


def is_own(name: str) -> bool:
    """Whether training writes a file of that name."""
    return name in (RECORD, MODEL, METRICS, CLASSES, BREAKDOWN) or name.startswith(CHECKPOINT)


def read_run(folder: Place) -> Run:
    if not is_run(folder):
        raise UserError(f"{folder} is not a run. Make one with `distgnn train STORE --out RUN`.")
    try:
        content = json.loads((folder / RECORD).read_bytes())
        if content["version"] <= VERSION:
            return pydantic.TypeAdapter(Run).validate_python(content)
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{folder / RECORD} is damaged. Copy it again, or train again.") from None
    raise UserError(f"{folder} was written by a later version. Upgrade distgnn.")


def read_legend(folder: Place) -> pa.Table:
    """A row for each of the model's outputs, with the user's `label` for it."""
    return read_table(folder / CLASSES)


def read_table(place: Place) -> pa.Table:
    """The legend or the breakdown."""
    with suppress(pa.ArrowInvalid):
        if "label" in (table := pq.read_table(pa.BufferReader(place.read_bytes()))).column_names:
            return table
    raise UserError(f"{place} is damaged. Copy it again, or train again.")


def write_table(place: Place, table: pa.Table) -> None:
    pq.write_table(table, data := io.BytesIO())
    write(place, data.getvalue())


def read_history(folder: Place) -> list[dict[str, Any]]:
    """The lines of the metrics file, but for a last one that a job is still writing."""
    return [json.loads(line) for line in (folder / METRICS).read_bytes().split(b"\n")[:-1]]


def summed(history: list[dict[str, Any]], kind: str) -> dict[str, float]:
    """The `time` or the `traffic` of those lines of the metrics file."""
    totals: dict[str, float] = {}
    for line in history:
        for name, value in line.get(kind, {}).items():
            totals[name] = totals.get(name, 0) + value
    return totals


def checkpoints(folder: Place) -> list[Place]:
    """Newest first."""
    found = (path for path in entries(folder) if path.name.startswith(CHECKPOINT))
    return sorted(found, key=lambda path: path.name, reverse=True)


def saved_steps(folder: Place) -> int:
    """The steps that the newest checkpoint has taken."""
    names = [path.name.removeprefix(CHECKPOINT).partition(".")[0] for path in checkpoints(folder)]
    return max(map(int, filter(str.isdecimal, names)), default=0)


@contextmanager
def claimed(folder: Place, store: Store, recipe: Recipe, overwrite: bool) -> Iterator[Run]:
    """Check and lock `folder`, and yield the run that is to be in it. Nothing is changed yet.

    The run has a `result` if this very job has already finished there.
    """
    inputs = {item.name: getattr(store.manifest, item.name) for item in dataclasses.fields(Inputs)}
    run = Run(str(store.folder), store.fingerprint, recipe, secrets.token_hex(8), **inputs)
    with sole_writer(folder):
        if not is_run(folder) and contents(folder):
            raise UserError(f"{folder} is neither empty nor a run. Choose another --out.")
        has_model = (folder / MODEL).exists()
        if not overwrite and (has_model or checkpoints(folder)):
            earlier = read_run(folder)
            if differences := _differences(earlier, run):
                raise UserError(
                    f"{folder} holds a run with {'; '.join(differences)}. Repeat its settings to "
                    "resume it, add --overwrite to replace it, or choose another --out."
                )
            result = earlier.result if has_model and earlier.recipe == recipe else {}
            run = dataclasses.replace(run, id=earlier.id, result=result)
        yield run


def _differences(earlier: Run, run: Run) -> list[str]:
    if earlier.fingerprint != run.fingerprint:
        return [f"another store, which was at {earlier.store}"]
    old, new = settings(earlier.recipe), settings(run.recipe)
    return [
        f"{flag(name)} {old.get(name, 'unset')}, not {new.get(name, 'unset')}"
        for name in old | new
        if old.get(name) != new.get(name) and name not in LIMITS
    ]


def settings(recipe: Recipe) -> dict[str, Any]:
    """By the names of their options, beside the model's `inputs` and `outputs`."""
    values = dataclasses.asdict(recipe)
    values = values.pop("goal") | values.pop("architecture") | values
    values["no_eval"], head, answers = (
        not values.pop("evaluate"),
        *map(values.pop, ("head", "answers")),
    )
    values["outputs"] = answers or values["outputs"]
    if head and head != "edge":
        values["readout" if recipe.goal.task == "graph" else "score"] = head.split()[-1]
    values["model"], arguments = values.pop("kind"), values.pop("arguments")
    digest, _ = values.pop("digest"), values.pop("traits")
    if values.pop("form"):
        for name in ("hidden", "heads", "dropout", "residual", "layer_norm"):
            del values[name]
        values["model"] += f"({', '.join(f'{name}={value}' for name, value in arguments.items())})"
        values["model"] += f" with the layers {digest}"
    values["fanout"] = ",".join(str(count or -1) for count in recipe.fanout)
    values["clusters_per_batch" if recipe.sampler == "cluster" else "batch_size"] = values.pop(
        "batch"
    )
    return {name: value for name, value in values.items() if value is not None or name in LIMITS}


def begin(folder: Place, run: Run, legend: pa.Table) -> None:
    """Make `folder` the home of `run`."""
    replaced = [*checkpoints(folder), folder / MODEL, folder / REPORT]
    for path in [folder / BREAKDOWN, *(replaced if is_other(folder, run) else [])]:
        path.unlink(missing_ok=True)
    run.write(folder)
    write_table(folder / CLASSES, legend)


def is_other(folder: Place, run: Run) -> bool:
    """Whether what `folder` holds is not `run`'s own, and is to be replaced."""
    try:
        return read_run(folder).id != run.id
    except UserError:
        return True
