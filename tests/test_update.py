"""An updated store is the one that `partition` would write with the same clusters."""

import shutil

import numpy as np
import pandas as pd
import pytest
from graphs import read_store

import distgnn
from distgnn import UserError
from distgnn.partitioner import clustering
from distgnn.store.format import open_store


@pytest.fixture(autouse=True)
def no_clustering(store, weighted, monkeypatch):
    monkeypatch.delattr(clustering, "cluster")


def by_id(store):
    return pd.DataFrame(read_store(store)[0]).set_index("id").sort_index()


@pytest.mark.parametrize("columns", [["a", "b"], ["label"], ["split"], ["a", "label", "split"]])
def test_the_columns_given_are_replaced_and_the_rest_stay(weighted, tmp_path, columns):
    ids = np.random.default_rng(0).permutation(300)
    table = pd.DataFrame(
        {"id": ids, "a": 2.0 * ids, "b": -ids, "label": [f"c{k % 5}" for k in ids]}
    )
    table["split"] = np.where(ids < 100, "train", "test")
    table[["id", *columns]].to_csv(tmp_path / "new.csv", index=False)
    named = {"features": "a"} if len(columns) == 3 else {}
    result = distgnn.update(weighted, tmp_path / "new", nodes=tmp_path / "new.csv", **named)
    expected, table = by_id(weighted), table.set_index("id").sort_index()
    for name in {"label", "split"} & set(columns):
        expected[name] = table[name]
    if features := [name for name in columns if name in ("a", "b")]:
        expected["features"] = table[features].to_numpy().tolist()
    assert by_id(tmp_path / "new").to_dict() == expected.to_dict()
    assert read_store(tmp_path / "new")[1] == read_store(weighted)[1]
    assert result["splits"]["train"] == (expected["split"] == "train").sum()
    manifest = open_store(tmp_path / "new").manifest
    train = expected["cluster"][expected["split"] == "train"]
    assert manifest.cluster_train == np.bincount(train, minlength=result["clusters"]).tolist()
    assert (manifest.weighted, manifest.classes) == (True, expected["label"].nunique())
    assert distgnn.train(tmp_path / "new", tmp_path / "run", max_steps=1, hidden=4)["steps"] == 1


def test_labels_come_and_go_in_place(store, tmp_path):
    store, before = shutil.copytree(store, tmp_path / "store"), by_id(store)
    with pytest.raises(UserError, match="--overwrite"):
        distgnn.update(store, store, label=np.arange(300) % 2)
    distgnn.update(store, store, nodes={"id": range(200), "label": [1, 2] * 100}, overwrite=True)
    assert by_id(store)["label"].isna().tolist() == [False] * 200 + [True] * 100
    distgnn.update(store, store, label=np.arange(300) % 2, overwrite=True)
    after = by_id(store)
    assert after["split"][:200].equals(before["split"][:200])
    assert after["split"][200:].value_counts().to_dict() == {"train": 60, "valid": 20, "test": 20}
    assert after["features"].equals(before["features"])
    assert len(list((store / "nodes").iterdir())) == 7


def test_a_label_that_was_named_stays_the_label_and_arrays_cover_all_nodes(store, tmp_path):
    table = {"id": range(300), "target": np.arange(300) % 2}
    distgnn.update(store, new := tmp_path / "new", nodes=table, label="target")
    distgnn.update(new, new, nodes=table | {"target": np.arange(300) % 4}, overwrite=True)
    result = distgnn.update(new, new, split={"train": [1, 2, 5]}, overwrite=True)
    assert (result["classes"], result["features"], result["splits"]["train"]) == (4, 12, 3)
    with pytest.raises(UserError, match="rows for 5 nodes"):
        distgnn.update(new, new, label=np.arange(5), overwrite=True)


def test_several_label_columns_stay_the_label(store, tmp_path):
    table = {"id": range(300), "a": np.arange(300) / 7, "b": np.arange(300) / 9}
    distgnn.update(store, new := tmp_path / "new", nodes=table, label="a,b")
    result = distgnn.update(new, new, nodes=table, overwrite=True)
    assert (result["label_kind"], result["classes"], result["features"]) == ("numbers", 2, 12)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (None, "with --nodes"),
        ({"id": [1, 2]}, "no features, labels or split"),
        ({"id": [1, 300], "label": [0, 1]}, "300 is not a node"),
        ({"id": range(300), "label": [0, 1] * 150, "sure": [0.5] * 300}, "would replace all"),
        ({"id": [1, 2], "x": [0.5, 1]}, "in all: 298.*--features none"),
    ],
)
def test_a_mistake_leaves_no_store(store, tmp_path, nodes, message):
    with pytest.raises(UserError, match=message):
        distgnn.update(store, tmp_path / "new", nodes=nodes)
    assert not (tmp_path / "new" / "manifest.json").exists()


PAIRS = {"src": [1, 3, 5], "dst": [2, 4, 6]}
MEMBERS = {"id": range(1, 7), "graph_id": [1, 1, 2, 2, 3, 3]}


@pytest.mark.parametrize("column", ["id", "graph_id"])
def test_graphs_are_relabelled_by_partitioning_again(tmp_path, column):
    graphs = {column: [3, 1, 2], "y": [0, 1, 0]}
    distgnn.partition(PAIRS, store := tmp_path / "store", nodes=MEMBERS, graphs=graphs, label="y")
    assert open_store(store).manifest.names == {}
    with pytest.raises(UserError, match=r"the 3 graphs .* `distgnn partition` again"):
        distgnn.update(store, tmp_path / "new", nodes=graphs, label="y")
    some = {"id": [1, 3, 5], "graph_id": [1, 2, 3], "label": [0, 1, 0]}
    assert distgnn.update(store, tmp_path / "new", nodes=some, features="none")["classes"] == 2


def test_only_columns_of_nodes_keep_their_roles(tmp_path):
    (assignment := tmp_path / "parts.txt").write_text("0\n" * 6)
    options = {"label": "y", "split": "none", "weight": "none", "assignment": assignment}
    distgnn.partition(PAIRS | {"y": [0, 1, 0]}, store := tmp_path / "store", src="src", **options)
    assert open_store(store).manifest.names == {"src": "src"}
    result = distgnn.update(store, tmp_path / "new", nodes={"id": range(1, 7), "y": range(6)})
    assert (result["features"], result["classes"]) == (1, 0)


def test_the_table_is_opened_once(store, tmp_path, capsys):
    (table := tmp_path / "new.csv").write_text("My labels\nid,label\n1,a\n2,b\n")
    distgnn.update(store, tmp_path / "new", nodes=table)
    assert capsys.readouterr().err.count("skipped the title") == 1
