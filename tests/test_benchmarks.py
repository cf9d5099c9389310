import importlib
import json
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from cards import PLACES, running_in
from graphs import dense_adjacency, open_graph

from distgnn.sampling.sampler import block_of, compact


@pytest.fixture
def benchmark(store, tmp_path, monkeypatch):
    """Runs a command on the store, and returns its records and its page."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1])

    def run(name, *words, store=store):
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


def test_a_peer_has_our_weights_and_examples(benchmark, store, rated, molecules, tmp_path):
    from benchmarks.systems import on_gpu, ours
    from benchmarks.workloads import WORKLOADS, Job

    stores = {"edges": rated, "molecules": molecules}
    setting = {"precision": "fp32", "order": "turns"}
    for name in ("jumping", "link-dot", "walks", "edge-number", "graph-mpnn"):
        workload = WORKLOADS[name]
        (work,) = workload.works(None, {"hidden": 8, "batch_size": 16})
        ours.export_graph(folder := stores.get(workload.store, store), tmp_path)
        ours.export_steps(folder, work, 1, tmp_path)
        job = Job("", work, setting, folder, tmp_path, torch.get_num_threads(), 0, 0)
        peer, trainer = on_gpu.WithTorch(job), ours.trainer(folder, work)
        sizes = (sum(map(torch.numel, m.parameters())) for m in (peer.network, trainer.model))
        assert next(sizes) == next(sizes), name
        if work.task != "graph":  # That needs pyg-lib.
            assert next(peer._training(peer._batches(peer._schedule())))[0].isfinite(), name
        if name == "link-dot":
            (step,), graph = peer._schedule(), trainer.graph
            assert graph.indices[step["places"]].tolist() == [
                list(pair) for pair in zip(step["src"], step["dst"], strict=True)
            ]


def test_scores_come_beside_a_constant_predictor(benchmark, rated, tmp_path, capsys):
    from benchmarks import scores

    (tmp_path / scores.BITCOIN).symlink_to(rated)
    words = f". bit* --seeds 1 --stores {tmp_path} --set task=edge max-steps=1 hidden=8"
    assert not scores.main(words.split())
    assert "constant rmse" in capsys.readouterr().out


def test_a_change_to_what_is_the_default_scores_as_the_default(data, capsys):
    from benchmarks import defaults

    defaults.main([str(data), "model=gcn", "max_steps=1", "--graphs", "cora"])
    usual, same, brief = (row.split("|")[2] for row in capsys.readouterr().out.splitlines()[2:5])
    assert float(usual) == float(same) > float(brief)


def test_scaling_hosts_hold_only_their_own_shards(benchmark):
    words = "--own-shards --workers 2 --modes weak --batch-size 8 --hidden 16 --max-steps 2"
    (run,), page = benchmark("scaling", *words.split(), "--no-eval")
    assert run["batch"] == 16 and run["estimated"] and run["efficiency"] == pytest.approx(1)
    assert run["result"]["traffic"]["remote_bytes"] > 0
    assert all(host["rows"] == host["owned"] for host in run["result"]["by_host"])
    assert "### Weak scaling" in page


@pytest.mark.parametrize("sampler", ["WithTorch", "WithDGL"])
def test_the_gpu_baseline_draws_distinct_real_neighbours(sampler, benchmark, store, tmp_path):
    from benchmarks.systems import on_gpu, ours
    from benchmarks.workloads import Job, Work

    ours.export_graph(store, tmp_path)
    ours.export_steps(store, Work("sage"), 1, tmp_path)
    job = Job(
        "", Work("sage"), {"precision": "fp32"}, store, tmp_path, torch.get_num_threads(), 0, 0
    )
    peer, adjacency = getattr(on_gpu, sampler)(job), dense_adjacency(store)
    for seeds in torch.arange(40).split(20):
        nodes, blocks = peer.sample(peer.graph, seeds, [5, 2])
        assert nodes[:20].equal(seeds) and len(nodes.unique()) == len(nodes)
        for block, most in zip(blocks, [2, 5], strict=True):
            src, dst = nodes[block.adjacency.unique(dim=1)]
            assert adjacency[dst, src].all()
            assert (
                len(src)
                == block.edges
                == adjacency[nodes[: block.rows]].sum(1).clamp(max=most).sum()
            )


@pytest.mark.parametrize("place", PLACES)
def test_the_gpu_is_checked_and_timed_beside_a_named_baseline(place, benchmark, tiny, monkeypatch):
    from benchmarks import gpu

    monkeypatch.setattr(gpu, "Work", partial(gpu.Work, hidden=4, layers=1, clusters=2))
    if place == "interpreter":
        monkeypatch.setattr(gpu, "CARD", torch.device("cpu"))
        monkeypatch.setattr(gpu, "TRIAL", 1)
        monkeypatch.setattr(gpu.gpu_check, "STEPS", 1)
        monkeypatch.setattr(gpu.devices, "usable", lambda: 1)
        answers = {"get_device_name": "none", "mem_get_info": (10**9,), "synchronize": None}
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, Mock(return_value=answer))
    with running_in(place):
        records, page = benchmark("gpu", "--models", "gcn", "--epochs", "1", store=tiny)
    assert [record["passed"] for record in records if record["kind"] == "check"] == [True] * 4
    assert sum("baseline" in record for record in records) == page.count("sampler (") == 2


def test_the_gpu_check_knows_the_same_edges_under_other_numbers(benchmark, store):
    from benchmarks.gpu_check import _same_edges

    graph, nodes = open_graph(store), torch.arange(100, 130, dtype=torch.int32)
    one, same, other = (block_of(graph, nodes, graph.neighbours(nodes, 2, k)) for k in (1, 1, 2))
    assert _same_edges(one, same) and not _same_edges(one, other)
    same, other = (compact(block, graph.numbering())[0] for block in (same, other))
    assert _same_edges(one, same) and not _same_edges(one, other)
