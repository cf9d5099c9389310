import errno
import json
import signal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from graphs import community_tables, open_graph, read_store, write_dataset
from hypothesis import given, settings
from hypothesis import strategies as st

import distgnn
from distgnn import UserError
from distgnn.locks import sole_writer
from distgnn.partitioner import adjacency, clustering, memory, parquet, shards


def stored_edges(store):
    nodes, edges = read_store(store)
    return [(nodes["id"][s], nodes["id"][d]) for s, d in zip(*edges.values(), strict=True)]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("small_pieces", [False, True])
@pytest.mark.parametrize("directed", [False, True])
def test_shards_reassemble_into_the_input(partition, monkeypatch, directed, small_pieces):
    if small_pieces:
        monkeypatch.setattr(adjacency, "PIECE", 37)
        monkeypatch.setattr(parquet, "GROUP_ROWS", 50)
        monkeypatch.setattr(parquet, "GROUP_BYTES", 100)
        monkeypatch.setattr(clustering, "SMALL", 100)
    rng = np.random.default_rng(0)
    numbers = rng.permutation(500).tolist()
    nodes = {
        "id": [f"n{k}" for k in numbers],
        "features": [[k, -k / 4] for k in numbers],
        "label": [None if k % 11 == 0 else f"class {k % 3}" for k in numbers],
        "split": [None if k % 11 == 0 else ("train", "valid", "test")[k % 7 % 3] for k in numbers],
    }
    given_edges = [(f"n{a}", f"n{b}") for a, b in rng.integers(0, 490, (3000, 2))]
    edges = dict(zip(("src", "dst"), zip(*given_edges, strict=True), strict=True))
    store = partition(edges, nodes, shards=3, clusters=10, directed=directed)

    expected = {(a, b) for a, b in given_edges if a != b}
    expected |= set() if directed else {(b, a) for a, b in expected}
    assert sorted(stored_edges(store)) == sorted(expected)
    found, _ = read_store(store)
    rows = [sorted(zip(*(table[name] for name in nodes), strict=True)) for table in (found, nodes)]
    assert rows[0] == rows[1]
    assert found["node"] == list(range(500))


@settings(max_examples=12)
@given(st.data())
def test_any_small_graph_keeps_its_edges_and_fills_its_clusters(tmp_path_factory, data):
    count = data.draw(st.integers(1, 30))
    ends = st.integers(0, count - 1)
    pairs = data.draw(st.lists(st.tuples(ends, ends), max_size=60))
    clusters = data.draw(st.integers(1, count))
    shard_count = data.draw(st.integers(1, clusters))
    split = data.draw(st.lists(st.sampled_from(["train", "test"]), min_size=count, max_size=count))
    folder = tmp_path_factory.mktemp("small")
    src, dst = np.array(pairs, np.int64).reshape(-1, 2).T
    nodes = {"id": range(count), "label": [0] * count, "split": split}
    source = write_dataset(folder / "source", {"src": src, "dst": dst}, nodes)
    distgnn.partition(source, folder / "store", shards=shard_count, clusters=clusters)
    expected = {edge for a, b in pairs if a != b for edge in ((a, b), (b, a))}
    assert sorted(stored_edges(folder / "store")) == sorted(expected)
    assert set(read_store(folder / "store")[0]["cluster"]) == set(range(clusters))
    assert len(open_graph(folder / "store").indices) == len(expected)


def test_clusters_nest_in_shards_and_the_report_counts_right(store):
    files = {name: sorted((store / name).iterdir()) for name in ("nodes", "edges")}
    tables = [pq.read_table(path).to_pydict() for path in files["nodes"]]
    shard = np.repeat(np.arange(7), [len(table["node"]) for table in tables])
    nodes, edges = read_store(store)
    cluster, src, dst = np.array(nodes["cluster"]), edges["src"], edges["dst"]
    assert (np.diff(cluster) >= 0).all()
    assert sum(len(set(table["cluster"])) for table in tables) == 21
    for number, path in enumerate(files["edges"]):
        assert set(shard[pq.read_table(path)["dst"]]) == {number}
    assert nodes["degree"] == np.bincount(dst, minlength=300).tolist()

    report = distgnn.inspect(store)
    assert [report[k] for k in ("nodes", "edges", "shards", "clusters")] == [300, len(src), 7, 21]
    assert report["shard_cut"] == pytest.approx(np.mean(shard[src] != shard[dst]))
    assert report["cluster_cut"] == pytest.approx(np.mean(cluster[src] != cluster[dst]))
    assert report["balance"]["cluster_nodes"] == pytest.approx(
        np.bincount(cluster).max() / 300 * 21
    )
    assert [row["train"] for row in report["by_shard"]] == [
        t["split"].count("train") for t in tables
    ]


def test_drops_are_counted_and_printed(partition, capsys):
    store = partition({"src": list("aaabac"), "dst": list("bbbaaa")})
    assert sorted(stored_edges(store)) == [("a", "b"), ("a", "c"), ("b", "a"), ("c", "a")]
    assert "6 given, less 1 self-loops and 3 repeats, leave 2" in capsys.readouterr().err


def test_the_order_of_the_edges_makes_no_difference_but_the_seed_does(partition):
    edges, nodes = community_tables()
    flipped = {"src": edges["dst"][::-1], "dst": edges["src"][::-1]}
    stores = partition(edges, nodes), partition(flipped, nodes), partition(edges, nodes, seed=1)
    first, same, other = (distgnn.inspect(store)["cluster_cut"] for store in stores)
    assert read_store(stores[0]) == read_store(stores[1])
    assert first == same != other


def test_one_part_needs_no_metis(partition, monkeypatch):
    monkeypatch.setattr(clustering.Child, "call", None)
    report = distgnn.inspect(partition(*community_tables(), shards=1, clusters=1))
    assert (report["clusters"], report["cluster_cut"]) == (1, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clusters": 301}, "more than the 300 nodes"),
        ({"shards": 301}, "more than the 300 nodes"),
        ({"shards": 5, "clusters": 4}, "fewer than --shards"),
        ({"shards": 0}, "--shards should be greater"),
    ],
)
def test_impossible_counts_are_refused_and_leave_nothing(tmp_path, options, message):
    source = write_dataset(tmp_path / "source", *community_tables())
    with pytest.raises(UserError, match=message):
        distgnn.partition(source, tmp_path / "store", **options)
    assert not (tmp_path / "store").exists()


def test_a_split_is_drawn_from_the_labelled_nodes(partition, capsys):
    edges, nodes = community_tables()
    nodes["label"] = pa.array(nodes["label"], mask=nodes["id"] >= 200)
    del nodes["split"]
    found = [read_store(partition(edges, nodes, seed=seed))[0] for seed in (0, 0, 1)]
    first, same, other = (dict(zip(t["id"], t["split"], strict=True)) for t in found)
    assert first == same != other
    assert [k for k in range(300) if first[k] is None] == list(range(200, 300))
    assert [found[0]["split"].count(name) for name in ("train", "valid", "test")] == [120, 40, 40]
    assert "120 train, 40 valid, 40 test" in capsys.readouterr().err


def test_a_store_is_replaced_only_when_asked(partition, tmp_path):
    store = partition(*community_tables())
    before, edges = snapshot(store), len(open_graph(store).indices)
    (store / "notes.txt").write_text("mine")
    other = write_dataset(tmp_path / "other", {"src": [1], "dst": [2]})
    with pytest.raises(UserError, match="--overwrite"):
        distgnn.partition(other, store)
    assert snapshot(store) == {**before, store / "notes.txt": b"mine"}
    distgnn.partition(other, store, overwrite=True)
    assert sorted(stored_edges(store)) == [(1, 2), (2, 1)]
    assert len(open_graph(store).indices) == 2 != edges
    assert (store / "notes.txt").exists()


def test_a_folder_that_is_no_store_is_never_written_to(tmp_path):
    for name, columns in zip(("edges", "nodes"), community_tables(), strict=True):
        (tmp_path / name).mkdir()
        pq.write_table(pa.table(columns), tmp_path / name / "part-0.parquet")
    before = snapshot(tmp_path)
    with pytest.raises(UserError, match="not a store"):
        distgnn.partition(tmp_path, tmp_path, overwrite=True)
    assert snapshot(tmp_path) == before


def test_a_second_writer_is_told(tmp_path):
    source = write_dataset(tmp_path / "source", *community_tables())
    with sole_writer(tmp_path / "store"), pytest.raises(UserError, match="Another job"):
        distgnn.partition(source, tmp_path / "store")


def test_a_full_disk_leaves_the_old_store_whole(partition, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    store = partition(*community_tables())
    before = snapshot(store)
    other = write_dataset(tmp_path / "other", *community_tables(seed=1))
    monkeypatch.setattr(shards, "write_nodes", fail)
    with pytest.raises(OSError, match="No space"):
        distgnn.partition(other, store, overwrite=True)
    assert snapshot(store) == before


KILLED_WHILE_PUBLISHING = """
import os, pathlib, signal, sys, distgnn
replace = pathlib.Path.replace
def dying(self, target):
    if target.name == "manifest.json":
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(self, target)
pathlib.Path.replace = dying
distgnn.partition(*sys.argv[1:], overwrite=True)
"""


@pytest.mark.parametrize("replacing", [False, True])
def test_a_killed_job_leaves_the_old_store_or_none(partition, tmp_path, replacing):
    store = partition(*community_tables()) if replacing else tmp_path / "store"
    before = distgnn.inspect(store) if replacing else None
    other = write_dataset(tmp_path / "other", *community_tables(nodes=90))
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_PUBLISHING, other, store])
    assert killed.returncode == -signal.SIGKILL
    if replacing:
        assert distgnn.inspect(store) == before
        assert open_graph(store).num_nodes == 300
    else:
        with pytest.raises(UserError, match="not a finished store"):
            distgnn.inspect(store)
    distgnn.partition(other, store, shards=2, overwrite=replacing)
    listed = json.loads((store / "manifest.json").read_text())["shards"]
    files = {store / shard[name]["path"] for shard in listed for name in ("nodes", "edges")}
    assert set(snapshot(store)) == {*files, store / "manifest.json"}


@pytest.mark.parametrize(("clusters", "shard_count"), [(12, 3), (2, None)])
def test_an_assignment_from_elsewhere_is_kept(partition, tmp_path, clusters, shard_count):
    given = np.arange(300) * 7 % clusters
    (tmp_path / "parts").write_text("\n".join(map(str, given)))
    edges, nodes = community_tables()
    store = partition(edges, nodes, assignment=tmp_path / "parts", shards=shard_count)
    found, described = read_store(store)[0], distgnn.inspect(store)
    assert len(set(zip(given[found["id"]], found["cluster"], strict=True))) == clusters
    assert (described["clusters"], described["shards"]) == (clusters, shard_count or 2)
    assert described["balance"]["shard_nodes"] == 1
    # Of 12 clusters, four make up each of the graph's three communities.
    assert described["shard_cut"] < (0.2 if shard_count else 0.6)


def test_plain_metis_shrinks_nothing(partition, monkeypatch):
    expected = read_store(partition(*community_tables(), clusters=8))
    monkeypatch.setattr(clustering, "SMALL", 100)
    assert read_store(partition(*community_tables(), clusters=8, plain_metis=True)) == expected
    assert read_store(partition(*community_tables(), clusters=8)) != expected


def test_a_graph_that_cannot_fit_is_refused_before_its_edges_are_read(partition, monkeypatch):
    monkeypatch.setattr("distgnn.store.budget.limit", lambda: memory.BASE + 800 * memory.EDGE)
    monkeypatch.setattr("distgnn.partitioner.sources.edges._grouped", None)
    with pytest.raises(UserError, match=r"900 edges needs about .* allows 500"):
        partition(*community_tables())


def test_partitioning_does_without_torch():
    """It would cost seconds and half a GB."""
    modules = "distgnn.partitioner.pipeline, distgnn.partitioner.updating"
    check = f"import sys, {modules}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "False\n"
