"""Edge weights, from the user's table to every layer."""

from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from graphs import assert_same_run, community_tables, open_graph, read_store
from hypothesis import given
from hypothesis import strategies as st

import distgnn
from distgnn.partitioner import adjacency
from distgnn.sampling.sampler import Sampler


def dense_weights(store):
    """`[i, j]` is the weight of the edge from j to i, over the mean weight."""
    nodes, edges = read_store(store)
    matrix, weights = torch.zeros(len(nodes["id"]), len(nodes["id"])), torch.tensor(edges["weight"])
    matrix[edges["dst"], edges["src"]] = weights / weights.mean()
    return matrix


@given(st.lists(st.tuples(*[st.integers(0, 6)] * 3), max_size=30), st.booleans())
def test_repeats_add_up(rows, symmetric):
    src, dst, weights = np.array(rows, np.int32).reshape(-1, 3).T.copy()
    graph, expected = adjacency.from_edges(src, dst, 7, symmetric), Counter()
    for a, b, weight in rows:
        for pair in [(a, b), (b, a)][: (a != b) * (1 + symmetric)]:
            expected[pair] += weight
    sums = adjacency.summed(graph, src, dst, weights.astype(np.float32), symmetric)
    pairs = zip(graph.indices, np.arange(7).repeat(np.diff(graph.indptr)), strict=True)
    assert dict(zip(pairs, sums, strict=True)) == dict(expected)


def test_the_store_holds_each_edge_s_weight_under_the_user_s_ids(partition):
    edges = {"src": [*"abbcd"], "dst": [*"bacde"], "weight": [1, 2, 5, 0, 0.5]}
    nodes, stored = read_store(partition(edges, shards=2))
    found = {(nodes["id"][a], nodes["id"][b]): w for a, b, w in zip(*stored.values(), strict=True)}
    one_way = {("a", "b"): 3, ("b", "c"): 5, ("d", "e"): 0.5}
    assert found == one_way | {(b, a): weight for (a, b), weight in one_way.items()}
    assert dict(zip(nodes["id"], nodes["strength"], strict=True))["b"] == 8


@pytest.mark.parametrize(("shared", "confined"), [(False, False), (True, False), (False, True)])
def test_sampled_edges_bring_their_own_weights(weighted, shared, confined):
    sampler = Sampler(open_graph(weighted), [4, None, 2], shared, copies=True)
    inside, matrix = torch.arange(300) < 200 if confined else None, dense_weights(weighted)
    for block in sampler.sample(torch.arange(50, dtype=torch.int32), 1, inside).blocks:
        expected = matrix[block.dst_ids[block.edge_dst()], block.src_ids[block.indices]]
        torch.testing.assert_close(block.weights, expected)


@pytest.mark.parametrize("kind", ["gcn", "sage", "gat"])
def test_a_trained_layer_equals_its_dense_formula(weighted, tmp_path, kind):
    distgnn.train(weighted, tmp_path, model=kind, layers=1, heads=1, max_steps=2, device="cpu")
    distgnn.predict(tmp_path, tmp_path / "p.parquet", device="cpu")
    (layer,), x = distgnn.load(tmp_path).layers, open_graph(weighted).features.own
    z, matrix = x @ layer.weight[0], dense_weights(weighted)
    looped = matrix + torch.eye(300)
    if kind == "gcn":
        norm = looped.sum(1).rsqrt()
        out = norm[:, None] * looped * norm @ z
    elif kind == "sage":
        out = z + matrix / matrix.sum(1, keepdim=True).clamp(1e-9) @ x @ layer.weight[1]
    else:
        scores = torch.nn.functional.leaky_relu(z @ layer.a_dst.T + layer.a_src @ z.T, 0.2)
        out = (scores + looped.log()).softmax(1) @ z
    expected = (out + layer.bias).softmax(1).amax(1).detach()
    found = pq.read_table(tmp_path / "p.parquet")["probability"]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_equal_weights_of_any_size_give_the_unweighted_model(partition, tmp_path):
    edges, nodes = community_tables()
    pairs = np.unique(np.sort([edges["src"], edges["dst"]], 0), axis=1)
    edges = {"src": pairs[0], "dst": pairs[1]}
    for name, more in [("plain", {}), ("heavy", {"weight": np.full(pairs.shape[1], 1e7)})]:
        store = partition(edges | more, nodes)
        distgnn.train(store, tmp_path / name, hidden=8, epochs=2, fanout=(3, 3), device="cpu")
    assert_same_run(tmp_path / "heavy", tmp_path / "plain")
