"""How far a run has come, in memory and in its folder. Only the first worker writes."""

import hashlib
import json
import math
import time
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import safetensors.torch
import torch
from torch import Tensor

from distgnn import group, progress
from distgnn.errors import UserError
from distgnn.folders import append, entries, write
from distgnn.objects import Place
from distgnn.training import run
from distgnn.training.board import Board
from distgnn.training.run import Run
from distgnn.training.trainer import Trainer
from distgnn.training.weights import copied, fill

Tensors = dict[str, Tensor]
OVERHEAD = 0.05
"""The most of the time that checkpoints at the ends of epochs may take."""
SHORTEST_INTERVAL = 2.0
"""Seconds between those. A small graph's epochs take less time than a write."""
LOSS_INTERVAL, LOSSES = 2.0, 2000
"""A step's loss is noted after so many seconds. Of more than so many, every second is dropped."""


@dataclass
class Position:
    """Randomness has no state, so with the weights and Adam's moments this is the whole run.

    Attributes:
        steps, epochs: those that are done.
        within: the steps done of the next epoch, with their `sums`.
        best_epoch, valid: of the weights that are kept.
        history: the lines of the metrics file.
        losses: some steps, each with its loss and its time since 1970.
        by_worker: each rank's sums, over the starts in which there was one of that rank.
    """

    steps: int = 0
    epochs: int = 0
    within: int = 0
    sums: dict[str, float] = field(default_factory=dict)
    loss: float = 0.0
    step_ms: float = 0.0
    seconds: float = 0.0
    best_epoch: int = 0
    valid: dict[str, float] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)
    losses: list[tuple[int, float, float]] = field(default_factory=list)
    by_worker: list[dict[str, float]] = field(default_factory=list)

    def note_loss(self, loss: float) -> None:
        """That of the last step."""
        self.loss, now = loss, time.time()
        if not self.losses or abs(now - self.losses[-1][2]) >= LOSS_INTERVAL:
            kept = self.losses[:: 1 + (len(self.losses) >= LOSSES)]
            self.losses = [*kept, (self.steps, loss, now)]

    def charge(self, spent: list[dict[str, float]]) -> None:
        """Add to `by_worker`."""
        self.by_worker += [{} for _ in spent[len(self.by_worker) :]]
        for sums, amounts in zip(self.by_worker, spent, strict=False):
            for name, amount in amounts.items():
                sums[name] = sums.get(name, 0) + amount


class Keeper:
    """A trainer's `position`, and the weights that are `kept` to end with.

    Making it resumes the run, if `folder` holds a checkpoint of it.
    """

    def __init__(self, folder: Place, record: Run, trainer: Trainer) -> None:
        self.folder, self._trainer, self._writes = folder, trainer, group.rank() == 0
        self.position, self.kept = Position(), Tensors()
        self._previous = ""
        self._board: Board | None = None
        self._model_written, self._lines_written = 0, 0
        self._saved, self._cost = time.monotonic(), -math.inf
        if tensors := group.from_first(self._newest(record) if self._writes else {}):
            self._restore(tensors)

    def begin(self, record: Run, legend: pa.Table) -> None:
        """Start writing. What the folder holds from after the checkpoint is dropped."""
        if self._writes:
            run.begin(self.folder, record, legend)
            write(self.folder / run.METRICS, b"")
            self._board = Board(self.folder)
            self.publish()

    def show(self, now: bool = False) -> None:
        """Bring TensorBoard up to date, unless that has just been done."""
        if self._board and (now or self._board.is_due()):
            self._board.show(self.position.history, self.position.losses)

    def tested(self, breakdown: pa.Table | None) -> None:
        if self._writes and breakdown is not None:
            run.write_table(self.folder / run.BREAKDOWN, breakdown)
        self.publish()

    def keep(self, epoch: int) -> None:
        self.kept = copied(self._trainer.model)
        self.position.best_epoch = epoch

    def is_due(self, interval: float) -> bool:
        if not self.position.within:
            shortest = max(SHORTEST_INTERVAL, self._cost / OVERHEAD)
            interval = 0 if self._cost < 0 else min(interval, shortest)
        return time.monotonic() - self._saved >= interval

    def save(self) -> None:
        """Write a checkpoint, and drop all others but the one before."""
        started = time.monotonic()
        if self._writes:
            name = f"{run.CHECKPOINT}{self.position.steps:010}.safetensors"
            tensors = self._tensors()
            write(
                self.folder / name, safetensors.torch.save({**tensors, "sha256": _digest(tensors)})
            )
            for path in entries(self.folder) if name != self._previous else []:
                # This takes the partial files of killed jobs too.
                if run.CHECKPOINT in path.name[:12] and path.name not in (name, self._previous):
                    path.unlink(missing_ok=True)
            self._previous = name
            self.publish()
        self._saved = time.monotonic()
        self._cost = self._saved - started

    def publish(self) -> None:
        """Bring the model and the metrics up to date."""
        position = self.position
        if self._writes and position.best_epoch != self._model_written:
            data = safetensors.torch.save(self.kept, {"epoch": str(position.best_epoch)})
            write(self.folder / run.MODEL, data)
            self._model_written = position.best_epoch
        if self._writes and (lines := position.history[self._lines_written :]):
            self._lines_written = len(position.history)
            append(self.folder / run.METRICS, "".join(f"{json.dumps(x)}\n" for x in lines).encode())
        self.show(now=True)

    def _tensors(self) -> Tensors:
        parts = {"weights": copied(self._trainer.model), "kept": self.kept}
        for number, moments in enumerate(self._trainer.optimiser.state):
            parts[f"adam{number}"] = moments
        tensors = {
            f"{part}/{name}": value.cpu().contiguous()
            for part, values in parts.items()
            for name, value in values.items()
        }
        return {**tensors, "position": _as_tensor(json.dumps(vars(self.position)).encode())}

    def _restore(self, tensors: Tensors) -> None:
        self.position = Position(**json.loads(tensors.pop("position").numpy().tobytes()))
        parts: dict[str, Tensors] = {}
        for path, value in tensors.items():
            part, name = path.split("/", 1)
            parts.setdefault(part, {})[name] = value
        fill(self._trainer.model, parts.pop("weights"), self.folder)
        self.kept = parts.pop("kept", {})
        for number, moments in enumerate(self._trainer.optimiser.state):
            for name, value in moments.items():
                value.copy_(parts[f"adam{number}"][name])

    def _newest(self, record: Run) -> Tensors:
        """The newest checkpoint that is whole, or nothing if the run starts from the beginning."""
        if run.is_other(self.folder, record):
            return {}
        for path in run.checkpoints(self.folder):
            try:
                tensors = safetensors.torch.load(path.read_bytes())
                if tensors.pop("sha256").equal(_digest(tensors)):
                    self._previous = path.name
                    return tensors
            except (safetensors.SafetensorError, KeyError):
                pass
            progress.say(f"{path} is damaged, and is passed over")
        if (self.folder / run.MODEL).exists():
            raise UserError(
                f"{self.folder} holds a model, but no checkpoint to go on from. "
                "Add --overwrite, or choose another --out."
            )
        return {}


def _as_tensor(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _digest(tensors: Tensors) -> Tensor:
    digest = hashlib.sha256()
    for name, value in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(value.numpy().tobytes())
    return _as_tensor(digest.digest())
