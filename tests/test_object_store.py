"""Stores, runs and predictions on a real S3 server, SeaweedFS, on loopback."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from graphs import assert_same_predictions, assert_same_run, community_tables, write_dataset
from pyarrow import fs

import distgnn
from distgnn import UserError, locks
from distgnn.objects import locate

SMALL = {"hidden": 16, "batch_size": 30, "device": "cpu"}
PORTS = [
    f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on the PATH")
    folder, secret = tmp_path_factory.mktemp("s3"), secrets.token_hex(16)
    with ExitStack() as stack:
        free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in PORTS]
        ports = {name: held.getsockname()[1] for name, held in zip(PORTS, free, strict=True)}
    user = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": secret}]}
    (folder / "users").write_text(json.dumps({"identities": [{**user, "actions": ["Admin"]}]}))
    words = [
        *("weed", "server", "-s3", "-s3.config=users", "-s3.port.iceberg=0", "-dir=."),
        *("-ip=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"),
        *("-master.raftHashicorp", "-volume.max=100", "-volume.minFreeSpace=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        process = subprocess.Popen(words, cwd=folder, stdout=log, stderr=log)
        try:
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                patch.delenv(name)
            for name, value in environment.items():
                patch.setenv(name, value)
            deadline = time.monotonic() + 90
            while not answers(ports["s3.port"]):
                assert process.poll() is None, (folder / "log").read_text()
                assert time.monotonic() < deadline
                time.sleep(0.1)
            fs.FileSystem.from_uri("s3://data?allow_bucket_creation=true")[0].create_dir("data")
            yield
        finally:
            process.kill()
            process.wait()


def answers(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


@pytest.fixture
def prefix(server, tmp_path):
    return f"s3://data/{tmp_path.name} 100%"


def downloaded(url, folder):
    folder.mkdir()
    for entry in locate(url).iterdir():
        entry.download(folder / entry.name)
    return folder


def test_a_whole_job_in_a_bucket_equals_one_on_disk(prefix, tmp_path):
    source = write_dataset(tmp_path / "source", *community_tables(seed=21))
    described = distgnn.partition(source, f"{prefix}/store/")
    assert described == distgnn.partition(source, tmp_path / "store")
    distgnn.train(f"{prefix}/store", f"{prefix}/run", epochs=2, **SMALL)
    result = distgnn.train(f"{prefix}/store", f"{prefix}/run", epochs=4, workers=2, **SMALL)
    assert distgnn.inspect(f"{prefix}/run")["loss"] == result["loss"]
    distgnn.predict(f"{prefix}/run", f"{prefix}/run/out.parquet")
    distgnn.train(tmp_path / "store", run := tmp_path / "run", epochs=4, **SMALL)
    distgnn.predict(run, run / "out.parquet")
    copy = downloaded(f"{prefix}/run", tmp_path / "copy")
    assert_same_run(copy, run)
    assert_same_predictions(copy / "out.parquet", run / "out.parquet")
    assert len(list(copy.iterdir())) == len(list(run.iterdir()))


def test_a_store_is_replaced_only_when_asked_and_damage_is_found(prefix, tmp_path):
    first, second = (write_dataset(tmp_path / str(k), *community_tables(seed=k)) for k in (22, 23))
    distgnn.partition(first, prefix, shards=3)
    with pytest.raises(UserError, match="holds a store"):
        distgnn.partition(second, prefix)
    distgnn.partition(second, prefix, shards=2, overwrite=True)
    shard, _ = (locate(prefix) / "nodes").iterdir()
    shard.write_bytes(shard.read_bytes()[::-1])
    with pytest.raises(UserError, match="does not match its checksum"):
        distgnn.train(prefix, tmp_path / "run")
    for missing in (f"{prefix}/nothing", "s3://no-such-bucket/store"):
        with pytest.raises(UserError, match="does not exist"):
            distgnn.train(missing, tmp_path / "run")


def test_of_several_jobs_one_gets_the_lock_and_a_dead_jobs_lock_lapses(prefix, monkeypatch):
    monkeypatch.setattr(locks, "BEAT", 0.2)
    folder = locate(prefix)

    def contend(stack):
        try:
            stack.enter_context(locks.sole_writer(folder))
        except UserError as error:
            return str(error)[:22]
        return "granted"

    with ThreadPoolExecutor(4) as pool, ExitStack() as stack:
        found = sorted(pool.map(contend, [stack] * 4))
        assert found == ["Another job is writing"] * 3 + ["granted"]
    (folder / ".lock-0-dead").write_bytes(b"7 granted")
    monkeypatch.setattr(locks, "LEASE", 0.5)
    with ExitStack() as stack:
        assert contend(stack) == "granted"
    assert not list(folder.iterdir())


def test_an_object_that_goes_while_it_is_read_is_not_found(prefix, monkeypatch):
    (path := locate(prefix) / "claim").write_bytes(b"0")
    opened = path._system.open_input_stream(path.key, compression=None)
    path.unlink()
    system = SimpleNamespace(
        open_input_stream=lambda *_, **__: opened, get_file_info=path._system.get_file_info
    )
    monkeypatch.setattr(type(path), "_system", system)
    with pytest.raises(FileNotFoundError):
        path.read_bytes()


def test_wrong_credentials_are_named(prefix, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        distgnn.inspect(f"{prefix}?region=us-east-1")


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3://key:sec/ret@bucket/store", "Keep credentials out"),
        ("hdfs://host/store", "not supported"),
        ("s3://", "names no bucket"),
    ],
)
def test_an_unusable_url_is_refused_before_any_request(url, message):
    with pytest.raises(UserError, match=message) as caught:
        distgnn.inspect(url)
    assert "ret@" not in str(caught.value)
