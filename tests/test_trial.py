"""Three hosts in network namespaces, on a synthetic graph. As root: `pytest -m trial -s`.

DISTGNN_TRIAL_STORE names a store to use in place of a tenth of ogbn-products' size.
"""

import json
import os
import random
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch
from cluster import HEAD, Cluster, namespaces_work, workers_of
from graphs import assert_same_predictions, outcome

import distgnn
from distgnn.options import flag
from distgnn.store import budget
from distgnn.store.format import open_store

pytestmark = [
    pytest.mark.trial,
    pytest.mark.skipif(not namespaces_work(), reason="making namespaces takes root and iproute2"),
]
HOSTS = range(3)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, cache):
    with Cluster(tmp_path_factory.mktemp("cluster"), cpus=1, namespaces=True) as started:
        yield started


@pytest.fixture(scope="module")
def large(tmp_path_factory, cache):
    if given := os.environ.get("DISTGNN_TRIAL_STORE"):
        return Path(given).absolute()
    folder = tmp_path_factory.mktemp("large")
    distgnn.generate(folder / "graph", scale=0.1)
    distgnn.partition(folder / "graph", folder / "store", shards=6)
    return folder / "store"


def flags(**options):
    return [f"{flag(name)}={value}" for name, value in options.items()]


def resident(cluster, host):
    """The bytes of graph data that a host's worker has in memory, and all of its bytes."""
    data, everything = 0, 0
    for process in workers_of(cluster, [host]):
        with suppress(psutil.Error):
            for entry in process.memory_maps():
                name = entry.path.removeprefix(str(cluster.caches[host]))
                data += entry.rss * name.startswith(("/stores/", "/graph-"))
                everything += entry.rss
    return data, everything


def submitted(cluster, *words):
    """The job's result, and each host's peaks of `resident`."""
    job = cluster.popen(
        ["distgnn", "submit", "--json", "--address", cluster.url, "--", *words],
        stdout=subprocess.PIPE,
    )
    peaks = torch.zeros(3, 2, dtype=torch.int64)
    while job.poll() is None:
        peaks = peaks.maximum(torch.tensor([resident(cluster, host) for host in HOSTS]))
        time.sleep(0.3)
    assert job.returncode == 0
    return json.load(job.stdout), peaks


@pytest.mark.parametrize("sampler", ["neighbor", "labor", "cluster", "full"])
def test_hosts_that_hold_under_half_the_graph_equal_one_worker(cluster, large, tmp_path, sampler):
    manifest = open_store(large).manifest
    whole = budget.needed(manifest, range(manifest.nodes))
    memory, one, many = int(0.48 * whole), tmp_path / "one", tmp_path / "many"
    options = {"sampler": sampler, "max_steps": 3 if sampler == "full" else 20, "hidden": 64}
    expected = distgnn.train(large, one, **options)
    distgnn.predict(one, tmp_path / "one.parquet")
    hardware = flags(workers=3, memory=memory)
    found, peaks = submitted(cluster, "train", large, "--out", many, *hardware, *flags(**options))
    _, later = submitted(cluster, "predict", many, "--out", tmp_path / "many.parquet", *hardware)
    print(
        f"\n{sampler}: loss {found['loss']:.6f} against {expected['loss']:.6f}. "
        f"Graph {whole / 1e6:.0f} MB, budget {memory / 1e6:.0f} MB. Peak MB a host "
        f"[graph data, worker]: {(peaks // 10**6).tolist()} in training, "
        f"{(later // 10**6).tolist()} in predict. {found['traffic']} {found['time']}"
    )
    assert found["loss"] == pytest.approx(expected["loss"], rel=1e-4)
    assert_same_predictions(tmp_path / "many.parquet", tmp_path / "one.parquet", close=2e-3)
    assert [host["host"] for host in found["by_host"]] == ["host0", "host1", "host2"]
    # The slack is for the users' ids, which are mapped too.
    assert memory / 2 < peaks[:, 0].min() <= peaks.maximum(later)[:, 0].max() <= 1.03 * memory


def test_twenty_kills_end_in_the_weights_of_an_unbroken_run(cluster, store, tmp_path):
    options = flags(
        address="auto",
        workers=3,
        memory=21_000,
        hidden=16,
        batch_size=12,
        epochs=30,
        patience=0,
        checkpoint_seconds=0.2,
        max_restarts=20,
        wait=120,
    )

    def start(run):
        return cluster.popen(["distgnn", "train", store, "--out", run, *options])

    started = time.monotonic()
    assert start(tmp_path / "unbroken").wait() == 0
    duration, rng, done, runs = time.monotonic() - started, random.Random(0), Counter(), 0
    victims = rng.sample(["worker", "host", "driver"] * 7, 20)
    while victims:
        run = tmp_path / str(runs := runs + 1)
        driver = start(run)
        while victims and not ends_within(driver, rng.uniform(0, 0.7 * duration)):
            if victims[-1] == "driver":
                driver.kill()
                driver.wait()
                assert_nothing_left(cluster)
                driver = start(run)
            elif victims[-1] == "host":
                cluster.start_host(rng.choice(HOSTS))
            elif found := workers_of(cluster, HOSTS):
                rng.choice(found).kill()
            else:
                continue
            done[victims.pop()] += 1
        assert driver.wait(600) == 0
        torch.testing.assert_close(outcome(run), outcome(tmp_path / "unbroken"), atol=0, rtol=0)
        assert_nothing_left(cluster)
    print(f"\nKilled {dict(done)} in {runs} runs, of {duration:.0f} s each when unbroken")


def test_a_host_that_goes_silent_is_done_without(cluster, store, tmp_path):
    options = {"hidden": 16, "batch_size": 12, "epochs": 20, "patience": 0}
    distgnn.train(store, tmp_path / "one", **options)
    run = tmp_path / "many"
    words = ["distgnn", "train", store, "--out", run, "--address=auto", "--workers=3"]
    driver = cluster.popen([*words, *flags(**options)])
    while not (run / "model.safetensors").exists():
        assert not ends_within(driver, 0.05)
    cluster.unplug(0)
    started = time.monotonic()
    assert driver.wait(400) == 0
    print(f"\nThe run ended {time.monotonic() - started:.0f} s after the host went silent")
    torch.testing.assert_close(outcome(run), outcome(tmp_path / "one"), atol=1e-3, rtol=1e-3)
    assert distgnn.inspect(run)["workers"] == 2


def test_torchrun_finds_its_hosts_though_their_names_mean_loopback(cluster, store, tmp_path):
    options = {"hidden": 16, "epochs": 3}
    distgnn.train(store, tmp_path / "one", **options)
    train = ["-m", "distgnn", "train", store, "--out", tmp_path / "many", "--memory=26kB"]
    agents = [
        cluster.popen(
            [
                *("torchrun", "--nnodes=2", f"--node-rank={rank}"),
                *(f"--master-addr={master}", *train, *flags(**options)),
            ],
            host=rank + 1,
        )
        for rank, master in enumerate(["host1", "10.77.0.11"])
    ]
    assert [agent.wait(200) for agent in agents] == [0, 0]
    torch.testing.assert_close(*(outcome(tmp_path / n) for n in ("many", "one")), atol=1e-4, rtol=0)


def ends_within(process, seconds):
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


def assert_nothing_left(cluster):
    deadline = time.monotonic() + 30
    while True:
        left = workers_of(cluster, HOSTS) + workers_of(cluster, [HEAD], "distgnn.child")
        if not left:
            return
        assert time.monotonic() < deadline, left
        time.sleep(0.2)
