"""What the page is made from: a run, and its store if that is still there."""

from contextlib import suppress
from functools import cached_property
from typing import Any

from safetensors import SafetensorError, safe_open

from distgnn.errors import UserError
from distgnn.folders import on_disk
from distgnn.objects import Place, locate
from distgnn.reporting.content import Missing
from distgnn.store.format import Store, is_store, open_store
from distgnn.training import run


class Source:
    """A part that cannot be had raises `Missing`. A store that the user names must be right."""

    def __init__(self, folder: Place, moved: str | Place | None) -> None:
        self.folder, self.record = folder, run.read_run(folder)
        self.result = self.record.result
        if moved:
            self.store = self._checked(locate(moved))

    def _checked(self, place: Place) -> Store:
        store = open_store(place)
        if store.fingerprint != self.record.fingerprint:
            raise UserError(
                f"{place} is not the store that this run was trained on. "
                "Say where that one is with --store."
            )
        return store

    @cached_property
    def store(self) -> Store:
        if not is_store(place := locate(self.record.store)):
            raise Missing(f"The run's store is not at {place}. Say where it is with --store.")
        return self._checked(place)

    @cached_property
    def epochs(self) -> list[dict[str, Any]]:
        """Their lines of the metrics file, of which there is at least one."""
        try:
            lines = [line for line in run.read_history(self.folder) if "test" not in line]
        except (FileNotFoundError, ValueError):
            raise Missing(f"The run's {run.METRICS} is gone or damaged.") from None
        if not lines:
            raise Missing("No epoch has been saved yet.")
        return lines

    @cached_property
    def kept(self) -> int | None:
        """The epoch of the saved model, if there is one."""
        if self.result:
            return self.result["best_epoch"]
        with (
            suppress(OSError, SafetensorError),
            on_disk(self.folder / run.MODEL) as path,
            safe_open(path, "numpy") as file,
        ):
            return int(file.metadata()["epoch"])
        return None

    def summed(self, kind: str) -> dict[str, float]:
        """The `time` or the `traffic` so far."""
        if totals := self.result.get(kind) or run.summed(self.epochs, kind):
            return totals
        raise Missing(f"The version of distgnn that trained this run did not record its {kind}.")
