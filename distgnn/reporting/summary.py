"""The figures at the top of the page, and the sections on the result and the settings."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rich.filesize import decimal

from distgnn.reporting.content import Missing, Part, Table
from distgnn.reporting.source import Source
from distgnn.reporting.wording import flattened
from distgnn.training import run

FIGURES = {
    "epochs": "epochs",
    "best_epoch": "kept epoch",
    "steps": "steps",
    "step_ms": "median step, ms",
    "seconds": "seconds",
    "workers": "workers",
    "device": "device",
    "restarts": "restarts",
    "peak_bytes": "peak memory of a worker",
    "edges_kept": "share of edges in a cluster batch",
    "edges_reinserted": "share of those reinserted",
}


def _so_far(source: Source) -> dict[str, Any]:
    """The result, or as much of one as an unfinished run has."""
    if source.result:
        return source.result
    with suppress(Missing):
        last = source.epochs[-1]
        kept = {line["epoch"]: line for line in source.epochs}.get(source.kept, {})
        return {
            "epochs": last["epoch"],
            "best_epoch": source.kept,
            "steps": last["steps"],
            "metrics": {"valid": kept["valid"]} if "valid" in kept else {},
        }
    return {}


def headline(source: Source) -> list[tuple[str, float]]:
    """The first scores of the test, or else of the validation."""
    metrics = _so_far(source).get("metrics", {})
    split = "test" if "test" in metrics else "valid"
    return [(f"{split} {name}", value) for name, value in metrics.get(split, {}).items()][:5]


def result(source: Source) -> Iterator[Part]:
    if not (found := dict(_so_far(source))):
        raise Missing("No epoch has been saved yet.")
    if "peak_bytes" in found:
        found["peak_bytes"] = decimal(found["peak_bytes"])
    if metrics := found["metrics"]:
        names = dict.fromkeys(name for scores in metrics.values() for name in scores)
        rows = [[name, *(scores.get(name) for scores in metrics.values())] for name in names]
        yield Table("Scores of the kept model", ["", *metrics], rows)
    yield Table("Training", [], [[FIGURES[name], found[name]] for name in FIGURES if name in found])


def settings(source: Source) -> Iterator[Part]:
    chosen = run.settings(source.record.recipe)
    # Class weights may name every class, and their names are the user's.
    if isinstance(weights := chosen.get("class_weights"), dict):
        chosen["class_weights"] = [f"{name}={weight:g}" for name, weight in weights.items()]
    rows = list(flattened(chosen))
    half = (len(rows) + 1) // 2
    yield from (Table("", [], part) for part in (rows[:half], rows[half:]))
    yield f"The store was at {source.record.store}, with fingerprint {source.record.fingerprint}."
