"""Default settings train on raw amounts, and on graphs with no features."""

import numpy as np
import pytest
from graphs import community_tables, dense_adjacency, read_store
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import distgnn
from distgnn.store import structure
from distgnn.store.scaling import Scaling, Survey

QUICK = {"hidden": 32, "epochs": 40, "lr": 0.02, "device": "cpu"}


def fit(*pieces):
    return Scaling.fit(Survey(pieces, pieces[0].shape[1]), lambda: pieces, False)


@given(st.integers(0, 1000))
def test_sparse_and_dense_rows_are_scaled_alike(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(90, 50)) * (rng.random((90, 50)) < rng.random(50) ** 8)
    rows[:, 0], rows[:, 1] = rng.lognormal(0, 4, 90), rng.normal(1e4, 1, 90)
    rows = np.where(rng.random(rows.shape) < 0.02, np.nan, rows).astype(np.float32)
    entries = sparse.csr_array(rows)
    chosen = rng.integers(-1, 50, 50)
    expected = fit(rows).reading(chosen).apply(rows)
    found = fit(entries[:40], entries[40:]).reading(chosen).apply(entries).toarray()
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_a_blank_gets_the_mean_and_a_long_tail_its_logarithm():
    rng = np.random.default_rng(0)
    rows = np.stack([rng.normal(50, 5, 200), rng.lognormal(0, 3, 200)], 1).astype(np.float32)
    rows[::7] = np.nan
    plain = rows.astype(float)
    plain[:, 1] = np.arcsinh(plain[:, 1] / 2 ** np.nanmean(np.log2(plain[:, 1])).round())
    expected = np.nan_to_num((plain - np.nanmean(plain, 0)) / np.nanstd(plain, 0))
    np.testing.assert_allclose(fit(rows[:50], rows[50:]).apply(rows), expected, atol=1e-4)


@pytest.mark.parametrize("telling", ["amount", "stamp", "features"])
def test_raw_amounts_and_time_stamps_train_beside_unit_features(partition, tmp_path, telling):
    (edges, nodes), rng = community_tables(), np.random.default_rng(0)
    signal = {name: nodes["label"] * (name == telling) for name in ("amount", "stamp")}
    nodes["amount"] = 10.0 ** (2 * signal["amount"] + rng.normal(3, 0.5, 300))
    nodes["amount"][0] = 1e15
    nodes["stamp"] = 1.7e12 + 1e10 * (signal["stamp"] + rng.normal(0, 0.25, 300))
    if telling != "features":
        nodes["features"] = list(rng.normal(size=(300, 2)))
    result = distgnn.train(partition(edges, nodes), tmp_path, model="sage", **QUICK)
    assert result["metrics"]["test"]["accuracy"] > 0.8


def test_a_graph_with_no_features_trains_on_its_structure(partition, tmp_path, capsys):
    edges, nodes = community_tables()
    del nodes["features"]
    store = partition(edges, nodes)
    assert "no features, so each node gets 65 structural" in capsys.readouterr().err
    assert distgnn.train(store, tmp_path, **QUICK)["metrics"]["test"]["accuracy"] > 0.8

    stored, edges = read_store(store)[0], dense_adjacency(store).double().numpy()
    none = np.zeros(301, np.int64), np.empty(0, np.int32), np.zeros(300)
    signs = structure.rows(distgnn.Loader(store).ids, *none)[:, :-1]
    step = (edges + np.eye(300)) / (edges.sum(1, keepdims=True) + 1)
    sketch = np.linalg.matrix_power(step, structure.HOPS) @ signs
    sketch /= np.linalg.norm(sketch, axis=1, keepdims=True)
    expected = np.column_stack([sketch, np.log1p(edges.sum(1))])
    np.testing.assert_allclose(stored["features"], expected, atol=1e-5)
