import json
import shutil

import numpy as np
import pytest
import torch
from graphs import community_tables, dense_adjacency, open_graph, read_store

from distgnn import UserError
from distgnn.store import scaling
from distgnn.store.format import open_store
from distgnn.store.scaling import Scaling, Survey


def fit(pieces, drop_unused=False):
    return Scaling.fit(Survey(pieces, pieces[0].shape[1]), lambda: pieces, drop_unused)


def test_the_graph_in_memory_is_the_one_in_parquet(store):
    graph, (nodes, edges) = open_graph(store), read_store(store)
    assert graph.indices.tolist() == edges["src"]
    assert torch.repeat_interleave(graph.indptr.diff()).tolist() == edges["dst"]
    assert graph.degree.tolist() == dense_adjacency(store).sum(1).tolist()
    assert torch.repeat_interleave(graph.cluster_starts.diff()).tolist() == nodes["cluster"]
    assert graph.classes.take(graph.labels.numpy()).to_pylist() == nodes["label"]
    assert [nodes["split"][k] for k in graph.nodes_in("valid")] == ["valid"] * nodes["split"].count(
        "valid"
    )
    raw = np.array(nodes["features"])
    np.testing.assert_allclose(graph.features.own, (raw - raw.mean(0)) / raw.std(0), atol=1e-5)


def test_a_change_to_any_file_is_found(partition):
    store = partition(*community_tables(seed=5), shards=2)
    for path in [path for path in store.rglob("*") if path.is_file()]:
        whole = path.read_bytes()
        middle = whole.index(b'"seed": 0') + 8 if path.suffix == ".json" else len(whole) // 2
        flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
        for damaged in (flipped, whole[:-10]):
            path.write_bytes(damaged)
            with pytest.raises(UserError, match=f"damaged: .*{path.name}"):
                open_graph(store)
        path.write_bytes(whole)
    assert open_graph(store).num_nodes == 300


def test_a_later_format_is_refused(store, tmp_path):
    manifest = shutil.copytree(store, tmp_path / "store") / "manifest.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "version": 99}))
    with pytest.raises(UserError, match=r"version 99.*Upgrade"):
        open_store(manifest.parent)


def test_the_cache_forgets_stores_that_are_gone(partition, cache):
    gone, kept, new = (partition(*community_tables(seed=seed)) for seed in (11, 12, 13))
    names = [open_store(folder).fingerprint[:32] for folder in (gone, kept, new)]
    still_open, _ = open_graph(gone), open_graph(kept)
    expected = read_store(gone)[1]["src"]
    shutil.rmtree(gone)
    open_graph(new)
    assert [any((cache / "stores").glob(f"{name}*/")) for name in names] == [False, True, True]
    assert still_open.indices.tolist() == expected


def test_scaling_standardises_amounts_and_leaves_flags_and_zeros(monkeypatch):
    monkeypatch.setattr(scaling, "TILE", 1)
    rng = np.random.default_rng(0)
    stamp, flag = 1.7e9 + 1e4 * rng.random(500), rng.random(500) < 0.8
    rare = 1e6 * rng.random(500) * (rng.random(500) < 0.1)
    rows = np.stack([stamp, flag, rare, np.full(500, 7), np.zeros(500)], 1).astype(np.float32)
    found = fit(np.array_split(rows, 7)).apply(rows)
    exact = rows.astype(float).T
    expected = [
        (exact[0] - exact[0].mean()) / exact[0].std(),
        flag,
        exact[2] / np.sqrt(np.mean(exact[2][rare > 0] ** 2)),
        np.zeros(500),
        np.zeros(500),
    ]
    np.testing.assert_allclose(found.T, expected, atol=1e-5)


def test_a_bag_of_words_gets_rows_of_unit_length():
    rng = np.random.default_rng(0)
    words = rng.random((200, 40)) < 0.2
    words[0] = False
    amount = rng.normal(50, 10, (200, 1))
    rows = np.hstack([amount, words]).astype(np.float32)
    found = fit([rows]).apply(rows)
    lengths = np.sqrt(words.sum(1, keepdims=True).clip(1))
    np.testing.assert_allclose(found[:, 1:], words / lengths, atol=1e-6)
    np.testing.assert_allclose(found[:, :1], (amount - amount.mean()) / amount.std(), atol=1e-5)
