import importlib
import json
from pathlib import Path

import pytest


@pytest.fixture
def benchmark(store, tmp_path, monkeypatch):
    """Runs a command on the store, and returns its records and its page."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1])

    def run(name, *words):
        words = store, *words, "--out", tmp_path, "--label", "synthetic"
        assert not importlib.import_module(f"benchmarks.{name}").main(list(map(str, words)))
        records, page = ((tmp_path / f"{name}.{kind}").read_text() for kind in ("json", "md"))
        return json.loads(records), page

    return run


def test_a_comparison_keeps_earlier_results_and_names_missing_peers(benchmark, tmp_path):
    earlier = {"graph": "earlier", "threads": 1, "hardware": "", "workload": "full"}
    earlier |= {"model": "gcn", "system": "pyg", "status": "failed", "reason": "by design"}
    (tmp_path / "compare.json").write_text(
        json.dumps([earlier | {"store": {"nodes": 1, "edges": 0}}])
    )
    words = "standard", "--models", "sage", "--hidden", "16", "--steps", "2"
    (kept, ours, *peers), page = benchmark("compare", *words, "--peers", tmp_path)
    assert kept["graph"] == "earlier"
    assert len(ours["times_ms"]) == 2 and ours["edges"] > ours["rows"] > 0 < ours["peak_bytes"]
    assert [peer["status"] for peer in peers] == ["missing"] * 3
    assert "## synthetic" in page and "| missing | missing | missing |" in page


def test_scaling_hosts_hold_only_their_own_shards(benchmark):
    words = "--own-shards --workers 2 --modes weak --batch-size 8 --hidden 16 --max-steps 2"
    (run,), page = benchmark("scaling", *words.split(), "--no-eval")
    assert run["batch"] == 16 and run["estimated"] and run["efficiency"] == pytest.approx(1)
    assert run["result"]["traffic"]["remote_bytes"] > 0
    assert all(host["rows"] == host["owned"] for host in run["result"]["by_host"])
    assert "### Weak scaling" in page
