"""The training loop: epochs, validation, early stopping and the run's result."""

import itertools
import math
import statistics
import time
from pathlib import Path
from typing import Any

import torch

from distgnn import progress
from distgnn.errors import RunError
from distgnn.sampling import schedule
from distgnn.sampling.schedule import Step
from distgnn.store.format import Store
from distgnn.store.graph import Graph
from distgnn.training import cores, group, run
from distgnn.training.options import Recipe
from distgnn.training.trainer import Trainer
from distgnn.training.weights import SAVE_INTERVAL, Kept

SURVEYED_STEPS = 100
"""The cluster batches on which the share of edges kept is measured."""
REPORT_INTERVAL = 1.0
"""Seconds between the lines printed about epochs. The metrics file has them all."""


def train(
    store: Store, recipe: Recipe, folder: Path, threads: int | None, device: str
) -> dict[str, Any]:
    """Train as one worker of the current process group, or alone, and return the result."""
    with cores.computing(threads, group.size()), torch.enable_grad():
        trainer = Trainer(Graph.open(store), recipe, torch.device(device))
        splits = [name for name in ("valid", "test") if store.manifest.splits[name]]
        loop = _Loop(trainer, folder, splits if recipe.evaluate else [])
        try:
            return {**loop.run(), "workers": group.size(), "device": device}
        finally:
            loop.kept.save()


class _Loop:
    def __init__(self, trainer: Trainer, folder: Path, splits: list[str]) -> None:
        self.trainer, self.folder, self.splits = trainer, folder, splits
        self.kept = Kept(folder)
        self.metrics: dict[str, dict[str, float]] = {}
        self.durations: list[float] = []
        self.loss, self.reported = math.nan, -math.inf

    def run(self) -> dict[str, Any]:
        trainer, recipe, started = self.trainer, self.trainer.recipe, time.perf_counter()
        shares = self.survey() if recipe.sampler == "cluster" else {}
        most = (recipe.epochs or math.inf) * len(trainer.steps(1))
        with progress.bar("Training", min(most, recipe.max_steps or most)) as self.advance:
            for epoch in itertools.count(1):
                steps = trainer.steps(epoch)
                if recipe.max_steps:
                    steps = steps[: recipe.max_steps - len(self.durations)]
                self.report(epoch=epoch, **self.epoch(epoch, steps), **self.validate(epoch))
                self.kept.save(SAVE_INTERVAL)
                if epoch == recipe.epochs or len(self.durations) == recipe.max_steps:
                    break
                if self.metrics and 0 < recipe.patience <= epoch - self.kept.epoch:
                    progress.say(f"Stopping early: no gain since epoch {self.kept.epoch}")
                    break
        if not self.metrics:
            self.require_finite(sum(float(p.detach().sum()) for p in trainer.model.parameters()))
            self.kept.keep(trainer.model, epoch)
        self.kept.save()
        trainer.model.load_state_dict(self.kept.state)
        if "test" in self.splits:
            self.metrics["test"] = self.evaluate("test")
            self.log(epoch=self.kept.epoch, test=self.metrics["test"])
        return {
            "steps": len(self.durations),
            "epochs": epoch,
            "best_epoch": self.kept.epoch,
            "loss": self.loss,
            "step_ms": 1000 * statistics.median(self.durations),
            "seconds": time.perf_counter() - started,
            "metrics": self.metrics,
            **shares,
        }

    def survey(self) -> dict[str, float]:
        shares = schedule.edge_shares(self.trainer.graph, self.trainer.steps(1)[:SURVEYED_STEPS])
        progress.say(
            f"Cluster batches keep {shares['edges_kept']:.1%} of their nodes' edges; "
            f"{shares['edges_reinserted']:.1%} of those are reinserted between clusters"
        )
        return shares

    def epoch(self, epoch: int, steps: list[Step]) -> dict[str, Any]:
        trainer, losses = self.trainer, list[float]()
        for step, inside in schedule.with_masks(trainer.graph, steps):
            started = time.perf_counter()
            self.loss = trainer.gradients(step.seeds, len(self.durations), inside)
            self.require_finite(self.loss)
            # With no validation, this is the first proof that the last epoch's weights are sound.
            if epoch > 1 and not losses and not self.metrics:
                self.kept.keep(trainer.model, epoch - 1)
                self.kept.save(SAVE_INTERVAL)
            trainer.optimiser.step()
            self.durations.append(time.perf_counter() - started)
            losses.append(self.loss)
            self.advance(1)
        return {
            "steps": len(self.durations),
            "loss": statistics.fmean(losses, [len(step.seeds) for step in steps]),
            "seconds": sum(self.durations[-len(steps) :]),
        }

    def validate(self, epoch: int) -> dict[str, Any]:
        if "valid" not in self.splits:
            return {}
        metrics, merit = self.evaluate("valid"), self.trainer.task.merit
        if not self.metrics or merit(metrics) > merit(self.metrics["valid"]):
            self.metrics["valid"] = metrics
            self.kept.keep(self.trainer.model, epoch)
        return {"valid": metrics}

    def evaluate(self, split: str) -> dict[str, float]:
        metrics = self.trainer.evaluate(split)
        self.require_finite(metrics["loss"])
        return metrics

    def report(self, **record: Any) -> None:
        self.log(**record)
        if time.monotonic() - self.reported > REPORT_INTERVAL:
            self.reported = time.monotonic()
            scores = (f", valid {k} {v:.4f}" for k, v in record.get("valid", {}).items())
            progress.say(f"Epoch {record['epoch']}: loss {record['loss']:.4f}" + "".join(scores))

    def log(self, **record: Any) -> None:
        if group.rank() == 0:
            run.log(self.folder, **record)

    def require_finite(self, value: float) -> None:
        if math.isfinite(value):
            return
        # The launcher stops every worker at the first error, so the model is saved before it.
        self.kept.save()
        group.wait()
        saved = f"The model of epoch {self.kept.epoch}" if self.kept.state else "No model"
        raise RunError(
            f"The loss is not finite after {len(self.durations)} steps, so training stopped. "
            f"{saved} is kept in {self.folder}. Try a lower --lr, or --layer-norm."
        )
