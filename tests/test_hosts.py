"""Hosts that each hold a part of the graph, against one worker that holds it all."""

import itertools

import numpy as np
import pytest
import torch
from graphs import (
    assert_same_predictions,
    assert_same_run,
    community_tables,
    open_graph,
    write_dataset,
)
from ranks import estimated_and_held, files_read, ranks

import distgnn
from distgnn import UserError
from distgnn.sampling import schedule
from distgnn.sampling.sampler import Sampler
from distgnn.store import budget
from distgnn.store.format import open_store

SMALL = {"hidden": 16, "lr": 0.01, "device": "cpu"}
THREE, TWO, FOUR = (0, 1, 1, 2), (0, 0, 1, 1), (0, 1, 2, 3)
SMALL_PIECES = {
    "distgnn.store.table.MESSAGES": 4000,
    "distgnn.store.table.WINDOW": 2000,
    "distgnn.store.placement.PIECE": 200,
    "distgnn.training.inference.PIECE": 16 * 400,
}


@pytest.fixture(scope="module")
def on_hosts(tmp_path_factory, cache):
    with ranks(tmp_path_factory.mktemp("hosts"), 4, cache / "kernels") as call:
        yield call


def memory_for(store, hosts, holding):
    """A budget in which the largest host holds its own nodes, and then so much more."""
    manifest = open_store(store).manifest
    share = max(map(hosts.count, hosts)) / len(hosts)
    ends = np.searchsorted(hosts, range(hosts[-1] + 2)) * len(manifest.shards) / len(hosts)
    ends = np.interp(ends, range(len(manifest.shards) + 1), manifest.shard_starts).astype(int)
    own = max(budget.needed(manifest, range(*pair)) for pair in itertools.pairwise(ends))
    edges, features = (1 - share) * 4 * np.array([manifest.edges, manifest.nodes * 12])
    return own + int({"some edges": edges / 8, "some rows": edges + features / 3}.get(holding, 1e9))


@pytest.mark.parametrize(
    ("hosts", "holding", "options"),
    [
        (THREE, "some edges", {"model": "gcn", "fanout": "3,2,2", "batch_size": 41}),
        (FOUR, "some rows", {"model": "gat", "fanout": "3,2", "layer_norm": True}),
        (FOUR, "some edges", {"model": "sage", "sampler": "labor", "fanout": "3,3"}),
        (THREE, "some edges", {"model": "gat", "sampler": "cluster", "clusters_per_batch": 5}),
        (TWO, "some rows", {"model": "sage", "sampler": "cluster", "fanout": "2,2,2"}),
        (TWO, "some edges", {"model": "gcn", "sampler": "full", "residual": True}),
        (FOUR, "some edges", {"fanout": "-1,-1,-1", "batch_size": 1, "max_steps": 12}),
        (THREE, "everything", {"model": "gcn", "layers": 3, "input_dropout": 0.3}),
    ],
    ids=str,
)
def test_hosts_give_the_model_and_predictions_of_one_worker(
    on_hosts, store, tmp_path, hosts, holding, options
):
    one, many, memory = tmp_path / "one", tmp_path / "many", memory_for(store, hosts, holding)
    distgnn.train(store, one, epochs=3, **options, **SMALL)
    distgnn.predict(one, one / "out.parquet", embeddings=True)
    shared = {"memory": memory, "patches": SMALL_PIECES}
    result, *_ = on_hosts(hosts, distgnn.train, store, many, epochs=3, **shared, **options, **SMALL)
    on_hosts(hosts, distgnn.predict, many, many / "out.parquet", embeddings=True, **shared)
    assert_same_run(many, one)
    assert_same_predictions(many / "out.parquet", one / "out.parquet")
    assert sum(host["owned"] for host in result["by_host"]) == 300
    assert all(host["bytes"] <= memory for host in result["by_host"])
    traffic = result["traffic"]
    assert (traffic["remote_rows"] > 0) == (holding != "everything")
    assert (traffic["remote_lists"] > 0) == (holding == "some edges")
    assert traffic["remote_bytes"] >= 48 * traffic["remote_rows"]
    assert traffic["evaluation_bytes"] > 0
    assert min(result["time"][name] for name in ("sampling", "compute", "all_reduce")) > 0


def sets(partition):
    edges, nodes = community_tables()
    nodes["label"] = [[f"c{k % 3}"] + ["odd"] * (k % 2) for k in range(300)]
    return partition(edges, nodes, inductive=True)


@pytest.mark.parametrize(
    ("graph", "options"),
    [
        ("store", {"task": "link", "model": "gin", "batch_norm": True, "negatives": 2}),
        ("rated", {"task": "link", "score": "mlp", "sampler": "cluster", "model": "mpnn"}),
        ("store", {"task": "unsupervised", "walk_length": 3, "model": "gat", "attention": "dot"}),
        ("rated", {"task": "edge", "target": "number", "aggregator": "max", "jumping": "max"}),
        ("molecules", {"model": "mpnn", "readout": "attention", "batch_size": 3, "max_steps": 6}),
        ("sets", {"model": "gat", "attention": "mlp", "class_weights": "balanced"}),
    ],
    ids=str,
)
def test_each_task_is_the_same_on_hosts(on_hosts, request, partition, tmp_path, graph, options):
    store = sets(partition) if graph == "sets" else request.getfixturevalue(graph)
    one, many, manifest = tmp_path / "one", tmp_path / "many", open_store(store).manifest
    if options.get("model") != "mpnn" and options.get("task") != "edge":
        manifest = open_store(store).without_edge_features().manifest
    memory = 8 + max(
        budget.needed(manifest, range(*p)) for p in itertools.pairwise(manifest.shard_starts)
    )
    if graph == "store":
        memory = memory_for(store, FOUR, "some edges")
    options = {"epochs": 2, "layers": 2, **SMALL, **options}
    distgnn.train(store, one, **options)
    distgnn.predict(one, one / "out.parquet")
    result, *_ = on_hosts(FOUR, distgnn.train, store, many, memory=memory, **options)
    on_hosts(FOUR, distgnn.predict, many, many / "out.parquet", memory=memory)
    assert_same_run(many, one)
    assert_same_predictions(many / "out.parquet", one / "out.parquet", close=1e-3)
    assert result["traffic"]["remote_lists"] > 0 or graph == "molecules"


def test_text_ids_a_hub_and_classes_that_some_hosts_lack(on_hosts, partition, tmp_path):
    """One shard for four hosts, directed, with all edges into two nodes."""
    _, nodes = community_tables(nodes=1000)
    nodes["id"] = np.array([f"n{k}" for k in range(1000)])
    nodes["label"] = [None if k % 500 > 250 else "zyx"[k // 334] for k in range(1000)]
    edges = {"src": nodes["id"], "dst": nodes["id"][np.arange(1000) % 2]}
    store = partition(edges, nodes, shards=1, clusters=1, directed=True)
    one, many, shared = tmp_path / "one", tmp_path / "many", {"patches": SMALL_PIECES}
    shared["memory"] = 43_000
    distgnn.train(store, one, epochs=2, model="gat", **SMALL)
    distgnn.predict(one, one / "out.parquet")
    shared["patches"] = {**SMALL_PIECES, "distgnn.training.inference.PIECE": 1000}
    on_hosts(FOUR, distgnn.train, store, many, epochs=2, model="gat", **shared, **SMALL)
    on_hosts(FOUR, distgnn.predict, many, many / "out.parquet", **shared)
    assert_same_run(many, one)
    assert_same_predictions(many / "out.parquet", one / "out.parquet")


@pytest.mark.parametrize("model", ["gcn", "examples.custom_loop:Net"])
def test_weights_travel_with_their_edges_to_any_model(on_hosts, weighted, tmp_path, model):
    one, many, memory = (
        tmp_path / "one",
        tmp_path / "many",
        memory_for(weighted, FOUR, "some edges"),
    )
    options = {"model": model, "fanout": "3,2", "batch_size": 3, "max_steps": 8, "device": "cpu"}
    distgnn.train(weighted, one, **options)
    distgnn.predict(one, one / "out.parquet", embeddings=True)
    result, *_ = on_hosts(FOUR, distgnn.train, weighted, many, memory=memory, **options)
    on_hosts(FOUR, distgnn.predict, many, many / "out.parquet", embeddings=True, memory=memory)
    assert_same_run(many, one)
    assert_same_predictions(many / "out.parquet", one / "out.parquet")
    assert result["traffic"]["remote_lists"] > 0


def test_wide_features_are_narrowed_by_their_owners(on_hosts, bags, tmp_path):
    one, many = tmp_path / "one", tmp_path / "many"
    distgnn.train(bags, one, epochs=2, **SMALL)
    result, *_ = on_hosts(THREE, distgnn.train, bags, many, epochs=2, memory=140_000, **SMALL)
    assert_same_run(many, one)
    assert result["traffic"]["evaluation_bytes"] < result["traffic"]["remote_bytes"]


def test_workers_with_no_example_keep_in_step(on_hosts, partition, tmp_path):
    """One seed a step and two validation nodes for four workers, and no test split."""
    edges, nodes = community_tables()
    nodes["split"] = np.array(["train"] * 10 + ["valid"] * 2 + [None] * 288)
    store, options = partition(edges, nodes), {"model": "gat", "batch_size": 1, "epochs": 2}
    distgnn.train(store, tmp_path / "one", **options, **SMALL)
    for hosts in [(0, 0, 0, 0), THREE]:
        run = tmp_path / str(hosts)
        result, *_ = on_hosts(hosts, distgnn.train, store, run, **options, **SMALL)
        assert_same_run(run, tmp_path / "one")
        assert (result["steps"], list(result["metrics"])) == (20, ["valid"])


def test_a_host_reads_only_the_shards_that_it_owns(on_hosts, partition, tmp_path):
    store = partition(*community_tables(seed=3), shards=4)
    memory = memory_for(store, TWO, "some rows")
    opened = on_hosts(TWO, files_read, store, tmp_path / "run", memory)
    assert [sorted({*opened[0], *opened[1]}), sorted({*opened[2], *opened[3]})] == [[0, 1], [2, 3]]


def test_the_chance_of_a_row_is_how_often_it_is_sampled(on_hosts, tmp_path, monkeypatch):
    source = write_dataset(tmp_path / "source", *community_tables(nodes=2000, degree=10))
    distgnn.partition(source, store := tmp_path / "store", shards=4)
    found = on_hosts(
        FOUR, estimated_and_held, store, memory_for(store, FOUR, "some rows"), [3, 2], 64
    )
    graph = open_graph(store)
    epochs = (schedule.by_nodes(graph.nodes_in("train"), 64, 0, epoch) for epoch in range(150))
    steps, sampler = [step for steps in epochs for step in steps], Sampler(graph, [3, 2])
    for rank, (chance, held, owned) in enumerate(found):
        counts = np.zeros(2000)
        for number, (seeds, _) in enumerate(steps):
            mine = seeds[len(seeds) * rank // 4 : len(seeds) * (rank + 1) // 4]
            first = sampler.sample(mine, number).blocks[0]
            counts[torch.cat([first.indices, first.dst_ids]).unique()] += 1
        assert np.corrcoef(chance, counts)[0, 1] > 0.97
        assert chance.sum() == pytest.approx(counts.sum() / len(steps), rel=0.15)
        others = np.r_[: owned.start, owned.stop : 2000]
        best = np.sort(counts[others])[: np.count_nonzero(~held)].sum()
        assert held[owned].all()
        assert counts[~held].sum() < 1.1 * best


def test_a_budget_below_a_hosts_own_share_is_refused(on_hosts, store, tmp_path):
    with pytest.raises(UserError, match=r"--memory 1.0 kB is less than .* one of 2 hosts"):
        on_hosts(TWO, distgnn.train, store, tmp_path / "run", memory="1kB")
    with pytest.raises(UserError, match="spread the workers over more hosts"):
        distgnn.train(store, tmp_path / "other", memory="1Ki")


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        ("0::/\n", {"memory.max": 4000}, 4000),
        ("0::/a/b\n", {"a/memory.max": 6000, "a/b/memory.max": "max"}, 6000),
        ("4:memory:/pod/x\n1:cpu:/\n", {"memory/memory.limit_in_bytes": 8000}, 8000),
    ],
)
def test_the_default_budget_is_half_of_a_containers_limit(
    tmp_path, monkeypatch, membership, files, limit
):
    for name, content in {**files, "cgroup": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content))
    monkeypatch.setattr(budget, "_CGROUPS", tmp_path)
    monkeypatch.setattr(budget, "_MEMBERSHIP", tmp_path / "cgroup")
    assert budget.default() == limit // 2
