"""Each kind of label, of nodes, edges and graphs. Reported scores are worked out again here."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from graphs import community_tables, molecule_tables, outcome, rated_tables, write_dataset
from safetensors.torch import load_file

import distgnn
from distgnn import UserError

SMALL = {"hidden": 16, "lr": 0.02, "epochs": 12, "layers": 2, "device": "cpu"}


def run(store, folder, **options):
    """The test scores, and the predictions."""
    result = distgnn.train(store, folder / "run", **SMALL | options)
    distgnn.predict(folder / "run", folder / "out.parquet", device="cpu")
    return result["metrics"]["test"], pq.read_table(folder / "out.parquet").to_pandas()


def on_nodes(partition, folder, labels, **options):
    """Also which rows are for testing. The predictions are in the order of the ids."""
    edges, nodes = community_tables()
    scores, found = run(partition(edges, nodes | {"label": labels}), folder, **options)
    return scores, found.sort_values("id"), nodes["split"] == "test"


def auc(scores, true):
    differences = scores[true][:, None] - scores[~true]
    return (differences > 0).mean() + (differences == 0).mean() / 2


def f1(found, true):
    return 2 * (found & true).sum() / (found.sum() + true.sum())


def test_two_classes(partition, tmp_path):
    true = np.arange(300) % 3 == 0
    scores, found, test = on_nodes(partition, tmp_path, np.where(true, "spam", "ham"))
    spam, sure = (found.prediction == "spam").to_numpy(), found.probability.to_numpy()
    chance = np.where(spam, sure, 1 - sure)
    assert scores["roc_auc"] == pytest.approx(auc(chance[test], true[test]), abs=1e-3)
    assert scores["f1"] == pytest.approx(f1(spam[test], true[test]))
    assert scores["roc_auc"] > 0.85


@pytest.mark.parametrize("weights", ["balanced", "1=19", {1: 38, 0: 2}])
def test_class_weights_move_a_guess_to_the_weighted_share(partition, tmp_path, weights):
    """With nothing to tell nodes apart, one in twenty is rare, and weighs as much as the rest."""
    nodes = {"id": np.arange(100), "x": np.ones(100), "split": ["train"] * 100}
    store = partition({"src": [0], "dst": [0]}, nodes | {"label": [0] * 95 + [1] * 5})
    options = {"layers": 1, "epochs": 40, "lr": 0.1, "class_weights": weights}
    result = distgnn.train(store, tmp_path / "run", **SMALL | options)
    assert result["loss"] == pytest.approx(np.log(2), abs=0.01)


@pytest.mark.parametrize("form", ["set", "flags"])
def test_several_labels(partition, tmp_path, form):
    true = np.stack([np.arange(300) % 3 != k for k in range(3)], 1)
    known = np.ones_like(true) if form == "set" else np.random.default_rng(0).random((300, 3)) < 0.9
    sets = [[name for name, has in zip("abc", row, strict=True) if has] for row in true]
    labels = sets if form == "set" else list(np.where(known, true, np.nan))
    scores, found, test = on_nodes(partition, tmp_path, labels)
    if form == "set":
        chosen = np.array([[name in row for name in "abc"] for row in found.prediction])
        chances = np.stack(found.probability)
    else:
        chosen, chances = (np.array([[*r.values()] for r in found[c]]) for c in found.columns[1:])
    used = known & test[:, None]
    each = [(chances[rows, k], chosen[rows, k], true[rows, k]) for k, rows in enumerate(used.T)]
    assert scores["f1"] == pytest.approx(f1(chosen[used], true[used]))
    assert scores["macro_f1"] == pytest.approx(np.mean([f1(c, t) for _, c, t in each]))
    assert scores["roc_auc"] == pytest.approx(np.mean([auc(p, t) for p, _, t in each]), abs=1e-3)
    assert scores["roc_auc"] > 0.85


@pytest.mark.parametrize("outputs", [1, 2])
def test_amounts_of_any_size(partition, tmp_path, outputs):
    true = (np.arange(300) % 3)[:, None] * np.array([1e6, 1e-3])[:outputs] + [1e9 + 0.5, 0][
        :outputs
    ]
    scores, found, test = on_nodes(partition, tmp_path, list(true) if outputs > 1 else true[:, 0])
    rows = [[*row.values()] if outputs > 1 else [row] for row in found.prediction]
    wrong = (np.array(rows) - true)[test]
    assert scores["rmse"] == pytest.approx((wrong**2).mean() ** 0.5, rel=1e-4)
    assert scores["mae"] == pytest.approx(abs(wrong).mean(), rel=1e-4)
    assert scores["r2"] == pytest.approx(1 - ((wrong**2).mean(0) / true[test].var(0)).mean(), 1e-4)
    assert scores["r2"] > 0.4


@pytest.mark.parametrize("target", ["class", "number"])
def test_edges_as_given_and_as_asked_for(rated, tmp_path, target):
    scores, found = run(rated, tmp_path, task="edge", target=target, batch_size=128, dropout=0)
    pairs = pq.read_table(rated / "pairs").to_pandas()
    ids, test = pq.read_table(rated / "nodes")["id"].to_numpy(), pairs.split == "test"
    assert (found.src == ids[pairs.src]).all()
    assert (found.dst == ids[pairs.dst]).all()
    wrong = (found.prediction - pairs.label)[test]
    if target == "class":
        assert 0.6 < scores["accuracy"] == pytest.approx((wrong == 0).mean())
    else:
        assert 0.7 * pairs.label.std() > scores["rmse"] == pytest.approx((wrong**2).mean() ** 0.5)
    asked = found[["dst", "src"]].assign(features=pairs.features)[::-7]
    distgnn.predict(tmp_path / "run", tmp_path / "some.parquet", pairs=asked)
    some = pq.read_table(tmp_path / "some.parquet").to_pandas()
    np.testing.assert_allclose(some, found[::-7], rtol=1e-4)


def test_graphs_are_told_apart_by_their_edges_in_any_store(molecules, tmp_path):
    scores, found = run(molecules, tmp_path, model="mpnn", batch_size=8)
    graphs = pq.read_table(molecules / "graphs").to_pandas()
    assert found.id.tolist() == graphs.id.tolist()
    right = (found.prediction == graphs.label)[graphs.split == "test"]
    assert 0.8 < scores["accuracy"] == pytest.approx(right.mean())
    edges, nodes, table = molecule_tables()
    edges = {name: np.array(values)[edges["src"] < 50] for name, values in edges.items()}
    edges["features"] = list(edges["features"])
    source = write_dataset(tmp_path / "source", edges, nodes, {"id": table["id"]})
    distgnn.partition(source, tmp_path / "other", seed=1)
    out = tmp_path / "other.parquet"
    distgnn.predict(tmp_path / "run", out, store=tmp_path / "other", embeddings=True)
    both = pq.read_table(out).to_pandas().merge(found, on="id")
    whole = both[both.id < nodes["graph_id"][50]]
    np.testing.assert_allclose(whole.probability_x, whole.probability_y, atol=1e-5)
    assert np.stack(both.embedding).shape == (60, 16)


def test_folds_test_each_example_once(molecules, tmp_path):
    """A model that has not moved is the same in each fold, so the folds' scores add up."""
    options = {"lr": 1e-12, "epochs": 1, "folds": 3}
    folds = [run(molecules, tmp_path / str(k), fold=k, **options) for k in range(3)]
    graphs, found = pq.read_table(molecules / "graphs").to_pandas(), folds[0][1]
    chance = found.probability.where(found.prediction == graphs.label, 1 - found.probability)
    losses = [scores["loss"] for scores, _ in folds]
    assert np.mean(losses) == pytest.approx(-np.log(chance).mean(), rel=1e-4)
    assert len(set(losses)) == 3


@pytest.mark.parametrize(
    ("bare", "options"),
    [
        (False, {"model": "mpnn", "sampler": "cluster"}),
        (True, {"batch_norm": True, "fanout": "3,2"}),
        (False, {"task": "unsupervised", "walk_length": 2}),
        (False, {"task": "edge"}),
    ],
    ids=str,
)
def test_unseen_nodes_change_no_weight_but_their_own_prediction(partition, tmp_path, bare, options):
    edges, nodes = rated_tables()
    unseen, rng = np.flatnonzero(nodes["split"] != "train"), np.random.default_rng(0)
    moved = np.isin(edges["src"], unseen)
    other_edges = edges | {"dst": np.where(moved, rng.integers(0, 300, len(moved)), edges["dst"])}
    other_edges["weight"] = edges["weight"] * (1 + 9 * moved)
    other_nodes = nodes | {
        "features": list(nodes["features"] * (1 + 50 * np.isin(nodes["id"], unseen))[:, None])
    }
    weights, files, dropped = [], [], {"features": "none"} if bare else {}
    for name, tables in {"first": (edges, nodes), "second": (other_edges, other_nodes)}.items():
        store, folder = partition(*tables, inductive=True, clusters=8, **dropped), tmp_path / name
        distgnn.train(store, folder, **SMALL | options | {"epochs": 2, "no_eval": True})
        distgnn.predict(folder, folder / "out.parquet", embeddings=True)
        weights.append(load_file(folder / "model.safetensors"))
        files.append(pq.read_table(folder / "out.parquet").sort_by("id").take(unseen))
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert files[0]["embedding"] != files[1]["embedding"]


def test_smoothness_is_the_mean_cosine_and_grows_with_depth(store, tmp_path):
    options = {"layers": 12, "epochs": 1, "sampler": "full"}
    result = distgnn.train(store, tmp_path / "run", **SMALL | options)
    distgnn.predict(tmp_path / "run", tmp_path / "out.parquet", embeddings=True)
    test = np.array(pq.read_table(store / "nodes")["split"].to_pylist()) == "test"
    rows = np.stack(pq.read_table(tmp_path / "out.parquet")["embedding"].to_numpy())[test]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    smoothness = result["smoothness"]
    assert smoothness[-2] == pytest.approx(
        (rows @ rows.T)[np.triu_indices(len(rows), 1)].mean(), 1e-4
    )
    assert smoothness[0] < 0.6 < 0.9 < smoothness[-2]
    assert [len(line["smoothness"]) for line in outcome(tmp_path / "run")["lines"]] == [12, 12]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "graph"}, "no labels for graphs"),
        ({"task": "edge"}, "--edge-label"),
        ({"inductive": True}, "Partition the graph with --inductive"),
        ({"negatives": 2}, "--negatives is for --task link or unsupervised, not node"),
        ({"attention": "dot"}, "--attention is for --model gat"),
        ({"class_weights": "7=2"}, "names '7', which is not a label"),
        ({"class_weights": "2"}, "should be `balanced`, or labels with weights"),
        ({"target": "number", "class_weights": "balanced"}, "Numbers have no classes"),
        ({"fold": 3, "folds": 3}, "counts from 0"),
        ({"task": "link", "held_out": "0.5,0.5"}, "at most 0.5 together"),
    ],
    ids=str,
)
def test_an_option_that_does_not_fit_is_refused(store, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        distgnn.train(store, tmp_path / "run", **SMALL | options)
