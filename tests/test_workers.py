"""Real Ray actors, under DDP."""

import ipaddress
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
import torch
from failing_job import FailingJob
from graphs import assert_same_run

import distgnn
from distgnn import RunError, UserError
from distgnn.nn.layers import GCNLayer, SAGELayer

SMALL = {"hidden": 16, "dropout": 0.5, "lr": 0.01, "device": "cpu"}


def trained(store, run, workers, **options):
    distgnn.train(store, run, workers=workers, **options, **SMALL)
    return run


def own_model():
    """Workers cannot import this class, as they could not one of a notebook."""

    class Net(torch.nn.Module):
        def __init__(self, inputs, hidden, outputs, dropout):
            super().__init__()
            self.first, self.last = GCNLayer(inputs, hidden), SAGELayer(hidden, outputs)
            self.unused = torch.nn.Linear(1, 1)

        def forward(self, blocks, x):
            return self.last(blocks[1], self.first(blocks[0], x).relu())

    return Net


CLUSTERS = {"model": "gat", "sampler": "cluster", "clusters_per_batch": 3}


@pytest.mark.parametrize(
    ("graph", "workers", "options"),
    [
        ("store", 3, {"model": own_model(), "fanout": "3,2", "batch_size": 41}),
        ("weighted", 5, CLUSTERS),
        pytest.param("store", 8, CLUSTERS, marks=pytest.mark.trial),
    ],
    ids=["own model", "more workers than shards", "eight workers"],
)
def test_any_number_of_workers_gives_the_same_model(graph, request, tmp_path, workers, options):
    store = request.getfixturevalue(graph)
    expected = trained(store, tmp_path / "1", 1, epochs=4, **options)
    assert_same_run(trained(store, tmp_path / "many", workers, epochs=4, **options), expected)


@contextmanager
def running(store, run, *flags):
    """An endless two-worker job, once it trains, with its processes. None may outlive it."""
    options = "--workers 2 --hidden 16 --epochs 1000000 --patience 0 --device cpu"
    command = [sys.executable, "-m", "distgnn", "train", store, "--out", run, *options.split()]
    command += flags
    with (run.parent / "stderr").open("w") as errors:
        job, family = subprocess.Popen(command, stderr=errors), []
    try:
        deadline = time.monotonic() + 180
        while not (run / "model.safetensors").exists():
            assert job.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.1)
        family = psutil.Process(job.pid).children(recursive=True)
        yield job, family
        job.wait(60)
        deadline = time.monotonic() + 30
        while (left := alive(family)) and time.monotonic() < deadline:
            time.sleep(0.1)
        assert not left
    finally:
        for process in [job, *alive(family)]:
            process.kill()


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] if process.status() != psutil.STATUS_ZOMBIE else []
    return found


def test_ray_keeps_to_loopback_and_ctrl_c_stops_everything(store, tmp_path):
    with running(store, tmp_path / "run") as (job, family):
        sockets = [entry for process in alive(family) for entry in process.net_connections("inet")]
        ends = {end.ip for entry in sockets for end in (entry.laddr, entry.raddr) if end}
        assert len(sockets) > 10
        assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in ends), (
            ends
        )
        # The dashboard's head process is the one that asks cloud metadata services.
        assert not any("dashboard.py" in " ".join(p.cmdline()) for p in alive(family))
        with pytest.raises(UserError, match="Another job is writing"):
            distgnn.train(store, tmp_path / "run", overwrite=True)
        job.send_signal(signal.SIGINT)
    assert job.returncode == 130
    assert (tmp_path / "stderr").read_text().endswith("same command resumes the run.\n")
    assert distgnn.predict(tmp_path / "run", tmp_path / "out.parquet")["nodes"] == 300


def test_a_killed_launcher_leaves_no_process(store, tmp_path):
    with running(store, tmp_path / "run") as (job, _):
        job.kill()
    assert job.returncode == -signal.SIGKILL


def test_a_killed_worker_is_named_when_no_restart_is_left(store, tmp_path):
    with running(store, tmp_path / "run", "--max-restarts=0") as (job, family):
        workers = [p for p in alive(family) if "ray::Worker" in " ".join(p.cmdline())]
        workers[-1].kill()
    assert job.returncode == 1
    assert "died. It may have been killed" in (tmp_path / "stderr").read_text().splitlines()[-1]


def test_the_error_of_one_rank_is_shown_and_not_retried(store, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("distgnn.launch.launcher.Training", FailingJob)
    with pytest.raises(RunError, match="Worker 1 failed: ZeroDivisionError: only on rank 1"):
        distgnn.train(store, tmp_path / "run", workers=2, **SMALL)
    assert "Restart" not in capsys.readouterr().err


def test_more_workers_or_gpus_than_there_are_is_refused(store, tmp_path):
    with pytest.raises(UserError, match=r"--workers 100000 is too many: .* cores"):
        distgnn.train(store, tmp_path / "run", workers=100_000)
    with pytest.raises(UserError, match="a GPU for each worker"):
        distgnn.train(store, tmp_path / "run", device="cuda", workers=torch.cuda.device_count() + 1)
