"""A run that is stopped and started again ends as an unbroken one does."""

import itertools

import pytest
from graphs import assert_same_run, community_tables, outcome

import distgnn
from distgnn import UserError
from distgnn.training import checkpoint
from distgnn.training.trainer import Trainer

SMALL = {"hidden": 16, "lr": 0.02, "batch_size": 30, "device": "cpu", "epochs": 5}


class Killed(BaseException):
    pass


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def unbroken(store, tmp_path):
    def train(**options):
        distgnn.train(store, tmp_path / "unbroken", **{**SMALL, **options}, overwrite=True)
        return tmp_path / "unbroken"

    return train


def interrupt(store, run, method, call, **options):
    """Stop a run just after a `call` of one of the trainer's methods."""
    usual, calls = getattr(Trainer, method), itertools.count(1)

    def failing(*args):
        result = usual(*args)
        if next(calls) == call:
            raise Killed
        return result

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Trainer, method, failing)
        distgnn.train(store, run, **{**SMALL, **options})


def saved(run):
    return sorted(run.glob("checkpoint-*"))


@pytest.mark.parametrize(
    "options",
    [
        {"model": "gat"},
        {"sampler": "cluster", "clusters_per_batch": 6},
        {"no_eval": True},
        {"task": "link", "batch_norm": True, "batch_size": 190},
    ],
    ids=str,
)
def test_stopping_anywhere_changes_nothing(store, run, unbroken, options, capsys):
    stops = [("gradients", 3), ("update", 2), ("gradients", 6), ("update", 4), ("gradients", 2)]
    stops += [] if "no_eval" in options else [("evaluate", 1), ("evaluate", 2)]
    for method, call in stops:
        interrupt(store, run, method, call, **options)
    capsys.readouterr()
    distgnn.train(store, run, **SMALL | options)
    assert "Resuming after step" in capsys.readouterr().err
    assert_same_run(run, unbroken(**options))
    assert len(saved(run)) == 2


def test_checkpoints_are_taken_by_time_and_by_epoch(store, run, tmp_path, monkeypatch):
    # An update that is cut short is not followed by a checkpoint, as after a kill.
    interrupt(store, run, "update", 3, checkpoint_seconds=0)
    assert [path.name[-14:-12] for path in saved(run)] == ["01", "02"]
    monkeypatch.setattr(checkpoint, "SHORTEST_INTERVAL", 0)
    monkeypatch.setattr(checkpoint, "OVERHEAD", 1e9)
    interrupt(store, tmp_path / "epochs", "update", 10, batch_size=50)
    assert [path.name[-14:-12] for path in saved(tmp_path / "epochs")] == ["06", "09"]


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(store, run, unbroken, damage, capsys):
    interrupt(store, run, "update", 12, checkpoint_seconds=0)
    data = bytearray(saved(run)[-1].read_bytes())
    data[len(data) // 2] ^= damage == "flipped"
    saved(run)[-1].write_bytes(data[: {"cut": -9, "empty": 0}.get(damage)])
    (run / ".checkpoint-0000000012.safetensors.77.partial").write_bytes(b"killed while saving")
    distgnn.train(store, run, **SMALL)
    assert "is damaged, and is passed over\nResuming after step 10" in capsys.readouterr().err
    assert_same_run(run, unbroken())
    assert not list(run.glob(".*"))


@pytest.mark.parametrize("first", [{"epochs": 2}, {"max_steps": 7}, {"patience": 1, "epochs": 3}])
def test_a_finished_run_can_go_on_for_longer(store, run, unbroken, first):
    distgnn.train(store, run, **{**SMALL, **first})
    distgnn.train(store, run, **SMALL)
    assert_same_run(run, unbroken())


def test_a_finished_run_gives_its_result_again(store, run, monkeypatch):
    result = distgnn.train(store, run, **SMALL)
    monkeypatch.setattr(Trainer, "gradients", None)
    assert distgnn.train(store, run, **SMALL, threads=1) == result


def test_other_settings_are_refused_by_name_and_nothing_is_lost(store, partition, run):
    distgnn.train(store, run, **SMALL)
    before = {path: path.read_bytes() for path in run.iterdir()}
    for change, message in [
        ({"lr": 0.1, "hidden": 8}, "--hidden 16, not 8; --lr 0.02, not 0.1"),
        ({"model": "sage"}, "--model gcn, not sage"),
        ({"fanout": "3,-1"}, "--fanout 15,10, not 3,-1"),
        ({"batch_size": 31}, "--batch-size 30, not 31"),
        ({"sampler": "cluster"}, "--sampler neighbor, not cluster"),
        ({"epochs": 2}, "in epoch 5, which is past the end"),
    ]:
        with pytest.raises(UserError, match=message):
            distgnn.train(store, run, **{**SMALL, **change})
    with pytest.raises(UserError, match="holds a run with another store"):
        distgnn.train(partition(*community_tables(seed=2)), run, **SMALL)
    assert {path: path.read_bytes() for path in run.iterdir()} == before


def test_a_model_with_no_checkpoint_is_not_trained_over(store, run):
    distgnn.train(store, run, **SMALL)
    for path in saved(run):
        path.unlink()
    with pytest.raises(UserError, match="no checkpoint to go on from"):
        distgnn.train(store, run, **{**SMALL, "epochs": 9})
    assert outcome(run)["epochs"] == 5


def test_overwriting_forgets_the_old_checkpoints(store, run, unbroken):
    distgnn.train(store, run, **SMALL, seed=4)
    interrupt(store, run, "update", 1, overwrite=True)
    distgnn.train(store, run, **SMALL)
    assert_same_run(run, unbroken())
