import numpy as np
import pytest
import torch
from graphs import community_tables, dense_adjacency, open_graph, read_store, whole_block
from hypothesis import given
from hypothesis import strategies as st

from distgnn.nn.architecture import Architecture
from distgnn.ops import functional as ops
from distgnn.ops.cpu.sampling import neighbours
from distgnn.ops.sparse import SparseRows
from distgnn.sampling import schedule
from distgnn.sampling.sampler import Sampler
from distgnn.store import table
from distgnn.training import inference
from distgnn.training.inference import Inference
from distgnn.training.weights import new_model

KINDS = ["gcn", "gat", "sage"]


def model_of(kind, layers=3):
    return new_model(Architecture(kind, 12, 3, layers, 16, heads=2, residual=True), 0).eval()


def edges_of(batch):
    """Each block's edges as (source, destination) in stored ids."""
    found, ids = [], None
    for block in batch.blocks:
        src = block.indices if ids is None else ids[block.indices]
        dst, ids = block.dst_ids.repeat_interleave(block.indptr.diff()), block.dst_ids
        found.append(sorted(zip(src.tolist(), dst.tolist(), strict=True)))
    return found


def inferred(graph, model, nodes):
    pieces = Inference(graph, nodes, len(model.layers)).run(model, "")
    return torch.cat([piece.output for piece in pieces])


@pytest.mark.parametrize("kind", KINDS)
def test_all_neighbours_all_clusters_and_the_full_graph_agree(store, kind):
    graph, model = open_graph(store), model_of(kind)
    train = graph.nodes_in("train")
    expected = model([whole_block(dense_adjacency(store))] * 3, graph.features.own)[train]
    ((step, inside),) = [
        (step, inside.clone())
        for step, inside in schedule.with_masks(
            graph, schedule.by_clusters(graph.cluster_starts.numpy(), train, 21, 0, 1)
        )
    ]
    batches = [
        Sampler(graph, [None] * 3).sample(train, 0),
        Sampler(graph, [1000] * 3).sample(train, 0),
        Sampler(graph, [1000] * 3, shared=True).sample(train, 0),
        Sampler(graph, [None] * 3).sample(step.seeds, 0, inside),
    ]
    for batch in batches:
        torch.testing.assert_close(model(*batch), expected)


@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_layer_wise_inference_is_exact(store, monkeypatch, kind, bounded, layers):
    if bounded:
        monkeypatch.setattr(inference, "PIECE", 16 * 100)
        monkeypatch.setattr(inference, "IN_PLACE", 0)
        monkeypatch.setattr(table, "WINDOW", 4096)
    graph, model = open_graph(store), model_of(kind, layers)
    expected = model([whole_block(dense_adjacency(store))] * layers, graph.features.own)
    for nodes in (torch.arange(300), torch.tensor([7, 150, 299])):
        torch.testing.assert_close(inferred(graph, model, nodes.int()), expected[nodes])


@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("hidden", [16, 200])
@pytest.mark.parametrize("kind", KINDS)
def test_sparse_features_give_the_output_of_dense_ones(bags, kind, hidden, residual):
    graph, everyone = open_graph(bags), torch.arange(300).int()
    shape = Architecture(kind, 200, 3, 2, hidden, heads=2, residual=residual, layer_norm=True)
    model, batch = (
        new_model(shape, 0).eval(),
        Sampler(graph, [None] * 2).sample(everyone[5::7].clone(), 0),
    )
    expected = model([whole_block(dense_adjacency(bags))] * 2, graph.features.own)
    assert isinstance(batch.x, SparseRows)
    torch.testing.assert_close(model(*batch), expected[5::7])
    torch.testing.assert_close(inferred(graph, model, everyone), expected)


def test_inference_never_copies_the_rows_of_a_hub(partition, monkeypatch):
    _, nodes = community_tables(nodes=3000)
    store = partition({"src": np.arange(1, 3000), "dst": np.zeros(2999, int)}, nodes)
    graph, model = open_graph(store), model_of("gat")
    copied, gather = [], table.Table.gather
    monkeypatch.setattr(inference, "PIECE", 16 * 500)
    monkeypatch.setattr(inference, "IN_PLACE", 0)
    monkeypatch.setattr(
        table.Table,
        "gather",
        lambda self, rows, out=None: copied.append(len(rows)) or gather(self, rows, out),
    )
    found = inferred(graph, model, torch.arange(3000).int())
    expected = model([whole_block(dense_adjacency(store))] * 3, graph.features.own)
    torch.testing.assert_close(found, expected)
    assert 0 < max(copied) < 1000


@pytest.mark.parametrize("kind", KINDS)
def test_relabelling_the_nodes_permutes_the_output(store, partition, kind):
    edges, nodes = community_tables()
    rng = np.random.default_rng(1)
    name, order = rng.permutation(300), rng.permutation(300)
    renamed = {key: [column[k] for k in order] for key, column in {**nodes, "id": name}.items()}
    other = partition({key: name[ends] for key, ends in edges.items()}, renamed, shards=2)
    outputs = [
        inferred(open_graph(folder), model_of(kind), torch.arange(300).int())[
            np.argsort(read_store(folder)[0]["id"])
        ]
        for folder in (store, other)
    ]
    torch.testing.assert_close(outputs[0], outputs[1][name])


@pytest.mark.parametrize("fanout", [None, 2])
def test_a_cluster_batch_is_the_induced_subgraph(store, fanout):
    graph, (nodes, edges) = open_graph(store), read_store(store)
    cluster, pairs = nodes["cluster"], list(zip(edges["src"], edges["dst"], strict=True))
    steps = schedule.by_clusters(graph.cluster_starts.numpy(), graph.nodes_in("train"), 7, 0, 1)
    total = kept = reinserted = 0
    for number, (step, inside) in enumerate(schedule.with_masks(graph, steps)):
        members = {k for k in range(300) if cluster[k] in step.clusters}
        induced = [(s, d) for s, d in pairs if s in members and d in members]
        reached = {k for k in members if nodes["split"][k] == "train"}
        assert step.seeds.tolist() == sorted(reached)
        batch = Sampler(graph, [fanout] * 3).sample(step.seeds, number, inside)
        for found in reversed(edges_of(batch)):
            expected = sorted((s, d) for s, d in induced if d in reached)
            if fanout:
                assert set(found) <= set(expected)
                counts = [np.bincount([d for _, d in e], minlength=300) for e in (found, expected)]
                assert (counts[0] == counts[1].clip(max=fanout)).all()
            else:
                assert found == expected
            reached |= {s for s, _ in found}
        total += sum(d in members for _, d in pairs)
        kept += len(induced)
        reinserted += sum(cluster[s] != cluster[d] for s, d in induced)
    assert reinserted > 0
    shares = {"edges_kept": kept / total, "edges_reinserted": reinserted / kept}
    assert schedule.edge_shares(graph, steps) == pytest.approx(shares)


@pytest.mark.parametrize("shared", [False, True])
def test_fanouts_run_from_the_seeds_outward_whoever_holds_the_seeds(store, shared):
    graph = open_graph(store)
    seeds, sampler = graph.nodes_in("train"), Sampler(graph, [4, 1], shared)
    batch = sampler.sample(seeds, 5)
    for block, fanout in zip(batch.blocks, [1, 4], strict=True):
        assert block.indptr.diff().tolist() == block.dst_degree.clamp(max=fanout).tolist()
    halves = [edges_of(sampler.sample(half, 5)) for half in seeds.chunk(2)]
    assert [sorted({*a, *b}) for a, b in zip(*halves, strict=True)] == edges_of(batch)
    assert edges_of(sampler.sample(seeds, 6)) != edges_of(batch)


@pytest.mark.parametrize("shared", [False, True])
def test_a_sampled_gcn_sum_averages_to_the_dense_formula(partition, shared):
    values = np.random.default_rng(0).normal(size=101)
    star = {"src": np.arange(1, 101), "dst": np.zeros(100, int)}
    graph = open_graph(partition(star, {"id": np.arange(101), "value": values}))
    hub, x = graph.degree.argmax()[None].int(), graph.features.own + 2
    sampler = Sampler(graph, [5], shared)
    sums = [ops.aggregate(sampler.sample(hub, k).blocks[0], x, "gcn", "add") for k in range(2000)]
    expected = x[hub] / 101 + (x.sum() - x[hub]) / (101 * 2) ** 0.5
    torch.testing.assert_close(torch.stack(sums).mean(0), expected, rtol=0.015, atol=0)


def test_messages_flow_from_src_to_dst(partition):
    nodes = {"id": list("abc"), "is_a": [1, 0, 0], "is_b": [0, 1, 0], "is_c": [0, 0, 1]}
    store = partition({"src": ["a", "b"], "dst": ["b", "c"]}, nodes, directed=True)
    (block,), x = Sampler(open_graph(store), [None]).sample(torch.arange(3).int(), 0)
    heard = ops.aggregate(block, x, "mean", "concat")[:, 3:].tolist()
    expected = {"a": [0, 0, 0], "b": [1, 0, 0], "c": [0, 1, 0]}
    assert dict(zip(read_store(store)[0]["id"], heard, strict=True)) == expected


@given(st.integers(1, 5000), st.integers(1, 1100), st.integers(0, 99))
def test_an_epoch_takes_each_example_once(count, size, epoch):
    train = torch.arange(count).int() * 3
    steps = schedule.by_nodes(train, size, 0, epoch)
    sizes = [len(step.seeds) for step in steps]
    assert torch.cat([step.seeds for step in steps]).sort().values.equal(train)
    assert len(sizes) == -(-count // size)
    assert set(sizes[:-2]) <= {size}
    assert min(count, size // 2) <= min(sizes) <= max(sizes) <= size


def test_edge_offsets_may_pass_2_to_the_31(tmp_path):
    indices = np.memmap(tmp_path / "sparse", np.int32, "w+", shape=2**31 + 10)
    indices[-10:] = np.arange(10) + 100
    arrays = (
        torch.tensor([0, 2**31, 2**31 + 10]),
        torch.from_numpy(indices),
        torch.tensor([1]).int(),
    )
    assert neighbours(*arrays)[1].tolist() == list(range(100, 110))
    for shared in (False, True):
        assert len({*neighbours(*arrays, 4, 0, shared)[1].tolist()} & {*range(100, 110)}) == 4
    (tmp_path / "sparse").unlink()
