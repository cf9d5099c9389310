"""The training loop: epochs, validation, early stopping and the run's result."""

import dataclasses
import math
import statistics
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import torch

from distgnn import group, progress
from distgnn.errors import RunError, UserError
from distgnn.interop.factory import Factory
from distgnn.meter import TIMES, TRAFFIC
from distgnn.objects import Place
from distgnn.ops.streams import Awaited
from distgnn.sampling import chances, schedule
from distgnn.store import budget
from distgnn.store.format import Store
from distgnn.store.graph import Graph
from distgnn.store.placement import Chances
from distgnn.tasks.task import merit
from distgnn.training import seating
from distgnn.training.checkpoint import Keeper
from distgnn.training.devices import Seat
from distgnn.training.run import Run, summed
from distgnn.training.trainer import Trainer
from distgnn.training.weights import check_room

SURVEYED_STEPS = 100
"""The cluster batches on which the share of edges kept is measured."""
REPORT_INTERVAL = 1.0
"""Seconds between the lines printed about epochs. The metrics file has them all."""
TIMED_STEPS = 1000
"""The median step is taken over the last so many."""
SMALLER = (
    "Lower --batch-size, --clusters-per-batch, --fanout, --hidden, --gpu-memory or --memory, "
    "or use --precision bf16 or more workers"
)


def train(
    store: Store, record: Run, folder: Place, interval: float, seat: Seat, factory: Factory | None
) -> dict[str, Any]:
    """Train as one worker of the current process group, or alone, and return the result.

    `interval` is the most seconds between checkpoints.
    """
    recipe = record.recipe
    check_room(recipe.architecture)

    def likely(graph: Graph) -> Chances:
        seeds, batch, by_clusters = (
            graph.nodes_in("train"),
            recipe.batch,
            recipe.sampler == "cluster",
        )
        if recipe.goal.task != "node" or recipe.goal.folds:
            # Any node may be a seed, and a pair's negative brings a third.
            seeds = torch.arange(graph.num_nodes, dtype=torch.int32)
            batch = batch if by_clusters else min(3 * batch, graph.num_nodes)
        return chances.in_training(graph, seeds, recipe.fanout, batch, by_clusters)

    with seating.working(seat, SMALLER, recipe.architecture), torch.enable_grad():
        # A damaged store is found here, before a model that is to be replaced is lost.
        graph, room, plan = seating.opened(store, seat, recipe, likely)
        trainer = Trainer(graph, recipe, room, factory)
        keeper = Keeper(folder, record, trainer)
        splits = trainer.task.splits
        if recipe.evaluate and "valid" not in splits:
            progress.say("Nothing is in the split `valid`, so the last model is kept")
        loop = _Loop(trainer, keeper, splits if recipe.evaluate else [], interval)
        keeper.begin(record, trainer.task.legend)
        device = torch.device(seat.device).type
        result = {**loop.run(), "workers": group.size(), "device": device, "by_host": plan}
        result["peak_bytes"] = max(group.from_all(budget.peak()))
        if group.rank() == 0:
            dataclasses.replace(record, result=result).write(folder)
        return result


class _Loop:
    def __init__(
        self, trainer: Trainer, keeper: Keeper, splits: list[str], interval: float
    ) -> None:
        self.trainer, self.keeper, self.splits, self.interval = trainer, keeper, splits, interval
        self.recipe, self.at = trainer.recipe, keeper.position
        self.durations: deque[float] = deque(maxlen=TIMED_STEPS)
        self.started, self.reported = time.monotonic() - self.at.seconds, -math.inf
        self.savable = False
        self.unread: tuple[Awaited, int] | None = None
        at, begun = self.at, self.at.epochs + bool(self.at.within)
        if at.steps > (self.recipe.max_steps or at.steps) or begun > (self.recipe.epochs or begun):
            raise UserError(
                f"{keeper.folder} has reached step {at.steps:,}, in epoch {begun:,}, which is past "
                "the end asked for. Raise --epochs or --max-steps, or add --overwrite."
            )
        if at.steps:
            progress.say(f"Resuming after step {at.steps:,}")

    def run(self) -> dict[str, Any]:
        at, keeper, model = self.at, self.keeper, self.trainer.model
        shares = self.survey() if self.recipe.sampler == "cluster" else {}
        try:
            self.take_steps()
        finally:
            # After an error too, so that a lost peer or Ctrl-C costs no finished step.
            if self.savable and self.read_loss() and self.is_sound():
                self.save()
        # What follows is not part of a longer run, so it comes after the last checkpoint.
        if at.within:
            self.close_epoch()
        if not at.valid:
            self.require(self.is_sound())
            keeper.keep(at.epochs)
        keeper.publish()
        model.load_state_dict(keeper.kept)
        metrics = {"valid": at.valid} if at.valid else {}
        if "test" in self.splits:
            tested, breakdown = self.evaluate("test")
            at.history.append({"epoch": at.best_epoch, **tested})
            metrics["test"] = tested["test"]
            keeper.tested(breakdown)
        kept = [line for line in at.history if line["epoch"] == at.best_epoch]
        smoothness = {name: line[name] for line in kept for name in line.keys() & {"smoothness"}}
        return {
            "steps": at.steps,
            "epochs": at.epochs,
            "best_epoch": at.best_epoch,
            "loss": at.loss,
            "step_ms": at.step_ms,
            "seconds": time.monotonic() - self.started,
            "metrics": metrics,
            **smoothness,
            **shares,
            "time": summed(at.history, "time"),
            "traffic": summed(at.history, "traffic"),
            "by_worker": [
                {
                    "steps": sums.get("steps", 0),
                    "time": {name: sums[name] for name in (*TIMES, "evaluation") if name in sums},
                    "traffic": {name: int(sums.get(name, 0)) for name in TRAFFIC},
                }
                for sums in at.by_worker
            ],
        }

    def survey(self) -> dict[str, float]:
        steps = self.trainer.feed.steps(1)[:SURVEYED_STEPS]
        shares = schedule.edge_shares(self.trainer.graph.host, steps)
        progress.say(
            f"Cluster batches keep {shares['edges_kept']:.1%} of their nodes' edges; "
            f"{shares['edges_reinserted']:.1%} of those are reinserted between clusters"
        )
        return shares

    def take_steps(self) -> None:
        at, recipe = self.at, self.recipe
        most = (recipe.epochs or math.inf) * len(self.trainer.feed.steps(1))
        with progress.bar("Training", min(most, recipe.max_steps or most) - at.steps) as advance:
            while at.epochs != recipe.epochs and at.steps != recipe.max_steps:
                if at.valid and not at.within and 0 < recipe.patience <= at.epochs - at.best_epoch:
                    progress.say(f"Stopping early: no gain since epoch {at.best_epoch}")
                    return
                steps = self.trainer.feed.steps(at.epochs + 1)[at.within :]
                allowed = steps[: recipe.max_steps and recipe.max_steps - at.steps]
                started = time.perf_counter()
                for share, batch in self.trainer.feed.batches(allowed, at.steps):
                    loss, spent = self.trainer.gradients(share, batch)
                    del batch
                    started = self.update(loss, spent, share.total, started)
                    advance(1)
                self.require(self.read_loss())
                if len(allowed) == len(steps):
                    self.close_epoch()

    def update(
        self, loss: Awaited, spent: list[dict[str, float]], count: int, started: float
    ) -> float:
        """Finish a step of `count` examples. Returns the time at which the next one starts."""
        self.require(self.read_loss())
        at, seconds = self.at, time.perf_counter() - started
        # This loss proves the weights as they are before this update, so now they are saved.
        if at.epochs and not at.within and not at.valid and math.isfinite(loss):
            with self.changing():
                self.keeper.keep(at.epochs)
        if self.savable and self.keeper.is_due(self.interval) and math.isfinite(loss):
            self.save()
        with self.changing():
            started = time.perf_counter()
            self.trainer.update()
            seconds += time.perf_counter() - started
            self.durations.append(seconds)
            self.unread, at.steps, at.within = (loss, count), at.steps + 1, at.within + 1
            at.charge([{"steps": 1, **each} for each in spent])
            sums = {name: sum(each[name] for each in spent) for name in spent[0]}
            sums.update({name: sums[name] / group.size() for name in TIMES})
            sums.update(loss=0, examples=count, seconds=seconds)
            at.sums = {name: value + at.sums.get(name, 0) for name, value in sums.items()}
        self.keeper.show()
        return time.perf_counter()

    def read_loss(self) -> bool:
        """Count the last step's loss, and say whether it is finite.

        A loss is read a step late, so that a GPU has the next step to do while the host waits.
        """
        if self.unread:
            with self.trainer.meter.timed("compute"):
                loss, count = float(self.unread[0]), self.unread[1]
            with self.changing():
                self.unread = None
                self.at.note_loss(loss)
                self.at.sums["loss"] += loss * count
        return math.isfinite(self.at.loss)

    def close_epoch(self) -> None:
        at, sums = self.at, self.at.sums
        line: dict[str, Any] = {
            "epoch": at.epochs + 1,
            "steps": at.steps,
            "loss": sums["loss"] / max(sums["examples"], 1),
            "seconds": sums["seconds"],
            "time": {name: sums[name] for name in TIMES},
            "traffic": {name: int(sums[name]) for name in TRAFFIC},
        }
        if "valid" in self.splits:
            for name, values in self.evaluate("valid")[0].items():
                line[name] = line[name] | values if name in line else values
        with self.changing():
            at.epochs, at.within, at.sums = at.epochs + 1, 0, {}
            at.history.append(line)
            if "valid" in line and (not at.valid or merit(line["valid"]) > merit(at.valid)):
                at.valid = line["valid"]
                self.keeper.keep(at.epochs)
        self.keeper.show()
        if time.monotonic() - self.reported > REPORT_INTERVAL:
            self.reported = time.monotonic()
            scores = (f", valid {k} {v:.4f}" for k, v in line.get("valid", {}).items())
            progress.say(f"Epoch {at.epochs}: loss {line['loss']:.4f}" + "".join(scores))

    def evaluate(self, split: str) -> tuple[dict[str, Any], pa.Table | None]:
        """Its part of a line of the metrics file, and its breakdown."""
        started = time.perf_counter()
        metrics, smoothness, fetched, seconds, breakdown = self.trainer.evaluate(split)
        self.require(math.isfinite(metrics["loss"]))
        self.at.charge([{"evaluation": each} for each in seconds])
        return {
            split: metrics,
            **({"smoothness": smoothness} if smoothness else {}),
            "time": {"evaluation": time.perf_counter() - started},
            "traffic": {"evaluation_bytes": fetched},
        }, breakdown

    @contextmanager
    def changing(self) -> Iterator[None]:
        """If this is interrupted, the position and the weights may disagree, and are not saved."""
        self.savable = False
        yield
        self.savable = True

    def save(self) -> None:
        if self.durations:
            self.at.step_ms = 1000 * statistics.median(self.durations)
        self.at.seconds = time.monotonic() - self.started
        self.keeper.save()

    def is_sound(self) -> bool:
        return all(weights.isfinite().all() for weights in self.trainer.model.parameters())

    def require(self, finite: bool) -> None:
        if finite:
            return
        # The launcher stops every worker at the first error, so the model is saved before it.
        self.savable = False
        self.keeper.publish()
        group.wait()
        saved = f"The model of epoch {self.at.best_epoch}" if self.keeper.kept else "No model"
        raise RunError(
            f"The loss is not finite after {self.at.steps} steps, so training stopped. "
            f"{saved} is kept in {self.keeper.folder}. Try a lower --lr, or --layer-norm."
        )
