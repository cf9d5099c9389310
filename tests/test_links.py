"""Link prediction, embeddings with no labels, and communities."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from graphs import community_tables, open_graph, rated_tables, read_store
from hypothesis import given
from hypothesis import strategies as st

import distgnn
from distgnn import UserError
from distgnn.store.format import open_store
from distgnn.tasks import metrics
from distgnn.tasks.links import RIVALS
from distgnn.training.options import TrainOptions
from distgnn.training.recipe import recipe
from distgnn.training.trainer import Trainer

SMALL = {"task": "link", "hidden": 16, "lr": 0.02, "epochs": 3, "device": "cpu"}


def trainer_of(store, **options):
    return Trainer(open_graph(store), recipe(TrainOptions(**SMALL | options), open_store(store)))


def predicted(run, **options):
    distgnn.predict(run, run / "out.parquet", overwrite=True, **options)
    return pq.read_table(run / "out.parquet").to_pandas()


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    distgnn.train(store, folder := tmp_path_factory.mktemp("link"), **SMALL)
    return folder


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("sampler", ["neighbor", "cluster"])
def test_a_batch_is_that_of_the_graph_without_its_targets(partition, sampler, directed):
    """Each edge is given twice, and half of them in reverse too."""
    edges, nodes = rated_tables()
    src, dst, half = edges["src"], edges["dst"], len(edges["src"]) // 2
    edges = {"src": np.r_[src, src, dst[:half]], "dst": np.r_[dst, dst, src[:half]]}
    edges["weight"] = 1 + edges["src"] % 3
    store = partition(edges, nodes, directed=directed, clusters=8)
    trainer, stored = trainer_of(store, sampler=sampler, fanout=(-1, -1)), read_store(store)[1]
    known = torch.zeros(300, 300)
    known[stored["dst"], stored["src"]] = torch.tensor(stored["weight"]) / np.mean(stored["weight"])
    left = known.clone()
    for split in ("valid", "test"):
        src, dst = (end[:: 2 + RIVALS] for end in trainer.task.questions(split)[:2])
        assert left[dst, src].all()
        left[dst, src] = left[src, dst] = 0
    assert len(src) == round(0.1 * len(stored["src"]) / (2 - directed))
    steps, cluster = trainer.feed.steps(1), torch.tensor(read_store(store)[0]["cluster"])
    for step, (share, batch) in zip(steps, trainer.feed.batches(steps, 0), strict=True):
        src, dst = (share.seeds[end][share.truth] for end in share.query[:2])
        assert left[dst, src].all()
        expected, inside = left.clone(), torch.ones(300)
        expected[dst, src] = expected[src, dst] = 0
        if sampler == "cluster":
            inside = torch.isin(cluster, torch.tensor(step.clusters))
            assert inside[share.seeds].all()
        for block in batch.blocks:
            ids, rows = torch.arange(300) if block.src_ids is None else block.src_ids, block.dst_ids
            found = torch.zeros(block.num_dst, 300)
            found[block.edge_dst(), ids[block.indices]] = block.weights
            torch.testing.assert_close(found, expected[rows] * inside)
            assert block.dst_degree.tolist() == (expected[rows] > 0).sum(1).tolist()
            torch.testing.assert_close(block.src_norm, (expected.sum(1) + 1).rsqrt()[ids])


@pytest.mark.parametrize("bare", [False, True])
def test_a_random_graph_cannot_be_predicted(partition, tmp_path, bare):
    rng = np.random.default_rng(0)
    edges = dict(zip(("src", "dst"), rng.integers(0, 1500, (2, 4000)), strict=True))
    nodes = {"id": np.arange(1500), "features": list(rng.normal(size=(1500, 16)))}
    store = partition(edges, None if bare else nodes)
    result = distgnn.train(store, tmp_path / "run", **SMALL, held_out="0.02,0.2")
    assert 0.45 < result["metrics"]["test"]["roc_auc"] < 0.55


def test_the_users_split_is_held_out_and_never_shows_in_the_weights(partition, tmp_path):
    """Negatives that avoided the held-out edges would differ between the two."""
    (edges, nodes), weights = community_tables(), []
    clusters = tmp_path / "clusters.csv"
    clusters.write_text("id,cluster\n" + "".join(f"{k},{k % 4}\n" for k in range(300)))
    near = {frozenset(pair) for pair in zip(*edges.values(), strict=True)}
    for gap in (3, 7):
        extra = np.array([k for k in range(290) if frozenset((k, k + gap)) not in near][:200])
        both = {"src": np.r_[edges["src"], extra], "dst": np.r_[edges["dst"], extra + gap]}
        both["split"] = ["train"] * len(edges["src"]) + ["test"] * 200
        store, folder = partition(both, nodes, assignment=clusters, shards=1), tmp_path / str(gap)
        result = distgnn.train(store, folder, **SMALL, batch_size=100, weight_decay=0)
        weights.append(distgnn.load(folder).state_dict())
        assert list(result["metrics"]) == ["test"]
        assert (result["metrics"]["test"]["roc_auc"] > 0.55) == (gap == 3)
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_a_step_takes_a_quarter_of_the_edges_that_are_left(partition):
    edges = {
        "src": np.arange(400),
        "dst": np.arange(1, 401),
        "split": ["train", *["test"] * 4] * 80,
    }
    assert [len(step.seeds) for step in trainer_of(partition(edges)).feed.steps(1)] == [20] * 4


def test_predict_gives_the_scores_that_were_reported(store, run):
    asked, ids = trainer_of(store).task.questions("test"), np.array(read_store(store)[0]["id"])
    found = predicted(run, pairs={"src": ids[asked.src], "dst": ids[asked.dst]})
    edges = community_tables()[0]
    true = {frozenset(pair) for pair in zip(*edges.values(), strict=True)}
    ends = map(frozenset, zip(found.src, found.dst, strict=True))
    false = np.array([len(pair) == 2 and pair not in true for pair in ends]).reshape(-1, 2 + RIVALS)
    scores, reported = found.score.to_numpy().reshape(false.shape), distgnn.inspect(run)["metrics"]
    ranks = 1 + ((scores > scores[:, :1]) & false)[:, 2:].sum(1)
    expected = {"mrr": (1 / ranks).mean(), "hits@10": (ranks <= 10).mean()}
    expected["roc_auc"] = (scores[:, :1] > scores[false[:, 1], 1]).mean()
    assert {name: reported["test"][name] for name in expected} == pytest.approx(expected, abs=1e-3)
    np.testing.assert_allclose(found.probability, 1 / (1 + np.exp(-found.score)), rtol=1e-5)


@pytest.mark.parametrize("directed", [False, True])
def test_proposals_are_the_best_of_all_missing_edges(partition, tmp_path, monkeypatch, directed):
    monkeypatch.setattr("distgnn.training.proposing.FLOATS", 1000)
    monkeypatch.setattr("distgnn.training.proposing.NODES", 2)
    (edges, nodes), wanted = community_tables(), [17, 4, 250]
    distgnn.train(partition(edges, nodes, directed=directed), run := tmp_path / "run", **SMALL)
    known = {*zip(*edges.values(), strict=True)}
    known |= set() if directed else {pair[::-1] for pair in known}
    missing = [(a, b) for a in wanted for b in range(300) if a != b and (a, b) not in known]
    scored = predicted(run, pairs=dict(zip(("src", "dst"), np.array(missing).T, strict=True)))
    found = predicted(run, ids=wanted, top=4)
    for number, node in enumerate(wanted):
        ours, expected = found[4 * number :][:4], scored[scored.src == node].nlargest(4, "score")
        assert ours["rank"].tolist() == [1, 2, 3, 4]
        np.testing.assert_allclose(ours[expected.columns], expected, rtol=1e-4)
    assert len(predicted(run, ids=wanted, top=1000)) == len(missing)


def test_a_dot_score_is_that_of_the_embeddings(run):
    pairs = {"src": [1, 2, 3], "dst": [200, 100, 3]}
    for options in ({}, {"all_edges": True}):
        rows = np.stack(predicted(run, embeddings=True, **options).sort_values("id").embedding)
        expected = (rows[pairs["src"]] * rows[pairs["dst"]]).sum(1) / 12**0.5
        np.testing.assert_allclose(predicted(run, pairs=pairs, **options).score, expected, 1e-4)
    some = predicted(run, embeddings=True, ids=[5, 6]).embedding
    np.testing.assert_allclose(np.stack(some), rows[5:7], atol=1e-5)


def test_walks_reach_as_far_as_their_length(partition):
    path = {"src": np.arange(299), "dst": np.arange(1, 300)}
    store = partition(path, community_tables()[1])
    trainer = trainer_of(store, task="unsupervised", walk_length=3, batch_size=50)
    ids, gaps = torch.tensor(read_store(store)[0]["id"]), []
    for epoch in range(8):
        for share, _ in trainer.feed.batches(trainer.feed.steps(epoch), 10 * epoch):
            src, dst = (ids[share.seeds[end][share.truth]] for end in share.query[:2])
            gaps += (src - dst).abs().tolist()
    # Of three lengths: the first gives 1, the second 0 or 2, and the third 3 one time in four.
    shares = np.bincount(gaps) / len(gaps)
    np.testing.assert_allclose(shares, [1 / 6, 7 / 12, 1 / 6, 1 / 12], atol=0.04)


def test_communities_of_embeddings_and_of_a_store(partition, tmp_path):
    edges, nodes = community_tables(degree=16)
    store, out = partition(edges, {"id": nodes["id"]}), tmp_path / "out.parquet"
    distgnn.train(store, tmp_path / "run", **SMALL | {"task": "unsupervised"})
    result = distgnn.communities(tmp_path / "run", out, count=3)
    found = pq.read_table(out).to_pandas()
    assert result["communities"] == 3
    assert (found.id % 3).groupby(found.community).value_counts().nlargest(3).sum() > 280
    distgnn.communities(store, out, overwrite=True)
    stored = read_store(store)[0]
    assert pq.read_table(out).to_pydict() == {"id": stored["id"], "community": stored["cluster"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pairs": {"src": [1], "dst": [999]}}, "999"),
        ({"ids": [999]}, "999"),
        ({"pairs": {"src": [1], "dst": [2]}, "top": 3}, "--top has no meaning"),
        ({"nodes": Path("new.csv")}, "--nodes has no meaning"),
    ],
    ids=str,
)
def test_a_request_that_does_not_fit_is_refused(run, options, message):
    with pytest.raises(UserError, match=message):
        predicted(run, **options)


@given(*[st.lists(st.integers(0, 5), min_size=1, max_size=20)] * 2)
def test_roc_auc_counts_ties_half(positive, negative):
    wins = [(p > n) + (p == n) / 2 for p in positive for n in negative]
    assert metrics.roc_auc(np.array(positive), np.array(negative)) == pytest.approx(np.mean(wins))
