"""A GPU trains the model that a CPU does, whatever part of the graph it holds."""

import sys

import numpy as np
import pytest
import torch
from cards import PLACES, needs_card, running_in
from graphs import (
    assert_same_predictions,
    assert_same_run,
    community_tables,
    molecule_tables,
    outcome,
    rated_tables,
)
from ranks import one_on_the_first_host, ranks, train_with_ddp_alone, two

import distgnn
from distgnn import UserError
from distgnn.launch import network
from distgnn.ops import backends
from distgnn.store import budget
from distgnn.store.format import open_store
from distgnn.training import devices, seating
from distgnn.training.trainer import Trainer

NODES, WIDTH = 48, 5
"""Of the store `tiny`."""
EVERYTHING = 10**8
SMALL = {"hidden": 8, "heads": 2, "lr": 0.02, "layers": 2, "epochs": 1}
NEIGHBOR = {"sampler": "neighbor", "fanout": "3,2", "batch_size": 12}
RECIPES = [
    {"model": "sage", **NEIGHBOR},
    {"model": "gat", **NEIGHBOR, "sampler": "labor"},
    {"model": "gcn", "sampler": "cluster", "clusters_per_batch": 2},
    {"model": "gcn", "sampler": "full", "epochs": 2, "residual": True, "layer_norm": True},
]
LARGER = [
    {"model": model, "hidden": 96, "layers": 3, "epochs": 3, **sampling}
    for model in ("gcn", "gat", "sage")
    for sampling in [
        {"sampler": "neighbor", "batch_size": 25},
        {"sampler": "labor", "batch_size": 25, "fanout": "4,3,2"},
        {"sampler": "neighbor", "batch_size": 25, "fanout": "-1,3,2"},
        {"sampler": "cluster", "clusters_per_batch": 4},
        {"sampler": "cluster", "clusters_per_batch": 4, "fanout": "3,3,3"},
        {"sampler": "full"},
    ]
]


def trained(store, run, **options):
    result = distgnn.train(store, run, **{**SMALL, **options})
    hardware = {name: options[name] for name in {"device", "gpu_memory"} & set(options)}
    distgnn.predict(run, run / "out.parquet", embeddings=True, overwrite=True, **hardware)
    return result


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("model", ["gat", "torch_geometric.nn:GCN"])
def test_weighted_edges_and_own_models(place, model, partition, tmp_path):
    edges, nodes = community_tables(NODES, degree=4, width=WIDTH)
    store = partition(edges | {"weight": 1 + edges["src"] % 5}, nodes)
    own = {"heads": None} if ":" in model else {}
    assert_as_on_the_cpu(place, store, tmp_path, model=model, **NEIGHBOR | own | {"batch_size": 48})


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "options",
    [
        {"task": "link", "score": "mlp", "model": "sage", "batch_norm": True},
        {"task": "edge", "model": "gat", "attention": "bilinear", "jumping": "max"},
        {"task": "graph", "model": "mpnn", "readout": "attention"},
    ],
    ids=str,
)
def test_the_other_tasks_and_layers(place, options, partition, tmp_path):
    if options["task"] == "graph":
        edges, nodes, graphs = molecule_tables(10)
        distgnn.partition(edges, store := tmp_path / "store", nodes=nodes, graphs=graphs)
    else:
        store = partition(
            *rated_tables(24, degree=4, width=WIDTH), inductive=options["task"] == "link"
        )
    # Without decay, Adam would make a whole step of a gradient that is little more than rounding.
    assert_as_on_the_cpu(place, store, tmp_path, max_steps=2, weight_decay=0.1, **options)


def assert_as_on_the_cpu(place, store, folder, gpu_memory=EVERYTHING, **options):
    trained(store, folder / "cpu", device="cpu", **options)
    with running_in(place):
        trained(store, folder / "gpu", device="cuda", gpu_memory=gpu_memory, **options)
    assert_same_run(folder / "gpu", folder / "cpu")
    assert_same_predictions(folder / "gpu/out.parquet", folder / "cpu/out.parquet")


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("options", RECIPES, ids=lambda options: options["sampler"])
def test_the_kernels_train_the_model_of_the_cpu(place, options, tiny, tmp_path):
    assert_as_on_the_cpu(place, tiny, tmp_path, **options)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("spare", "edges"), [(1100, True), (300, False), (0, False)])
def test_what_does_not_fit_stays_on_the_host(place, spare, edges, tiny, tmp_path, monkeypatch):
    seen, opened, allowed = [], seating.opened, budget.NODE_BYTES * NODES + spare
    monkeypatch.setattr(seating, "opened", lambda *args: seen.append(opened(*args)) or seen[-1])
    assert_as_on_the_cpu(place, tiny, tmp_path, allowed, model="sage", **NEIGHBOR)
    graph = seen[-2].graph
    held = graph.features.own.nbytes + graph.indices.nbytes * edges
    assert graph.samples_apart != edges
    assert spare - 4 * WIDTH < held <= spare
    assert len(graph.features.own) < NODES


@pytest.mark.parametrize("place", PLACES)
def test_bfloat16_stays_near_float32(place, tiny, tmp_path):
    options = {**SMALL, "model": "sage", **NEIGHBOR, "no_eval": True}
    expected = distgnn.train(tiny, tmp_path / "cpu", device="cpu", **options)
    with running_in(place):
        how = {"device": "cuda", "gpu_memory": EVERYTHING, "precision": "bf16"}
        found = distgnn.train(tiny, tmp_path / "gpu", **how, **options)
    assert 0 < abs(found["loss"] - expected["loss"]) < 0.03
    assert {each.dtype for each in outcome(tmp_path / "gpu")["weights"].values()} == {torch.float32}


@pytest.mark.parametrize(
    ("driver", "cards", "device"),
    [
        (True, [(9, 0), (7, 5)], "cuda"),
        (False, [(9, 0)] * 2, "cpu"),
        (True, [(9, 0), (7, 0)], "cpu"),
    ],
)
def test_auto_takes_only_cards_that_torch_can_use(driver, cards, device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: driver)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
    monkeypatch.setattr(torch.cuda, "get_device_capability", cards.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_100", "compute_120"])
    assert devices.choose("auto", 2) == device


def test_workers_of_torchrun_take_gpus_only_if_all_have_one(tiny, tmp_path, cache):
    with ranks(tmp_path, 2, cache / "kernels") as call:
        only_the_first = {"distgnn.training.devices.usable": one_on_the_first_host}
        results = call(
            [0, 1], distgnn.train, tiny, tmp_path / "run", patches=only_the_first, **SMALL
        )
    assert [result["device"] for result in results] == ["cpu", "cpu"]


def test_running_out_of_memory_names_the_settings(tiny, tmp_path, monkeypatch):
    def too_large(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Trainer, "gradients", too_large)
    with pytest.raises(UserError, match=r"GPU ran out of memory. Lower --batch-size"):
        distgnn.train(tiny, tmp_path / "run", device="cpu")


@needs_card
@pytest.mark.parametrize(
    "options", LARGER, ids=lambda options: " ".join(map(str, options.values()))
)
def test_wider_and_longer_runs_are_those_of_the_cpu(options, store, tmp_path):
    assert_as_on_the_cpu("card", store, tmp_path, None, lr=0.003, **options)


@needs_card
def test_sparse_features_are_dense_on_a_card(bags, tmp_path):
    assert_as_on_the_cpu("card", bags, tmp_path, None, model="gcn", **NEIGHBOR)


@needs_card
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_resumed_run_repeats_to_the_bit(precision, store, tmp_path):
    options = {**SMALL, **NEIGHBOR, "model": "gat", "precision": precision, "epochs": 3}
    distgnn.train(store, tmp_path / "whole", device="cuda", **options)
    distgnn.train(store, tmp_path / "parts", device="cuda", **options, max_steps=13)
    distgnn.train(store, tmp_path / "parts", device="cuda", **options)
    torch.testing.assert_close(*(outcome(tmp_path / n) for n in ("whole", "parts")), atol=0, rtol=0)


@needs_card
def test_a_step_never_waits_for_the_card(store, tmp_path, monkeypatch):
    steps, update = [], Trainer.update

    def strict_from_the_third(trainer):
        update(trainer)
        steps.append(None)
        torch.cuda.set_sync_debug_mode("error" if 3 <= len(steps) < 8 else "default")

    monkeypatch.setattr(Trainer, "update", strict_from_the_third)
    try:
        result = distgnn.train(store, tmp_path / "run", device="cuda", **SMALL, **NEIGHBOR)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert result["steps"] > 8


@needs_card
def test_plain_torch_serves_without_triton(store, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.setattr(backends, "_for_card", backends._for_card.__wrapped__)
    assert backends.of(torch.device("cuda", 0)) is None
    trained(store, tmp_path / "cpu", device="cpu", model="gat", **NEIGHBOR)
    trained(store, tmp_path / "gpu", device="cuda", model="gat", **NEIGHBOR)
    assert_same_run(tmp_path / "gpu", tmp_path / "cpu")


@needs_card
def test_a_model_too_large_for_the_card_is_a_clear_error(partition, tmp_path):
    count = 400_000
    nodes = {"id": np.arange(count), "x": np.arange(count) % 7, "label": np.arange(count) % 2}
    store = partition({"src": nodes["id"][1:], "dst": nodes["id"][:-1]}, nodes)
    with pytest.raises(UserError, match="GPU ran out of memory"):
        distgnn.train(store, tmp_path / "run", sampler="full", layers=2, hidden=65_536)


@needs_card
@pytest.mark.parametrize(("hosts", "memory"), [([0, 0], None), ([0, 1], "own")])
def test_two_workers_train_the_model_of_one(hosts, memory, store, tmp_path, cache):
    """They share one card, which NCCL refuses, so gloo carries their gradients."""
    options = {**SMALL, **NEIGHBOR, "model": "sage", "epochs": 2}
    trained(store, tmp_path / "cpu", device="cpu", **options)
    manifest = open_store(store).manifest
    memory = memory and budget.needed(manifest, range(manifest.nodes * 2 // 3))
    on_one_card = {"distgnn.training.devices.usable": two}
    with ranks(tmp_path, 2, cache / "kernels") as call:
        how = {"device": "cuda", "memory": memory, "patches": on_one_card}
        call(hosts, distgnn.train, store, tmp_path / "gpu", **how, **options)
        call(
            hosts,
            distgnn.predict,
            tmp_path / "gpu",
            tmp_path / "out.parquet",
            embeddings=True,
            **how,
        )
    assert_same_run(tmp_path / "gpu", tmp_path / "cpu")
    assert_same_predictions(tmp_path / "out.parquet", tmp_path / "cpu/out.parquet")


@needs_card
def test_gradients_pass_through_nccl(store, tmp_path, cache):
    """Adam with no weight decay is blind to the gradients' scale."""
    options = {**SMALL, **NEIGHBOR, "weight_decay": 0}
    distgnn.train(store, tmp_path / "cpu", device="cpu", **options)
    with ranks(tmp_path, 1, cache / "kernels", network.backend("cuda")) as call:
        call([0], train_with_ddp_alone, store, tmp_path / "gpu", device="cuda", **options)
    assert_same_run(tmp_path / "gpu", tmp_path / "cpu")
