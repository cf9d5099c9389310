"""New nodes get the predictions that a store built with them gives."""

import datetime

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from graphs import community_tables, read_store
from own_models import gcn
from scipy import sparse

import distgnn
from distgnn import UserError
from distgnn.store import cache

OLD = 280
QUICK = {"max_steps": 3, "device": "cpu"}
COLUMNS = {"add_features": ("city", "joined")}


def tables(text=False, weights=False):
    """Later nodes are richer, and one lives in a city that training never saw."""
    (edges, nodes), rng = community_tables(), np.random.default_rng(1)
    nodes["amount"] = rng.lognormal(5, 2, 300) * np.where(nodes["id"] < OLD, 1, 30)
    nodes["amount"][[5, 290]] = np.nan
    nodes["city"] = [*rng.choice(["Oslo", "Rome"], 299), "Bern"]
    nodes["joined"] = [datetime.date(2020, 1, 1) + datetime.timedelta(k) for k in range(300)]
    edges, nodes = pd.DataFrame(edges), pd.DataFrame(nodes)
    # Some late edges join two stored nodes, repeat a stored edge, or are self-loops.
    edges = pd.concat([edges, edges[:9], pd.DataFrame({"src": [285], "dst": [285]})])
    late = (edges.max(axis=1) >= OLD).to_numpy() | (np.arange(len(edges)) > len(edges) - 30)
    if weights:
        edges["weight"] = rng.exponential(20, len(edges))
    if text:
        nodes["id"] = "n" + nodes["id"].astype(str)
        edges[["src", "dst"]] = "n" + edges[["src", "dst"]].astype(str)
    return edges.reset_index(drop=True), nodes, late


def predicted(run, **options):
    distgnn.predict(run, out := run / "p.parquet", embeddings=True, overwrite=True, **options)
    return pq.read_table(out).to_pandas().set_index("id")


def assert_same_rows(found, expected):
    expected = expected.loc[found.index]
    assert found["prediction"].tolist() == expected["prediction"].tolist()
    for name in ("probability", "embedding"):
        np.testing.assert_allclose(np.stack(found[name]), np.stack(expected[name]), atol=2e-5)


@pytest.mark.parametrize(
    ("kind", "training", "partitioning"),
    [
        ({}, {"model": "gcn", "layers": 3}, {}),
        ({"text": True}, {"model": "gat"}, {"directed": True}),
        ({"weights": True}, {"model": "gcn", "residual": True}, {}),
        ({"weights": True, "text": True}, {"model": "sage"}, {"directed": True}),
        ({"weights": True}, {"model": "own_models:gcn"}, {}),
        ({"text": True}, {"model": "sage"}, {"features": (), "add_features": ()}),
    ],
    ids=str,
)
def test_new_nodes_are_predicted_as_in_a_store_with_them(tmp_path, kind, training, partitioning):
    (edges, nodes, late), run, options = tables(**kind), tmp_path / "run", COLUMNS | partitioning
    distgnn.partition(edges[~late], tmp_path / "old", nodes=nodes[:OLD], **options)
    distgnn.partition(edges, tmp_path / "all", nodes=nodes, **options)
    distgnn.train(tmp_path / "old", run, **training, **QUICK)
    expected, stored = predicted(run, store=tmp_path / "all"), nodes["id"][[7, 3]].tolist()
    new = nodes[OLD:].drop(columns=["label", "split"]).iloc[:, ::-1]
    new["features"] = [str(row.tolist()) for row in new["features"]]
    new.to_csv(tmp_path / "nodes.csv", index=False)
    edges[late].to_csv(tmp_path / "edges.csv", index=False)
    found = predicted(run, nodes=tmp_path / "nodes.csv", edges=tmp_path / "edges.csv", ids=stored)
    assert found.index.tolist() == [*new["id"], *stored]
    assert_same_rows(found, expected)


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    distgnn.train(store, folder := tmp_path_factory.mktemp("run"), hidden=8, **QUICK)
    return folder


def test_a_new_node_is_scaled_as_in_training_and_reads_its_neighbour(run, store):
    """The answer is the dense formula, for a new node whose one neighbour is another new one."""
    raw = np.array(read_store(store)[0]["features"])
    rows, model = 3 * raw[:2] + 1, distgnn.load(run)
    found = predicted(run, nodes={"id": ["a", "b"], "features": rows}, edges=[("a", "b")])
    first = model.layers[0].convolution
    x = ((rows - raw.mean(0)) / raw.std(0)).mean(0)
    hidden = (x @ first.weight[0].detach().numpy() + first.bias.detach().numpy()).clip(0)
    np.testing.assert_allclose(np.stack(found["embedding"]), [hidden] * 2, atol=1e-5)


def test_stored_ids_come_as_text_a_list_or_a_file(run, tmp_path, monkeypatch):
    expected = predicted(run)
    (tmp_path / "bare.txt").write_text("299.0\n4\n17\n")
    (tmp_path / "table.csv").write_text("note;ID\na;299\nb;4\nc;17\nd;4\n")
    for ids in ("299, 4,17", np.array([299, 4, 17]), *sorted(tmp_path.glob("*.*"))):
        found = predicted(run, ids=ids)
        assert found.index.tolist() == [299, 4, 17]
        assert_same_rows(found, expected)
    assert predicted(run, ids=4).index.tolist() == [4]


def test_ids_whose_hashes_collide_are_told_apart(partition, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "hashes", lambda ids: np.zeros(len(ids), np.int64))
    distgnn.train(partition(*community_tables(seed=21)), tmp_path, hidden=8, **QUICK)
    assert_same_rows(predicted(tmp_path, ids=[8, 2]), predicted(tmp_path))


ROW = {"id": [900], "features": [[0.0] * 12]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nodes": ROW | {"id": [5]}}, "node 5 is in the store already"),
        ({"nodes": ROW | {"features": [[0.0] * 3]}}, "holds 3 numbers a row"),
        ({"nodes": ROW, "edges": [(900, 901), (900, 1), (902, 3)]}, "is not a node .* in all: 2"),
        ({"nodes": ROW, "edges": [[900, 3], [900, 10]]}, "could be two edges"),
        ({"nodes": ROW, "edges": [(900, 3, 1.5)], "src": "payer"}, "Correct --src"),
        ({"ids": "gone.txt"}, "does not exist"),
        ({"ids": [1, 1000]}, "1000 is not a node"),
        ({"ids": ["nobody"]}, "'nobody' is not a node"),
        ({"edges": [(1, 2)]}, "No node is asked for"),
        ({"model": gcn}, "built-in model"),
    ],
)
def test_a_mistake_is_named(run, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        distgnn.predict(run, tmp_path / "p.parquet", **options)
    assert not (tmp_path / "p.parquet").exists()


def test_another_store_needs_the_same_features(run, bags):
    with pytest.raises(UserError, match=r"'features' \(number, 12 wide\)"):
        predicted(run, store=bags)


@pytest.mark.parametrize("training", [{"model": "sage"}, {"model": "gat", "residual": True}])
def test_wide_sparse_features_give_the_model_of_their_used_columns(tmp_path, training):
    (edges, nodes), rng = community_tables(), np.random.default_rng(0)
    words = rng.poisson(0.05, (300, 100)).astype(np.float32)
    words[0], words[:, 0] = 1, rng.normal(1000, 10, 300)
    entries = sparse.csr_array(words)
    wide = sparse.csr_array((entries.data, entries.indices * 9000, entries.indptr), (300, 10**6))
    found = []
    for name, features in [("narrow", words), ("wide", wide)]:
        store, run = tmp_path / name, tmp_path / f"{name} run"
        distgnn.partition(edges, store, nodes=nodes, features=features)
        distgnn.train(store, run, hidden=8, **training, **QUICK)
        new = {"id": [300, 301], "features": features[[4, 9]]}
        found.append(pd.concat([predicted(run), predicted(run, nodes=new, edges=[(300, 1)])]))
    assert distgnn.inspect(store)["bytes"] < 50_000
    assert (store / "manifest.json").stat().st_size < 20_000
    assert_same_rows(*found)
