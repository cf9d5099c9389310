import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import distgnn
from distgnn.launch import cli

ROOT = Path(__file__).parents[1]


def command(*words, under=(), **settings):
    return subprocess.run(
        [*under, sys.executable, "-m", "distgnn", *map(str, words)],
        capture_output=True,
        text=True,
        **settings,
    )


def as_json(*words):
    done = command(*words, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_each_command_prints_one_json_object(tmp_path):
    graph, store, run, out = (tmp_path / name for name in ("a b", "store", "run", "out.parquet"))
    made = as_json("generate", "--out", graph, "--scale", 0.0005)
    described = as_json("partition", graph, "--out", store, "--shards", 2, "--clusters", 6)
    assert described == as_json("inspect", store)
    assert (described["nodes"], described["edges"]) == (made["nodes"], 2 * made["edges"])
    assert (described["shards"], described["clusters"]) == (2, 6)
    assert 0 < described["shard_cut"] < described["cluster_cut"] < 1
    result = as_json("train", store, "--out", run, "--max-steps", 3, "--fanout", "-1,2")
    assert (result["steps"], list(result["metrics"])) == (3, ["valid", "test"])
    assert result["loss"] > 0 < result["step_ms"]
    assert as_json("inspect", run)["recipe"]["fanout"] == "-1,2"
    assert (
        as_json("predict", run, "--out", out)["nodes"] == len(pq.read_table(out)) == made["nodes"]
    )


def test_a_command_that_loaded_triton_ends_quietly():
    pytest.importorskip("triton")
    code = "import triton; from distgnn.launch.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "--version"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_demo_runs_with_little_shared_memory_and_no_home_or_install_to_write_to(
    tmp_path, cache
):
    mounts = 'mount -t tmpfs -o size=64m none /dev/shm && mount --bind -o ro "$0" "$0" && exec "$@"'
    confined = ["env", "unshare", "--map-root-user", "--mount", "sh", "-c", mounts, ROOT]
    if subprocess.run([*confined, "true"], capture_output=True).returncode:
        confined = []  # The home is still tested.
    (tmp_path / "home").touch()
    # The cache falls back to this folder. What is compiled already need not be compiled again.
    (fallback := tmp_path / f"distgnn-{0 if confined else os.getuid()}").mkdir(0o700)
    passing = shutil.ignore_patterns("triton", "*.tmp*", "*.lock")  # Other tests may be compiling.
    shutil.copytree(cache / "kernels", fallback / "kernels", ignore=passing)
    (tmp_path / "launch.py").write_text("raise SystemExit('the user has a module of this name')")
    kept = {k: v for k, v in os.environ.items() if k not in ("DISTGNN_CACHE", "XDG_CACHE_HOME")}
    environment = {**kept, "HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
    done = command("demo", "--json", under=confined, env=environment, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["workers"], result["predictions"]) == (2, result["nodes"])
    assert result["metrics"]["test"]["accuracy"] > 0.4
    assert "Traceback" not in done.stderr


def test_help_imports_nothing_heavy():
    code = "import sys, distgnn.launch.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "torch", "ray", "pyarrow", "pydantic"} & set(modules)


def test_one_worker_imports_no_ray(store, tmp_path):
    code = "import sys, distgnn; distgnn.train(*sys.argv[1:], epochs=1); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, store, tmp_path], text=True)
    assert {"torch", "ray"} & set(modules.split()) == {"torch"}


def test_inspect_shows_balance_and_cuts(store, capsys):
    assert cli.main(["inspect", str(store)]) == 0
    shown = capsys.readouterr().out
    assert re.search(rf"cluster cut +{distgnn.inspect(store)['cluster_cut']:.4g}\n", shown)
    assert "balance shard train" in shown


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train STORE", "required: --out"),
        ("train STORE --out OUT --epoch 3", "unrecognized arguments: --epoch"),
        ("train STORE --out OUT --model mlp", "--model should be gcn, gat, sage, gin"),
        ("train STORE --out OUT --dropout 1", "--dropout should be less than 1"),
        ("train STORE --out OUT --lr nan", "--lr should be"),
        ("train STORE --out OUT --epochs many", "--epochs should be a valid integer"),
        ("train STORE --out OUT --fanout 5,x", "--fanout should be a valid integer"),
        ("train STORE --out OUT --fanout 5,5 --layers 3", "one for each layer"),
        ("train STORE --out OUT --fanout 5,5 --sampler full", "Leave --fanout out"),
        ("train STORE --out OUT --clusters-per-batch 4", "--sampler cluster"),
        ("train STORE --out OUT --model gat --hidden 10", "multiple of --heads 4"),
        ("train STORE --out OUT --config missing.toml", "missing.toml cannot be read"),
        ("train missing --out OUT", "missing does not exist"),
        ("partition missing --out OUT", "missing"),
        ("predict STORE --out OUT", "is not a run"),
        ("generate --out STORE", "is not empty"),
        ("generate --out OUT --scale 1e9", "out of range"),
    ],
)
def test_a_mistake_gives_status_2_and_one_message(store, tmp_path, capsys, words, message):
    names = {"STORE": str(store), "OUT": str(tmp_path / "out")}
    assert cli.main([names.get(word, word) for word in words.split()]) == 2
    out, errors = capsys.readouterr()
    assert (out, len(errors.splitlines())) == ("", 1)
    assert message in errors
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.toml", '\ufeffmodel = "sage"\r\nfanout = [4, 2]\r\nlr = 1e-2\r\nmax-steps = 9\r\n'),
        ("a.yaml", "model: sage\nfanout: 4,2\nlr: 1e-2\nmax_steps: 9\n"),
        ("a.json", '{\n\t"model": "sage", "fanout": [4, 2],\n\t"lr": 1e-2, "max_steps": 9\n}'),
    ],
)
def test_flags_override_a_config_file(store, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    words = ["train", store, "--out", tmp_path / "run", "--config", tmp_path / name]
    assert cli.main([*map(str, words), "--max-steps", "2"]) == 0
    recipe = distgnn.inspect(tmp_path / "run")["recipe"]
    assert recipe["model"] == "sage"
    assert (recipe["fanout"], recipe["lr"], recipe["max_steps"]) == ("4,2", 0.01, 2)


def test_an_unknown_key_is_an_error(store, tmp_path):
    (tmp_path / "a.yaml").write_text("epoch: 3")
    for given in ({"config": tmp_path / "a.yaml"}, {"epoch": 3}):
        with pytest.raises(distgnn.UserError, match=r"no option 'epoch'\. Did you mean 'epochs'"):
            distgnn.train(store, tmp_path / "run", **given)


def test_a_wheel_has_every_package():
    """The list is kept by hand, and an editable install works without it."""
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = (ROOT / "distgnn").glob("**/__init__.py", recurse_symlinks=True)
    assert {".".join(path.parent.relative_to(ROOT).parts) for path in folders} == set(listed)
