import json
import math
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from graphs import community_tables, dense_adjacency, open_graph, read_store, whole_block
from safetensors.torch import load_file
from torch.nn import functional
from torch_geometric.nn import GCNConv

import distgnn
from distgnn import RunError, UserError
from distgnn.ops import threads
from distgnn.sampling.feed import Feed
from distgnn.training.run import read_run
from distgnn.training.trainer import Trainer
from distgnn.training.weights import load_model, new_model

SMALL = {"hidden": 16, "lr": 0.02, "device": "cpu"}


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def records(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def predictions(run, **options):
    distgnn.predict(run, run / "out.parquet", **options)
    return pq.read_table(run / "out.parquet").sort_by("id")


def accuracy(run, nodes, split):
    right = np.array(predictions(run, overwrite=True)["prediction"]) == nodes["label"]
    return right[nodes["split"] == split].mean()


def test_full_graph_training_follows_a_plain_pyg_loop(store, run):
    result = distgnn.train(store, run, sampler="full", dropout=0, epochs=8, no_eval=True, **SMALL)
    graph, (_, edges) = open_graph(store), read_store(store)
    index, train = torch.tensor([edges["src"], edges["dst"]]), graph.nodes_in("train")
    start = new_model(read_run(run).recipe.architecture, 0)
    first, second = layers = torch.nn.ModuleList([GCNConv(12, 16), GCNConv(16, 3)])
    first.lin.weight.data = start.layers[0].convolution.weight.data[0].T.clone()
    second.lin.weight.data = start.layers[1].weight.data[0].T.clone()
    optimiser, losses = torch.optim.Adam(layers.parameters(), 0.02, weight_decay=5e-4), []
    for _ in range(8):
        optimiser.zero_grad()
        logits = second(first(graph.features.own, index).relu(), index)
        losses.append(functional.cross_entropy(logits[train], graph.labels[train].long()))
        losses[-1].backward()
        optimiser.step()
    assert [line["loss"] for line in records(run)] == pytest.approx(
        [v.item() for v in losses], 1e-4
    )
    assert (result["steps"], result["metrics"]) == (8, {})
    saved = load_file(run / "model.safetensors")["layers.1.weight"]
    torch.testing.assert_close(saved[0].T, second.lin.weight.data, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("model", ["gcn", "gat", "sage"])
@pytest.mark.parametrize(
    "options",
    [
        {"sampler": "neighbor", "batch_size": 40, "residual": True},
        {"sampler": "labor", "fanout": "5,5", "layer_norm": True},
        {"sampler": "cluster"},
        {"sampler": "cluster", "fanout": [3, 3]},
        {"sampler": "full"},
        {"precision": "bf16", "sampler": "neighbor", "fanout": "4,4,4", "batch_size": 40},
        {"precision": "bf16", "sampler": "cluster", "residual": True, "layer_norm": True},
    ],
    ids=str,
)
def test_every_model_learns_with_every_sampler(store, run, model, options):
    result = distgnn.train(store, run, model=model, epochs=15, **options, **SMALL)
    score = result["metrics"]["test"]["accuracy"]
    assert score == pytest.approx(accuracy(run, community_tables()[1], "test"))
    assert score > 0.8
    assert ("edges_kept" in result) == (options["sampler"] == "cluster")


@pytest.mark.parametrize("model", ["gcn", "gat"])
@pytest.mark.parametrize("sampler", ["neighbor", "cluster"])
def test_the_defaults_reach_79_percent_on_cora(data, tmp_path, run, model, sampler):
    distgnn.partition(data / "cora", tmp_path / "store")
    result = distgnn.train(tmp_path / "store", run, model=model, sampler=sampler)
    assert result["metrics"]["test"]["accuracy"] >= 0.79


def test_the_seed_decides_the_model_and_the_threads_do_not(store, tmp_path, monkeypatch):
    monkeypatch.setattr(threads, "GRAIN", 1)
    before, weights = (torch.get_rng_state(), torch.get_num_threads()), []
    for number, options in enumerate([{"threads": 1}, {"threads": 3}, {"seed": 1}]):
        distgnn.train(store, tmp_path / str(number), epochs=3, batch_size=50, **options, **SMALL)
        weights.append(load_file(tmp_path / str(number) / "model.safetensors")["layers.1.weight"])
    torch.testing.assert_close(weights[0], weights[1], atol=1e-4, rtol=0)
    assert (weights[0] - weights[2]).abs().max() > 0.1
    assert before[0].equal(torch.get_rng_state())
    assert before[1] == torch.get_num_threads()


def before_each_epoch(monkeypatch, change):
    def start(trainer, *args):
        made(trainer, *args)
        monkeypatch.setattr(Feed, "steps", lambda *args: change(trainer, args[1]) or steps(*args))

    made, steps = Trainer.__init__, Feed.steps
    monkeypatch.setattr(Trainer, "__init__", start)


def test_the_best_model_is_kept_and_patience_stops_the_run(store, run, monkeypatch):
    def change(trainer, epoch):
        trainer.optimiser.lr = -0.02 if epoch > 2 else 0.02
        for moments in trainer.optimiser.state:
            for value in moments.values():
                value.zero_()

    before_each_epoch(monkeypatch, change)
    result = distgnn.train(store, run, epochs=50, patience=3, batch_size=40, **SMALL)
    scores = [line["valid"]["accuracy"] for line in records(run) if "valid" in line]
    assert (result["best_epoch"], result["epochs"], np.argmax(scores)) == (2, 5, 1)
    assert result["metrics"]["valid"]["accuracy"] == scores[1] > scores[4]
    for split in ("valid", "test"):
        found = accuracy(run, community_tables()[1], split)
        assert found == pytest.approx(result["metrics"][split]["accuracy"])
    assert distgnn.inspect(run)["metrics"] == result["metrics"]


@pytest.mark.parametrize("no_eval", [False, True])
def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_a_good_model(
    store, run, monkeypatch, capsys, no_eval
):
    def change(trainer, epoch):
        trainer.optimiser.lr = 1e37 if epoch == 4 else 0.02

    before_each_epoch(monkeypatch, change)
    with pytest.raises(RunError, match=r"not finite.*model of epoch 3"):
        distgnn.train(store, run, no_eval=no_eval, **SMALL)
    assert np.isfinite(predictions(run)["probability"]).all()
    assert "has not finished training" in capsys.readouterr().err
    assert not distgnn.inspect(run)["finished"]


def test_max_steps_may_end_within_an_epoch_or_after_many(store, run):
    for steps in (2, 700):
        options = {"max_steps": steps, "batch_size": 50, "no_eval": True, "overwrite": True}
        result = distgnn.train(store, run, **options, **SMALL)
        assert (result["steps"], result["epochs"]) == (steps, math.ceil(steps / 3))


def test_clusters_with_no_training_node_are_skipped(partition, run):
    edges, nodes = community_tables()
    nodes["split"] = np.where(nodes["id"] < 3, "train", "test")
    store = partition(edges, nodes, clusters=20)
    result = distgnn.train(store, run, sampler="cluster", clusters_per_batch=1, epochs=2, **SMALL)
    found = read_store(store)[0]
    used = {
        c for c, split in zip(found["cluster"], found["split"], strict=True) if split == "train"
    }
    assert result["steps"] == 2 * len(used)
    assert math.isfinite(result["loss"])
    assert list(result["metrics"]) == ["test"]


def test_a_graph_with_no_edges_trains(partition, run):
    none = np.zeros(0, int)
    store = partition({"src": none, "dst": none}, community_tables()[1])
    result = distgnn.train(store, run, model="gat", sampler="cluster", epochs=10, **SMALL)
    assert result["metrics"]["test"]["accuracy"] > 0.5


def test_a_time_stamp_and_an_amount_beside_the_features_do_no_harm(partition, run):
    (edges, nodes), rng = community_tables(), np.random.default_rng(0)
    nodes.update(stamp=rng.integers(16e11, 17e11, 300), amount=rng.lognormal(10, 1, 300))
    result = distgnn.train(partition(edges, nodes), run)
    assert result["metrics"]["test"]["accuracy"] > 0.85


@pytest.mark.parametrize(
    "ids",
    [pa.array([f"00{k}" for k in range(300)]), pa.array([2**64 - 1 - k for k in range(300)], "u8")],
    ids=["text", "uint64"],
)
def test_predictions_carry_the_users_ids_and_labels(partition, run, ids):
    """The last node has no edge, some have no label, and one class is absent from training."""
    numbers = np.random.default_rng(0).permutation(300)
    names = np.array(["=cat", "dog", "émeu"])[numbers % 3]
    labels = np.where(numbers == 0, "rare", names)
    nodes = {
        "id": ids.take(numbers),
        "label": pa.array(labels, mask=numbers > 250),
        "split": np.where(numbers == 0, "test", "train"),
        "hint": list(np.eye(3)[numbers % 3]),
    }
    edges = {"src": ids[:296], "dst": ids[3:299]}
    distgnn.train(partition(edges, nodes), run, epochs=30, **SMALL)
    found = predictions(run)
    assert found.column_names == ["id", "prediction", "probability"]
    assert found["id"].type == ids.type
    expected = pa.table({"id": nodes["id"], "prediction": names}).sort_by("id")
    assert found.drop_columns("probability").to_pydict() == expected.to_pydict()


def test_probabilities_and_embeddings_are_the_models(store, run):
    distgnn.train(store, run, model="sage", epochs=2, **SMALL)
    model, block = (
        load_model(run, read_run(run).recipe.architecture),
        whole_block(dense_adjacency(store)),
    )
    hidden = model.eval().layers[0](block, open_graph(store).features.own)
    order = np.argsort(read_store(store)[0]["id"])
    found = predictions(run, embeddings=True).to_pydict()
    torch.testing.assert_close(torch.tensor(found["embedding"]), hidden[order])
    expected = model.layers[1](block, hidden).softmax(1).amax(1)[order]
    torch.testing.assert_close(torch.tensor(found["probability"]), expected)


def test_an_arrow_file_holds_what_a_parquet_file_does(store, run, tmp_path, monkeypatch):
    monkeypatch.setattr("distgnn.training.inference.PIECE", 8000)
    distgnn.train(store, run, hidden=8, max_steps=2, no_eval=True)
    for name in ("p.parquet", "p.ARROW"):
        assert distgnn.predict(run, tmp_path / name, embeddings=True)["nodes"] == 300
    found = pa.ipc.open_file(tmp_path / "p.ARROW").read_all()
    assert found["id"].num_chunks > 2
    assert found.to_pydict() == pq.read_table(tmp_path / "p.parquet").to_pydict()


def test_a_result_never_replaces_a_file_of_a_run_or_a_store(partition, run, tmp_path):
    store = partition(*community_tables())
    distgnn.train(store, run, hidden=8, max_steps=2)
    (tmp_path / "link").symlink_to(run)
    own = [run / "classes.parquet", tmp_path / "link" / "test.parquet", run / "model.safetensors"]
    own.append(next((store / "nodes").iterdir()))
    before = [path.read_bytes() for path in own]
    for out in own:
        with pytest.raises(UserError, match="own files"):
            distgnn.predict(run, out, overwrite=True)
        with pytest.raises(UserError, match="own files"):
            distgnn.communities(store, out, overwrite=True)
    assert [path.read_bytes() for path in own] == before
    distgnn.predict(run, run / "mine.parquet")
    (run / "mine.parquet").replace(run / "classes.parquet")
    with pytest.raises(UserError, match=r"classes\.parquet is damaged"):
        distgnn.predict(run, tmp_path / "p.parquet")


def test_a_failed_write_leaves_no_file(store, run, tmp_path, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    distgnn.train(store, run, hidden=8, max_steps=2, no_eval=True)
    monkeypatch.setattr(pq.ParquetWriter, "write_table", full)
    with pytest.raises(OSError, match="No space"):
        distgnn.predict(run, tmp_path / "p.parquet")
    assert not [*tmp_path.glob("*p.parquet*")]


def test_inspect_gives_the_steps_of_an_interrupted_run(store, run, monkeypatch):
    calls, gradients = iter(range(9)), Trainer.gradients

    def until_the_fourth(*arguments):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return gradients(*arguments)

    monkeypatch.setattr(Trainer, "gradients", until_the_fourth)
    with pytest.raises(KeyboardInterrupt):
        distgnn.train(store, run, hidden=8, batch_size=16)
    found = distgnn.inspect(run)
    assert (found["finished"], found["steps"]) == (False, 3)


def test_nothing_is_overwritten_unasked(store, run, tmp_path):
    distgnn.train(store, run, epochs=1, **SMALL)
    model = (run / "model.safetensors").read_bytes()
    (tmp_path / "mine.parquet").write_bytes(b"mine")
    with pytest.raises(UserError, match="--overwrite"):
        distgnn.train(store, run, epochs=2, seed=1, **SMALL)
    with pytest.raises(UserError, match="--fanout"):
        distgnn.train(store, run, fanout="0", overwrite=True)
    with pytest.raises(UserError, match="neither empty nor a run"):
        distgnn.train(store, tmp_path, overwrite=True)
    with pytest.raises(UserError, match="--overwrite"):
        distgnn.predict(run, tmp_path / "mine.parquet")
    assert (run / "model.safetensors").read_bytes() == model
    distgnn.train(store, run, epochs=2, overwrite=True, **SMALL)
    assert [line["epoch"] for line in records(run) if "loss" in line] == [1, 2]


def test_a_run_predicts_on_its_own_store_only(store, partition, run, tmp_path):
    mine = shutil.copytree(store, tmp_path / "store")
    distgnn.train(mine, run, epochs=1, **SMALL)
    moved = mine.rename(tmp_path / "moved")
    with pytest.raises(UserError, match="with --store"):
        predictions(run)
    shutil.copytree(partition(*community_tables(seed=1)), mine)
    with pytest.raises(UserError, match="not the store that this run was trained on"):
        predictions(run)
    assert len(predictions(run, store=moved)) == 300
    (run / "model.safetensors").write_bytes((run / "model.safetensors").read_bytes()[:-4])
    with pytest.raises(UserError, match=r"model\.safetensors is damaged"):
        predictions(run, store=moved, overwrite=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": None}, "no labels"),
        ({"split": ["test"] * 300}, "no labelled node in the split `train`"),
    ],
)
def test_a_store_that_cannot_train_says_why(partition, run, change, message):
    edges, nodes = community_tables()
    nodes = {name: column for name, column in {**nodes, **change}.items() if column is not None}
    with pytest.raises(UserError, match=message):
        distgnn.train(partition(edges, nodes), run)
    assert not run.exists()
