"""What a store holds for the tasks beyond node classes, from hand-made sources."""

import itertools
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from graphs import community_tables, read_store
from scipy import sparse

import distgnn
from distgnn import UserError
from distgnn.partitioner import clustering, fitting, memory, parquet, sources, streams
from distgnn.partitioner.sources.source import EdgeData, Edges, Features, Graphs, Source
from distgnn.store import structure
from distgnn.store.encoding import Encoding
from distgnn.store.format import SPLITS, open_store
from distgnn.store.labels import Labelling

NAMES = np.array([*SPLITS, None])


@pytest.fixture(autouse=True)
def metis_in_this_process(monkeypatch):
    """Starting its process would take most of these tests' time."""
    child = SimpleNamespace(call=lambda function, *args: function(*args))
    monkeypatch.setattr(clustering, "Child", lambda _: nullcontext(child))


@pytest.fixture
def write(tmp_path, monkeypatch):
    numbers = itertools.count()

    def make(source, out=None, **options):
        out = out or tmp_path / f"store{next(numbers)}"
        with monkeypatch.context() as patch:
            patch.setattr(sources, "read", lambda *_: source)
            distgnn.partition("made by hand", out, **options)
        return out

    return make


def manifest(store):
    return open_store(store).manifest


def frame(store, table):
    return pd.DataFrame(pq.read_table(store / table).to_pydict(), dtype=object)


def features(rows, step=37, form=np.ascontiguousarray):
    rows = np.asarray(rows, np.float32)
    pieces = [form(rows[k : k + step]) for k in range(0, len(rows), step)]
    return Features((("x", rows.shape[1]),), lambda: iter(pieces))


def edges_of(src, dst, weights=None):
    weights = None if weights is None else np.asarray(weights, np.float32)
    return Edges(np.asarray(src, np.int32), np.asarray(dst, np.int32), weights)


def small(nodes=30, edges=400, **parts):
    """A graph with many repeats and self-loops. Ids are positions."""
    src, dst = np.random.default_rng(0).integers(0, nodes, (2, edges))
    source = Source(pa.array(range(nodes)), edges_of(src, dst), features=features(np.eye(nodes)))
    return replace(source, **parts)


def many(sizes, **parts):
    """Stars, whose nodes are shuffled."""
    rng = np.random.default_rng(0)
    of = rng.permutation(np.arange(len(sizes)).repeat(sizes)).astype(np.int32)
    hubs = np.unique(of, return_index=True)[1]
    graphs = Graphs(of, pa.array([f"g{k}" for k in range(len(sizes))]), **parts)
    return Source(pa.array(range(len(of))), edges_of(range(len(of)), hubs[of]), graphs=graphs)


@pytest.mark.parametrize(
    ("values", "kind", "outputs"),
    [
        (["a", None, "b"], "class", 2),
        ([0.5, None, 2.0], "number", 1),
        ([["a", "b"], None, [], ["c"]], "set", 3),
        ([{"a": True, "b": None}, None, {"a": False, "b": True}], "flags", 2),
        ([{"a": 0.5, "b": None, "c": 1.0}, None], "numbers", 3),
    ],
)
def test_labels_of_every_kind_keep_their_type(write, tmp_path, values, kind, outputs):
    labels = pa.array(values * 60)
    stars = many([1] * len(labels), labels=labels)
    labels = labels.take(stars.graphs.of)
    store = write(replace(stars, labels=labels, edge_data=EdgeData(labels)))
    ids = frame(store, "nodes")["id"].to_numpy(int)
    for table in ("nodes", "pairs", "graphs"):
        assert pq.read_table(store / table)["label"].combine_chunks() == labels.take(ids)
    found = manifest(store)
    assert (found.label_kind, found.classes) == (kind, outputs)
    for table in found.examples.values():
        assert table.labelling == Labelling(kind, outputs)
        assert sum(table.splits.values()) == len(labels) - 60 == sum(found.splits.values())
    report = distgnn.update(store, tmp_path / "new", features=np.ones((len(labels), 2)))
    assert report["label_kind"] == report["pairs"]["label_kind"] == kind
    assert frame(tmp_path / "new", "nodes")["label"].equals(frame(store, "nodes")["label"])


def test_hints_about_labels(write, capsys):
    write(small(labels=pa.array(range(30))))
    assert "train --target number" in capsys.readouterr().err
    write(small())
    assert "no labels. Train with --task link" in capsys.readouterr().err
    write(small(edge_data=EdgeData(pa.array([0, 1] * 200))))
    write(many([2, 3], labels=pa.array([0, 1])))
    assert "no labels" not in capsys.readouterr().err


@pytest.mark.parametrize("directed", [False, True])
def test_stored_edges_get_the_mean_of_their_rows_and_pairs_their_own(write, monkeypatch, directed):
    monkeypatch.setattr(parquet, "GROUP_BYTES", 60)
    rng, source = np.random.default_rng(1), small()
    rows = np.where(rng.random((400, 3)) < 0.2, np.nan, rng.normal(5, 2, (400, 3))).astype("f")
    edges = edges_of(*source.edges[:2], rng.integers(0, 4, 400))
    labels = pa.array(np.arange(400) + 0.5, mask=np.arange(400) % 4 == 0)
    split = rng.integers(-1, 3, 400).astype(np.int8)
    data = EdgeData(labels, split, features(rows, form=sparse.csr_array))
    store = write(replace(source, edges=edges, edge_data=data), directed=directed)

    stored_id = np.argsort(frame(store, "nodes")["id"].to_numpy(int))
    given = pd.DataFrame(rows.astype(float)).assign(
        src=stored_id[edges.src], dst=stored_id[edges.dst]
    )
    real = given[(edges.weights > 0) & (edges.src != edges.dst)]
    both = real if directed else pd.concat([real, real.assign(src=real.dst, dst=real.src)])
    means, found = both.groupby(["dst", "src"]).mean(), read_store(store)[1]
    assert list(zip(found["dst"], found["src"], strict=True)) == list(means.index)
    np.testing.assert_allclose(found["features"], means, rtol=1e-6)

    pairs, order = frame(store, "pairs"), given.sort_values(["dst", "src"], kind="stable").index
    np.testing.assert_array_equal(pairs[["src", "dst"]], given.loc[order, ["src", "dst"]])
    np.testing.assert_array_equal(pairs["features"].tolist(), rows[order])
    assert pairs["label"].tolist() == labels.take(order.to_numpy()).to_pylist()
    assert pairs["split"].tolist() == NAMES[split[order]].tolist()
    counted, report = Counter(NAMES[split[np.arange(400) % 4 > 0]]), distgnn.inspect(store)
    assert report["pairs"]["splits"] == {name: counted[name] for name in SPLITS}
    assert (report["edge_features"], report["pairs"]["drawn"]) == (3, False)
    scaling = manifest(store).edge_features.scaling
    np.testing.assert_allclose(scaling.shift, np.nanmean(rows, 0), rtol=1e-5)
    np.testing.assert_allclose(scaling.scale, 1 / np.nanstd(rows, 0), rtol=1e-5)


def test_a_drawn_split_keeps_the_rows_of_a_pair_together(write):
    source = small(edge_data=EdgeData(pa.array([0, 1, None, 1] * 100)))
    first, other = (frame(write(source, seed=seed, clusters=1), "pairs") for seed in (0, 1))
    assert not first["split"].equals(other["split"])
    first["pair"] = [frozenset(ends) for ends in zip(first["src"], first["dst"], strict=True)]
    by_pair = first.fillna({"split": "none"}).groupby("pair")
    assert (by_pair["split"].nunique() == 1).all()
    labelled = by_pair["label"].count() > 0
    assert ((by_pair["split"].first() != "none") == labelled).all()
    counts = by_pair["split"].first().value_counts()[list(SPLITS)]
    np.testing.assert_allclose(counts, np.array([0.6, 0.2, 0.2]) * labelled.sum(), atol=1)


def test_edge_data_with_no_labels_or_no_stored_edge(write):
    data = EdgeData(split=np.array([0, 2], np.int8), features=features([[1], [3]]))
    store = write(replace(small(edge_data=data), edges=edges_of([1, 2], [1, 2])))
    assert manifest(store).columns["pairs"] == ["src", "dst", "split", "features"]
    assert manifest(store).examples["edge"].splits == {"train": 1, "valid": 0, "test": 1}
    assert read_store(store)[1] == {"src": [], "dst": [], "features": []}
    assert not manifest(write(small(edge_data=EdgeData(features=features([[1]] * 400))))).examples


def test_edge_data_of_a_table_stays_with_its_edges(partition):
    src, dst = np.nonzero(np.triu(np.random.default_rng(0).random((20, 20)) < 0.3, 1))
    columns = {"label": (src + dst) % 3, "features": np.column_stack([src, dst]).tolist()}
    store = partition({"src": src, "dst": dst, **columns})
    ids = frame(store, "nodes")["id"].to_numpy(int)
    for table in (frame(store, "edges"), frame(store, "pairs")):
        ends = np.sort(ids[table[["src", "dst"]].to_numpy(int)])
        assert table["features"].tolist() == ends.tolist()
    assert table["label"].tolist() == (ends.sum(1) % 3).tolist()


def test_edge_features_that_are_too_large_are_refused_unread(write, monkeypatch):
    def wide(width):
        return small(edge_data=EdgeData(features=Features((("x", width),), None)))

    with pytest.raises(UserError, match="4,097 dimensions, past the limit of 4,096"):
        write(wide(4097))
    monkeypatch.setattr("distgnn.store.budget.limit", lambda: memory.BASE + 400 * 4 * 4000)
    with pytest.raises(UserError, match=r"400 edges needs about .* fewer features"):
        write(wide(4000))


@pytest.mark.parametrize(
    ("sizes", "options", "counts"),
    [
        ([5, 9, 7, 3] * 50, {"clusters": 12, "shards": 3}, (3, 12)),
        ([900, 1, 1, 2, 1, 900], {}, (4, 6)),
        ([1, 1, 70, 1, 1], {"clusters": 5, "shards": 5}, (5, 5)),
        ([4], {}, (1, 1)),
    ],
)
def test_graphs_stay_whole(write, monkeypatch, sizes, options, counts):
    monkeypatch.delattr(clustering, "cluster")
    source = many(sizes)
    store = write(source, **options)
    nodes, graphs, report = frame(store, "nodes"), frame(store, "graphs"), distgnn.inspect(store)
    owner = [f"g{k}" for k in source.graphs.of[nodes["id"].to_numpy(int)]]
    assert owner == graphs["id"].repeat(graphs["nodes"].astype(int)).tolist()
    assert len(set(zip(owner, nodes["cluster"], strict=True))) == len(sizes) == len(graphs)
    assert (report["shards"], report["clusters"], report["cluster_cut"]) == (*counts, 0)
    assert min(manifest(store).cluster_sizes + [row["nodes"] for row in report["by_shard"]]) > 0
    assert (
        len(sizes) < 100 or max(report["balance"][f"{n}_nodes"] for n in ("shard", "cluster")) < 1.1
    )

    degree = nodes["degree"].to_numpy(int)
    expected = np.column_stack([np.log1p(degree), np.eye(64)[degree.clip(max=63)]])
    np.testing.assert_allclose(nodes["features"].tolist(), expected, rtol=1e-6)
    assert not manifest(store).structural


def test_graphs_sorted_by_label_are_mixed_and_each_class_is_split_alike(write):
    source = many([3] * 105, labels=pa.array(["a"] * 60 + ["b"] * 30 + ["c"] * 10 + [None] * 5))
    graphs, other = (frame(write(source, seed=seed), "graphs") for seed in (0, 1))
    assert graphs["id"].tolist() != other["id"].tolist()
    assert {"a", "b"} <= set(graphs["label"][:20]) & set(graphs["label"][-20:])
    counts = pd.crosstab(graphs["label"], graphs["split"])[list(SPLITS)]
    assert counts.to_numpy().tolist() == [[36, 12, 12], [18, 6, 6], [6, 2, 2]]
    assert graphs["split"].isna().equals(graphs["label"].isna())


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (many([5, 5]), {"shards": 3}, "more than the 2 graphs"),
        (many([5, 5]), {"clusters": 3}, "more than the 2 graphs"),
        (many([5, 5]), {"assignment": "parts"}, "Leave out --assignment"),
        (many([5, 5]), {"inductive": True}, "many graphs"),
        (small(), {"inductive": True}, "no labels and no split"),
        (small(split=np.zeros(30, np.int8)), {"inductive": True}, "no node is one"),
        (small(split=np.ones(30, np.int8)), {"inductive": True}, "every node is one"),
        (small(labels=pa.array([0] * 30)), {"inductive": True, "clusters": 19}, "the 18 nodes"),
    ],
)
def test_what_cannot_be_is_refused(write, source, options, message):
    with pytest.raises(UserError, match=message):
        write(source, **options)


def test_the_further_tables_are_updated_overwritten_and_cleared(write):
    stars = many([2, 3, 4], labels=pa.array([0, 1, 0]))
    source = replace(stars, edge_data=EdgeData(pa.array([1] * 9), None, features(np.eye(9))))
    store = write(source)
    before = manifest(store)
    distgnn.update(store, store, label=np.arange(9) % 2, overwrite=True)
    after = manifest(store)
    assert (after.examples, after.edge_features) == (before.examples, before.edge_features)
    assert after.columns == before.columns | {"nodes": after.columns["nodes"]}
    (store / "manifest.json").unlink()  # As a killed job leaves it.
    write(source, store, seed=1)
    assert {str(p.relative_to(store)) for p in store.glob("*/*")} == {
        file.path for file in manifest(store).files
    }
    write(small(), store, overwrite=True)
    assert {path.name for path in store.iterdir()} == {"manifest.json", "nodes", "edges"}


def twins(width):
    """Two sources that differ only at their unseen nodes, and in how their features stream."""
    (given, nodes), rng = community_tables(), np.random.default_rng(0)
    split = np.array([SPLITS.index(name) for name in nodes["split"]], np.int8)
    split[:10] = -1
    seen, labels = split <= 0, pa.array(nodes["label"], mask=np.arange(300) % 7 == 0)

    def draw(rows, width):
        return rng.lognormal(0, 3, (rows, width)) * (rng.random((rows, width)) < 3 / max(width, 1))

    x, on_edges = draw(300, width), draw(900, 3)
    table = np.column_stack([given["src"], given["dst"], on_edges])
    kept = seen[given["src"]] & seen[given["dst"]]
    added = np.column_stack([rng.choice(np.flatnonzero(~seen), 500), rng.integers(0, 300, 500)])
    other = np.insert(
        table[kept], rng.integers(0, kept.sum(), 500), np.hstack([added, 9 * draw(500, 3)]), 0
    )
    found = []
    for rows, values, how in (
        (table, x, (37, np.ascontiguousarray)),
        (other, np.where(seen[:, None], x, rng.normal(50, 9, x.shape)), (64, sparse.csr_array)),
    ):
        data = EdgeData(pa.array(rows[:, 3] > 1), None, features(rows[:, 3:], *how))
        own = features(values, *how) if width else Features()
        found.append(Source(pa.array(range(300)), edges_of(*rows.T[:3]), labels, split, own, data))
    return found, seen


def trained_on(store):
    """All that training reads of an inductive store's manifest, nodes and pairs."""
    found, nodes, pairs = manifest(store), frame(store, "nodes"), frame(store, "pairs")
    rank = nodes.groupby("cluster").cumcount().to_numpy()
    seen = rank < np.array(found.cluster_seen)[nodes["cluster"].to_numpy(int)]
    inner = seen[pairs["src"].to_numpy(int)] & seen[pairs["dst"].to_numpy(int)]
    names = "scaling edge_features feature_columns cluster_sizes cluster_seen cluster_train"
    return {name: getattr(found, name) for name in [*names.split(), "shard_starts"]} | {
        "nodes": nodes[seen][["node", "id", "cluster", "split"]].to_dict("list"),
        "pairs": pairs[inner].to_dict("list"),
    }


@pytest.mark.parametrize(
    ("width", "options"),
    [
        (3, {"clusters": 10}),
        (3, {"directed": True}),
        (0, {"clusters": 10}),
        (100, {}),
        (3, {"assignment": np.arange(300) % 100}),
    ],
)
def test_nothing_that_training_reads_depends_on_an_unseen_node(
    write, monkeypatch, tmp_path, width, options
):
    monkeypatch.setattr(streams, "PIECE", 100)
    monkeypatch.setattr(streams, "WIDEST_DENSE", 99)
    monkeypatch.setattr(fitting, "WIDE", 100)
    monkeypatch.setattr("distgnn.partitioner.placing.SHARD_BYTES", 2500 if width else 10_000)
    if "assignment" in options:
        np.savetxt(tmp_path / "parts", options["assignment"], "%d")
        options = {"assignment": tmp_path / "parts"}
    given, seen = twins(width)
    stores = [write(source, inductive=True, **options) for source in given]
    first, second = map(trained_on, stores)
    assert first == second
    assert sorted(first["nodes"]["id"]) == np.flatnonzero(seen).tolist()
    assert distgnn.inspect(stores[1])["seen_nodes"] == seen.sum()

    found, (nodes, edges) = manifest(stores[1]), read_store(stores[1])
    inner = np.isin(edges["src"], first["nodes"]["node"]) & np.isin(
        edges["dst"], first["nodes"]["node"]
    )
    assert found.scaling.edge == pytest.approx(1 / np.array(edges["weight"])[inner].mean())
    if width == 100:
        assert found.entries == sum(map(len, nodes["feature_values"])) > 100 * (~seen).sum()
    if not width:
        indptr = np.cumsum([0, *nodes["degree"]])
        whole = indptr, np.array(edges["src"], np.int32), np.diff(indptr)
        expected = structure.rows(pa.array(nodes["id"]), *whole)
        np.testing.assert_allclose(nodes["features"], expected, atol=1e-5)


def test_unseen_nodes_lie_near_their_neighbours(write):
    """Twelve cliques, each a third seen."""
    src, dst = np.nonzero(np.kron(np.eye(12), np.ones((15, 15))))
    split = (np.arange(180) % 3).astype(np.int8)
    source = replace(small(180, split=split), edges=edges_of(src, dst))
    report = distgnn.inspect(write(source, inductive=True, shards=2, clusters=4))
    assert (report["cluster_cut"], report["balance"]["cluster_nodes"]) == (0, 1)


def test_blanks_categories_and_bad_values_that_only_unseen_nodes_have(partition):
    edges, nodes = community_tables(60)
    unseen, rng = nodes["split"] != "train", np.random.default_rng(0)
    nodes |= {"age": rng.normal(40, 9, 60).astype("f"), "town": rng.choice(["b", "d"], 60)}
    nodes["club"] = np.where(unseen, "chess", None)
    odd = {
        "age": np.where(unseen, np.nan, nodes["age"]),
        "town": np.where(unseen, "a", nodes["town"]),
    }
    plain = partition(edges, nodes, inductive=True, add_features="town")
    store = partition(edges, nodes | odd, inductive=True, add_features="town,club")
    for name in ("feature_columns", "encodings", "scaling"):
        assert getattr(manifest(store), name) == getattr(manifest(plain), name)
    assert manifest(store).encodings == {"town": Encoding("category", ["b", "d"])}
    assert manifest(store).scaling.shift[12] == pytest.approx(nodes["age"][~unseen].mean())
    rows = np.array(frame(store, "nodes").sort_values("id")["features"].tolist())[:, 12:]
    expected = np.column_stack([odd["age"], odd["town"] == "b", odd["town"] == "d"])
    np.testing.assert_array_equal(rows, expected)
    with pytest.raises(UserError, match="not a finite number"):
        partition(edges, nodes | {"age": np.where(unseen, np.inf, 1)}, inductive=True)


def test_an_inductive_store_is_updated_from_its_seen_nodes(write, tmp_path):
    split, labels = (np.arange(30) % 3).astype(np.int8), pa.array([0, 1, 1] * 5 + [None] * 15)
    store, new = write(small(split=split, labels=labels), inductive=True), tmp_path / "new"
    ids = np.random.default_rng(0).permutation(30)
    distgnn.update(store, new, nodes={"id": ids, "x": ids + 1.0, "label": ids % 2}, features="x")
    assert manifest(new).scaling.shift == pytest.approx([np.arange(1, 31, 3).mean()])
    assert manifest(new).cluster_seen == manifest(store).cluster_seen
    found = frame(new, "nodes").sort_values("id")["split"].to_numpy()
    assert (found[:15] == NAMES[split[:15]]).all()
    assert ((found == "train") == (split == 0)).all()
    assert manifest(new).splits == {"train": 10, "valid": 10, "test": 10}
    distgnn.update(store, new, nodes={"id": ids, "split": NAMES[ids % 3]}, overwrite=True)
    with pytest.raises(UserError, match=r"is inductive.*partition"):
        distgnn.update(store, new, split={"train": [0, 1]}, overwrite=True)
