import dataclasses
import json
import re
import shlex
import signal
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from cluster import HEAD, Cluster
from graphs import community_tables, write_dataset

import distgnn
from distgnn.launch import cli, jobs_api, shipping
from distgnn.launch.submit import prepare
from distgnn.options import option

AWKWARD = """a b 'c' "d" $(echo e) `echo f`; g & $HOME * \\ é"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), hosts=1) as started:
        yield started


@pytest.fixture
def closed():
    """The URL of a port of ours that refuses connections."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture(autouse=True)
def laptop(tmp_path, monkeypatch, closed):
    """A user's folder and environment, with no token, and with Ray's variables set to mislead."""
    monkeypatch.chdir(tmp_path)
    for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH", "RAY_AUTH_MODE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("RAY_ADDRESS", closed)
    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", closed)


@pytest.fixture
def url(cluster, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", cluster.token)
    return cluster.url


@pytest.fixture
def command(capfd):
    """Runs the command line, and returns its status, stdout and stderr."""

    def run(*words):
        capfd.readouterr()
        return cli.main(list(map(str, words))), *capfd.readouterr()

    return run


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_the_cluster_listens_on_loopback_only(cluster):
    processes = cluster.processes(HEAD) + cluster.processes(0)
    sockets = [found for process in processes for found in process.net_connections()]
    addresses = {found.laddr.ip for found in sockets if found.status == "LISTEN"}
    assert {address.removeprefix("::ffff:") for address in addresses} == {"127.0.0.1"}


def test_a_job_gives_the_local_result_and_text_stays_text(cluster, url, command, tmp_path):
    source = write_dataset(tmp_path / AWKWARD, *community_tables())
    out = tmp_path / f"store {AWKWARD}"
    words = ["partition", source, "--out", out, "--shards", 2, "--json"]
    status, printed, log = command("submit", "--address", url, "--", *words)
    assert status == 0, log
    result = json.loads(printed)
    local = distgnn.partition(source, tmp_path / "local", shards=2)
    assert result == {"job": result["job"], "status": "succeeded", "exit_code": 0, **local}
    assert distgnn.inspect(out) == local
    assert distgnn.job("show", result["job"], address=url) == result

    headers = {"Authorization": f"Bearer {cluster.token}"}
    request = urllib.request.Request(f"{url}/api/jobs/{result['job']}", headers=headers)
    with urllib.request.urlopen(request) as response:
        record = response.read().decode()
    assert '"fingerprint"' not in log
    assert "Running entrypoint" in log and "distgnn partition" in record
    assert cluster.token not in log + record


def test_training_uses_the_shipped_config_and_a_token_file(cluster, store, tmp_path):
    write({"a b.toml": 'model = "sage"\nhidden = 8\nmax-steps = 9'})
    write({".ray/auth_token": cluster.token + "\n"})
    words = ["--config", "a b.toml", "--max-steps", 3, "--fanout", "-1,2"]
    result = distgnn.submit(
        ["train", store, "--out", tmp_path / "run", *words], address=cluster.url
    )
    local = distgnn.train(store, "local", "a b.toml", max_steps=3, fanout="-1,2")
    assert (result["steps"], result["loss"]) == (3, pytest.approx(local["loss"], rel=1e-4))
    assert distgnn.inspect("run")["recipe"] == distgnn.inspect("local")["recipe"]


def test_a_mistake_on_the_cluster_gives_the_jobs_status(url, command, tmp_path):
    words = ["inspect", tmp_path / "missing"]
    status, printed, log = command("submit", "--address", url, "--json", "--", *words)
    result = json.loads(printed)
    assert (status, result["status"], result["exit_code"]) == (2, "failed", 2)
    assert "missing does not exist" in log.splitlines()[-1]
    with pytest.raises(distgnn.UserError, match="missing does not exist") as caught:
        distgnn.job("follow", result["job"], address=url)
    assert caught.value.result == result


def test_a_detached_job_outlives_ctrl_c_and_can_be_stopped(url, command, store, tmp_path):
    words = ["train", store, "--out", tmp_path / "run", "--epochs", 10**6, "--patience", 0]
    status, printed, _ = command("submit", "--address", url, "--detach", "--", *words)
    (name,) = printed.splitlines()
    assert status == 0
    follow = [sys.executable, "-m", "distgnn", "job", "follow", name, "--address", url]
    with subprocess.Popen(follow, stderr=subprocess.PIPE, text=True) as follower:
        next(line for line in follower.stderr if "Running entrypoint" in line)
        follower.send_signal(signal.SIGINT)
        advice = re.search(r"distgnn (job stop .*)", follower.stderr.read())[1]
    assert follower.returncode == 130
    assert distgnn.job("show", name, address=url) == {"job": name, "status": "running"}
    status, printed, _ = command(*shlex.split(advice), "--json")
    assert (status, json.loads(printed)["status"]) == (0, "stopped")
    assert command("job", "follow", name, "--address", url)[0] == 143


def test_actors_import_the_shipped_model_and_nothing_else_travels(cluster, url, tmp_path):
    driver = """
import json, os, pathlib, ray

@ray.remote(num_cpus=1)
class Actor:
    def look(self):
        from mine.nets import WIDTH
        names = [str(path) for path in pathlib.Path().rglob("*") if path.is_file()]
        return {"width": WIDTH, "files": names, "cache": os.environ["DISTGNN_CACHE"]}

ray.init(address="auto")
print(json.dumps(ray.get(Actor.remote().look.remote())))
"""
    shipped = {
        "mine/.gitignore": "*",
        "mine/__init__.py": "",
        "mine/nets.py": "from mine.venv.sizes import WIDTH",
        "mine/venv/sizes.py": "WIDTH = 7",
    }
    write({**shipped, "notes.txt": "", "mine/__pycache__/old.pyc": ""})
    _, files = prepare(["train", "/s", "--out", "/r", "--model", "mine.nets:build"])
    shipping.pack(files, tmp_path / "files.zip")
    with jobs_api.connect(url) as client:
        entrypoint = shlex.join(["python", "-c", driver])
        client.call(jobs_api.start, "shipping", entrypoint, tmp_path / "files.zip")
    seen = distgnn.job("follow", "shipping", address=url)
    assert (seen["width"], seen["cache"]) == (7, str(cluster.caches[0]))
    assert {name for name in seen["files"] if ".cpython" not in name} == set(shipped)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({}, "missing or wrong"),
        ({"RAY_AUTH_TOKEN": "not-the-secret"}, "missing or wrong"),
        ({"RAY_AUTH_TOKEN": "not-the-secret\nat all"}, "cannot be sent"),
        ({"RAY_AUTH_TOKEN_PATH": "missing"}, "RAY_AUTH_TOKEN_PATH"),
    ],
)
def test_a_bad_token_is_one_line(cluster, command, monkeypatch, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    status, printed, errors = command("submit", "--address", cluster.url, "--", "inspect", "/s")
    assert (status, printed, len(errors.splitlines())) == (2, "", 1), errors
    assert message in errors and "not-the-secret" not in errors


def test_a_bad_address_or_id_is_one_line(cluster, url, closed, command, monkeypatch):
    for address, message in [
        (url, "There is no job nothing"),
        (closed, "No Ray Jobs API answers"),
        (f"http://{cluster.address}", "No Ray Jobs API answers"),
    ]:
        status, printed, errors = command("job", "stop", "nothing", "--address", address)
        assert (status, printed, len(errors.splitlines())) == (2, "", 1), errors
        assert message in errors


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("submit -- inspect /s", "--address must be the URL"),
        ("submit --address head:6379 -- inspect /s", "--address must be the URL"),
        ("submit --address URL -- trian /s", "one of demo, generate"),
        ("submit --address URL -- submit -- inspect /s", "one of demo, generate"),
        ("submit --address URL -- train /s", "required: --out"),
        ("submit --address URL -- train /s --out /r --epoch 3", "unrecognized arguments"),
        ("submit --address URL -- train /s --out /r --dropout 1", "less than 1"),
        ("submit --address URL -- train /s --out /r --model mlp", "--model"),
        ("submit --address URL -- train /s --out /r --config typo.yaml", "Did you mean 'epochs'"),
        ("submit --address URL -- train /s --out /r --config no.yaml", "cannot be read"),
        ("submit --address URL -- predict /r --out /p.csv", "FILE.parquet or FILE.arrow"),
        ("submit --address URL -- train s --out /r", "'s' is relative"),
        ("submit --address URL -- train s3://b/s --out ~/r", "'~/r' is relative"),
        ("submit --address URL -- partition /g --out /s --nodes n.csv", "'n.csv' is relative"),
        ("submit --address URL -- predict /r --out /p --store s", "'s' is relative"),
        ("submit --address URL --files no.py -- inspect /s", "no.py cannot be shipped"),
        ("submit --address URL --files big -- inspect /s", "Ray accepts 100"),
        ("job show ../version --address URL", "is not a job's id"),
    ],
)
def test_a_mistake_is_found_before_anything_is_sent(closed, command, words, message):
    write({"typo.yaml": "epoch: 3"})
    with Path("big").open("wb") as big:
        big.truncate(shipping.LIMIT)
    status, printed, errors = command(*words.replace("URL", closed).split())
    assert (status, printed, len(errors.splitlines())) == (2, "", 1)
    assert message in errors


def test_what_is_shipped_and_where_it_lands(tmp_path, monkeypatch):
    write({"far/a.yaml": "model: net:build", "far/b.py": "", "here/b.py": ""})
    write({"here/net.py": "", "here/lib/c.py": "", "here/lib/d.py": ""})
    monkeypatch.chdir("here")
    Path("lib/loop").symlink_to(".")
    words = ["train", "gs://b/s", "--out", "s3://b/r", "--config", "../far/a.yaml"]
    sent, files = prepare(words, ["lib", "../far/b.py"])
    config = cli.read(sent[1:])["config"]
    assert {name: str(path.resolve().relative_to(tmp_path)) for name, path in files.items()} == {
        config: "far/a.yaml",
        "b.py": "far/b.py",
        **{name: f"here/{name}" for name in ("net.py", "lib/c.py", "lib/d.py")},
    }
    with pytest.raises(distgnn.UserError, match=r"both be shipped as b\.py"):
        prepare(words, ["b.py", "../far/b.py"])


def test_a_job_joins_the_cluster_that_it_is_sent_to(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Options:
        address: str | None = option(None, "")

    train = next(entry for entry in cli.COMMANDS if entry.verb is distgnn.train)
    assert "--address=auto" not in prepare(["partition", "/g", "--out", "/s"])[0]
    monkeypatch.setattr(cli, "COMMANDS", [train._replace(options=Options)])
    write({"a.yaml": "address: b:2"})
    for words, address in [("", "auto"), ("--address a:1", "a:1"), ("--config a.yaml", "b:2")]:
        sent, _ = prepare(["train", "/s", "--out", "/r", *words.split()])
        assert cli.read(sent[1:])["address"] == address


def test_the_submitted_commands_in_the_docs_are_accepted():
    page = (Path(__file__).parents[1] / "docs/submit.md").read_text().replace("\\\n", "")
    examples = re.findall(r"^distgnn submit .* -- (.*)", page, re.MULTILINE)
    write({"recipe.toml": ""})
    assert len(examples) > 1
    for example in examples:
        assert prepare(shlex.split(example))[0][1] == example.split()[0]
