"""What a run records as it goes: events, read with TensorBoard's own reader, and workers' times."""

import json

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import distgnn
from distgnn import group, meter
from distgnn.training import board, checkpoint
from distgnn.training.trainer import Trainer

SMALL = {"hidden": 8, "batch_size": 60, "device": "cpu"}


def points(run):
    reader = EventAccumulator(str(run), tensor_size_guidance={"scalars": 0}).Reload()
    found = {
        tag: [(event.step, event.tensor_proto.float_val[0]) for event in reader.Tensors(tag)]
        for tag in reader.Tags()["tensors"]
    }
    return {tag: values for tag, values in found.items() if values}


def assert_shows(run):
    found = points(run)
    *lines, test = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    for tag, value in {
        "train/loss": lambda line: line["loss"],
        "valid/accuracy": lambda line: line["valid"]["accuracy"],
        "smoothness/layer_2": lambda line: line["smoothness"][1],
        "time/compute": lambda line: line["time"]["compute"],
    }.items():
        assert found[tag] == [(line["epoch"], pytest.approx(value(line))) for line in lines]
    assert found["test/accuracy"] == [(0, pytest.approx(test["test"]["accuracy"]))]
    result = distgnn.inspect(run)
    assert [step for step, _ in found["train/step_loss"]] == [*range(1, result["steps"] + 1)]
    assert found["train/step_loss"][-1][1] == pytest.approx(result["loss"])


def test_events_are_live_and_neither_stale_nor_doubled(store, tmp_path, monkeypatch):
    monkeypatch.setattr(board, "ON_DISK", 0)
    monkeypatch.setattr(checkpoint, "LOSS_INTERVAL", 0)
    seen, usual = [], Trainer.evaluate

    def evaluate(*args):
        seen.append(len(points(tmp_path).get("train/loss", ())))
        return usual(*args)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "evaluate", evaluate)
        distgnn.train(store, tmp_path, **SMALL, max_steps=5)
    assert seen == [0, 1, 2]
    assert_shows(tmp_path)
    for options in ({"epochs": 4}, {"epochs": 2, "seed": 1, "overwrite": True}):
        distgnn.train(store, tmp_path, **SMALL, **options)
        assert_shows(tmp_path)
        assert len(list(tmp_path.glob("events.*"))) == 1


def test_the_losses_of_steps_are_bounded_in_rate_and_number(monkeypatch):
    position = checkpoint.Position()
    for position.steps in range(1, 20_000):
        monkeypatch.setattr(checkpoint.time, "time", lambda: position.steps / 2)
        position.note_loss(0.5)
    steps = [step for step, *_ in position.losses]
    assert steps[0] == 1 and steps[-1] - steps[-2] == 4 and len(steps) <= checkpoint.LOSSES


def test_a_workers_times_survive_a_resume(store, tmp_path):
    distgnn.train(store, tmp_path, **SMALL, epochs=2)
    result = distgnn.train(store, tmp_path, **SMALL, epochs=3)
    (worker,) = result["by_worker"]
    assert worker["steps"] == result["steps"]
    assert 0 < worker["time"].pop("evaluation") <= result["time"].pop("evaluation")
    assert worker["time"] == pytest.approx(result["time"])


def test_each_worker_keeps_its_own_row_when_their_number_changes(monkeypatch):
    monkeypatch.setattr(group, "size", lambda: 2)
    monkeypatch.setattr(group, "rank", lambda: 1)
    monkeypatch.setattr(group, "total", lambda values: np.add(values, [1, 2, 0, 0]).tolist())
    position = checkpoint.Position()
    position.charge([{"a": 10, "b": 20}])
    position.charge(meter.of_all({"a": 3, "b": 4}))
    position.charge([{"a": 100}])
    assert position.by_worker == [{"a": 111, "b": 22}, {"a": 3, "b": 4}]
