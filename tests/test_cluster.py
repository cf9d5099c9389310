"""A real Ray cluster of three nodes on loopback, and real torchrun. The tests share the cluster."""

import json
import socket
import subprocess
import sys
import time

import pytest
from cluster import Cluster, workers_of
from graphs import assert_same_predictions, assert_same_run

import distgnn
from distgnn import UserError
from distgnn.options import flag

OPTIONS = {"hidden": 16, "batch_size": 20, "patience": 0, "sampler": "labor"}
FLAGS = [f"{flag(name)}={value}" for name, value in OPTIONS.items()]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, cache):
    with Cluster(tmp_path_factory.mktemp("cluster"), cpus=1) as started:
        yield started


def test_a_submitted_job_on_three_hosts_equals_one_worker(cluster, store, tmp_path):
    def submit(*words):
        words = ["distgnn", "submit", "--address", cluster.url, "--json", "--", *words]
        done = cluster.run([*words, "--workers=3", "--memory=18kB"])
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), done.stderr

    one, many = tmp_path / "one", tmp_path / "many"
    distgnn.train(store, one, epochs=3, **OPTIONS)
    distgnn.predict(one, one / "out.parquet")
    result, log = submit("train", store, "--out", many, "--epochs=3", *FLAGS)
    submit("predict", many, "--out", many / "out.parquet")
    assert_same_run(many, one)
    assert_same_predictions(many / "out.parquet", one / "out.parquet")
    assert result["traffic"]["remote_rows"] > 0
    assert log.index("Host 2 (") < log.index("Epoch 1")
    sizes = [sum(p.stat().st_size for p in c.glob("stores/*/features")) for c in cluster.caches]
    assert sum(sizes) == 300 * 12 * 4
    assert max(sizes) < sum(sizes) / 2


@pytest.mark.parametrize(
    ("words", "env", "message"),
    [
        (["--workers=4", "--wait=0"], {}, "room for 3 workers of 1 CPU, not 4"),
        (["--device=cuda", "--wait=0"], {}, "the cluster has 0, not 1"),
        ([], {"RAY_AUTH_TOKEN": "0" * 64}, "wants its own token"),
    ],
    ids=["workers", "gpus", "token"],
)
def test_what_the_cluster_lacks_is_named(cluster, store, tmp_path, words, env, message):
    train = ["distgnn", "train", store, "--out", tmp_path / "run", "--address", cluster.address]
    done = cluster.run([*train, *words], env=env, timeout=60)
    assert done.returncode == 2
    assert message in done.stderr.splitlines()[-1]
    assert not (tmp_path / "run").exists()


def test_a_wrong_address_or_store_is_named(store, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*closed.getsockname())
        for folder, given, message in [
            (store, address, "No Ray cluster answers"),
            (store, f"http://{address}", "use `distgnn submit"),
            (tmp_path / "missing", address, "missing does not exist"),
        ]:
            with pytest.raises(UserError, match=message):
                distgnn.train(folder, tmp_path / "run", address=given)


def test_a_run_outlives_its_driver_a_worker_and_a_host(cluster, store, tmp_path):
    """It comes last, since the host stays away."""
    run, log = tmp_path / "run", tmp_path / "log"
    words = ["distgnn", "train", store, "--out", run, "--address=auto", "--workers=3", *FLAGS]
    words += ["--epochs=25", "--memory=24kB", "--checkpoint-seconds=0", "--wait=0"]

    def wait_until(done):
        deadline = time.monotonic() + 90
        while not done():
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)

    def progress_beyond(text, count):
        wait_until(lambda: log.read_text().count(text) == count)
        seen = set(run.glob("checkpoint-*"))
        wait_until(lambda: set(run.glob("checkpoint-*")) - seen)

    with log.open("a") as errors:
        driver = cluster.popen(words, stderr=errors)
        progress_beyond("Host 0", 1)
        driver.kill()
        wait_until(lambda: not workers_of(cluster, range(3)))
        driver = cluster.popen(words, stderr=errors)
    progress_beyond("Host 0", 2)
    workers_of(cluster, [1])[0].kill()
    progress_beyond("Host 0", 3)
    cluster.kill_host(0)
    assert driver.wait(180) == 0, log.read_text()
    distgnn.train(store, tmp_path / "unbroken", epochs=25, **OPTIONS)
    assert_same_run(run, tmp_path / "unbroken")
    assert log.read_text().count("Resuming after step") == 3
    assert "Going on with 2 of 3 workers" in log.read_text()
    wait_until(lambda: not workers_of(cluster, range(3)))


def test_torchrun_equals_one_worker(store, tmp_path):
    # torchrun listens on every interface, so it gets a network of its own.
    apart = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "sh"]
    if subprocess.run(["env", *apart, "true"], capture_output=True).returncode:
        pytest.skip("no network namespace can be made")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    words = ["-m", "distgnn", "train", store, "--out", tmp_path / "two", "--epochs=3", "--json"]
    printed = subprocess.check_output(
        [*apart, *launch, "--master-addr=127.0.0.1", *words, *FLAGS], timeout=120
    )
    assert json.loads(printed)["workers"] == 2
    distgnn.train(store, tmp_path / "one", epochs=3, **OPTIONS)
    assert_same_run(tmp_path / "two", tmp_path / "one")
