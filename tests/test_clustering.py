import numpy as np
import pymetis
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distgnn.partitioner import adjacency, clustering, moves, sources


def planted(communities, size, inner=8, outer=1):
    """A graph with shuffled ids, and each node's community."""
    rng, nodes = np.random.default_rng(0), communities * size
    src = np.arange(nodes).repeat(inner + outer)
    dst = src // size * size + rng.integers(0, size, len(src))
    far = np.tile(np.arange(inner + outer) >= inner, nodes)
    dst[far] = rng.integers(0, nodes, far.sum())
    ids = rng.permutation(nodes).astype(np.int32)
    return adjacency.from_edges(ids[src], ids[dst], nodes, True), np.argsort(ids) // size


def dense(graph):
    matrix = np.zeros((graph.nodes, graph.nodes), int)
    rows = np.arange(graph.nodes).repeat(np.diff(graph.indptr))
    np.add.at(matrix, (rows, graph.indices), graph.weights if len(graph.weights) else 1)
    return matrix


def cut(graph, part):
    return np.mean(part.repeat(np.diff(graph.indptr)) != part[graph.indices])


@pytest.mark.parametrize("small", [clustering.SMALL, 1000])
def test_planted_communities_are_found(monkeypatch, small):
    monkeypatch.setattr(clustering, "SMALL", small)
    graph, community = planted(16, 400)
    found = clustering.cluster(graph, np.zeros(graph.nodes, bool), 4, 16, 0)
    assert cut(graph, found) <= 1.1 * cut(graph, community)


def test_shrinking_first_cuts_a_real_graph_as_well_as_plain_metis(data):
    source = sources.read(data / "com-dblp.ungraph.txt.gz")
    graph = adjacency.from_edges(source.edges.src, source.edges.dst, len(source.ids), True)
    assert len(graph.indices) > clustering.SMALL
    plain = pymetis.part_graph(400, pymetis.CSRAdjacency(graph.indptr, graph.indices.astype(int)))
    found = clustering.cluster(graph, np.zeros(graph.nodes, bool), 4, 400, 0)
    assert cut(graph, found) <= 1.05 * cut(graph, np.array(plain.vertex_part))


def test_training_nodes_of_one_community_are_spread_evenly():
    graph, community = planted(8, 400)
    found = clustering.cluster(graph, community == 0, 4, 16, 0)
    assert np.abs(np.bincount(found // 4) / 800 - 1).max() <= 0.031
    assert np.abs(np.bincount(found[community == 0] // 4) / 100 - 1).max() <= 0.06
    assert 0.65 * 200 <= np.bincount(found).min() <= np.bincount(found).max() <= 1.1 * 200
    for shard in np.bincount(found[community == 0], minlength=16).reshape(4, 4):
        assert shard.max() <= np.ceil(3 * shard.mean())


@settings(max_examples=300)
@given(st.integers(0, 10**6), st.integers(1, 12), st.sampled_from([0, 0.1, 0.5, 0.95, 1]))
def test_empty_and_overfull_parts_are_repaired(seed, parts, train_share):
    rng = np.random.default_rng(seed)
    shares = clustering.shard_clusters(int(rng.integers(parts, 3 * parts)), parts)
    nodes = int(shares.sum() + rng.choice([0, 1, 5, 200]))
    graph = adjacency.from_edges(*rng.integers(0, nodes, (2, nodes), np.int32), nodes, True)
    loads = np.stack([np.ones(nodes, np.int32), rng.random(nodes) < train_share], axis=1)
    part = rng.integers(0, rng.integers(1, parts + 1), nodes, np.int32)
    bounds = clustering._bounds(loads, shares, clustering.SHARD_SLACK)
    moves.rebalance(graph, loads, part, bounds)
    moves.propagate(graph, loads, part, bounds, 2, seed)
    for kind in (0, 1):
        held = np.bincount(part, loads[:, kind], parts)
        assert (bounds.floor[:, kind] <= held).all()
        assert (held <= bounds.cap[:, kind]).all()
    assert (np.bincount(part, minlength=parts) >= shares).all()


def test_contracting_adds_up_the_edges_between_groups():
    graph, _ = planted(4, 30)
    group = np.arange(120, dtype=np.int32) % 17
    member = np.eye(17, dtype=int)[group]
    expected = member.T @ dense(graph) @ member * (1 - np.eye(17, dtype=int))
    assert (dense(adjacency.contract(graph, group)) == expected).all()


def test_thinning_keeps_each_nodes_heaviest_edges_both_ways():
    graph = adjacency.contract(planted(4, 60)[0], np.arange(240, dtype=np.int32) % 30)
    whole, thin = dense(graph), dense(adjacency.heaviest(graph, 3))
    assert (thin == thin.T).all()
    assert ((thin == whole) | (thin == 0)).all()
    assert (np.sort(thin)[:, -3:] == np.sort(whole)[:, -3:]).all()
    assert np.count_nonzero(thin) <= 2 * 3 * 30
