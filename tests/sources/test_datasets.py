"""Folders of parts, dataset folders, the OGB layout and real graphs."""

import numpy as np
import pyarrow as pa
import pytest

from distgnn.errors import UserError
from distgnn.partitioner.options import Columns
from distgnn.partitioner.sources import read


@pytest.fixture
def spark_folder(write, tmp_path):
    """Shuffled nodes whose label and features follow from the id; the last has no edge."""
    order = np.random.default_rng(0).permutation(20)
    for part, ids in enumerate([order[:7].astype(np.int32), order[:0], order[7:]]):
        x = pa.array([[n, -n] for n in ids.tolist()], pa.list_(pa.float32()))
        write(f"nodes/part-{part}.parquet", {"id": ids, "x": x, "label": ids % 3})
    write("nodes/_SUCCESS", "")
    write("nodes/.part-0.parquet.crc", b"\0\1")
    write("edges/part-0.csv", "")
    for part in (1, 2):
        rows = "".join(f"{n},{n + 1}\n" for n in range(9 * part - 9, 9 * part))
        write(f"edges/part-{part}.csv", "src,dst\n" + rows)
    return tmp_path


def test_parts_stay_aligned(spark_folder, small_pieces):
    source = read(spark_folder)
    ids = source.ids.to_numpy()
    assert sorted(ids) == list(range(20))
    assert ids[source.edges.src].tolist() == (ids[source.edges.dst] - 1).tolist() == list(range(18))
    assert source.labels.to_pylist() == (ids % 3).tolist()
    pieces = list(source.features.stream())
    assert max(piece.nbytes for piece in pieces) <= 64
    assert np.concatenate(pieces).tolist() == [[n, -n] for n in ids]


def test_nodes_overrides_the_folder(spark_folder, write):
    assert len(read(spark_folder, write("other.parquet", {"id": range(30)})).ids) == 30


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("nodes/part-3.parquet", b"PAR1\x15\x04", "part-3.parquet is cut off"),
        ("nodes/part-3.parquet", b"", "part-3.parquet is cut off"),
        ("nodes/part-3.parquet", {"id": [99]}, "other columns"),
        ("nodes/_delta_log/0.json", "{}", "Delta"),
        ("nodes/metadata/v1.metadata.json", "{}", "Iceberg"),
        ("nodes/old/part-0.parquet", {"id": [99]}, "folder old"),
        ("edges.csv", "1,2\n", "both edges and edges.csv"),
    ],
)
def test_bad_folders(spark_folder, write, name, content, cause):
    write(name, content)
    with pytest.raises(UserError, match=cause):
        read(spark_folder)


def test_columns_in_folder_names(write, tmp_path):
    write("edges.csv", "1,2\n")
    for node, split in enumerate(["__HIVE_DEFAULT_PARTITION__", "test", "train"]):
        write(f"nodes/split={split}/part-0.parquet", {"id": [node]})
    source = read(tmp_path)
    assert (source.ids.to_pylist(), source.split.tolist()) == ([0, 1, 2], [-1, 2, 0])


def test_a_label_needs_a_node_table(write):
    with pytest.raises(UserError, match="--nodes"):
        read(write("e.csv", "1,2\n"), None, Columns(label="kind"))


@pytest.fixture
def ogb(write, tmp_path):
    for name, text in {
        "raw/edge": "0,1\n2,1\n",
        "raw/num-node-list": "4\n",
        "raw/node-feat": "0.5,1\n1.5,2\n2.5,3\n-1e-2,4\n",
        "raw/node-label": "1\n0\nnan\n2\n",
        "split/time/train": "3\n0\n",
        "split/time/valid": "",
        "split/time/test": "1\n",
    }.items():
        write(f"{name}.csv.gz", text)
    return tmp_path


def test_ogb(ogb, small_pieces):
    source = read(ogb)
    assert source.ids.to_pylist() == [0, 1, 2, 3]
    assert (source.edges.src.tolist(), source.edges.dst.tolist()) == ([0, 2], [1, 1])
    assert source.labels.to_pylist() == [1, 0, None, 2]
    assert source.split.tolist() == [0, 2, -1, 0]
    assert source.features.columns == (("node-feat", 2),)
    expected = np.float32([[0.5, 1], [1.5, 2], [2.5, 3], [-0.01, 4]])
    np.testing.assert_array_equal(np.concatenate(list(source.features.stream())), expected)


def test_ogb_with_several_labels_and_edge_features(ogb, write):
    write("raw/node-label.csv.gz", "1,0\n,\n,1.0\n0,0\n")
    write("raw/edge-feat.csv.gz", "0.5,1\n2,3\n")
    source = read(ogb)
    rows = [row and [row["0"], row["1"]] for row in source.labels.to_pylist()]
    assert repr(rows) == repr([[True, False], None, [None, True], [False, False]])
    assert next(source.edge_data.features.stream()).tolist() == [[0.5, 1], [2, 3]]
    assert read(ogb, None, Columns(edge_features=("none",))).edge_data.features.width == 0


def test_arrays_replace_only_their_own_part_of_ogb(ogb):
    source = read(ogb, arrays={"label": [5, 6, 7, 8], "weight": [0.5, 2]})
    assert (source.labels.to_pylist(), source.edges.weights.tolist()) == ([5, 6, 7, 8], [0.5, 2])
    assert (source.split.tolist(), source.features.width) == ([0, 2, -1, 0], 2)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("split/time/test", "3\n0\n", r"node 0 in two splits .* in all: 2\)"),
        ("split/time/test", "4\n", "'4' is not a node"),
        ("raw/edge", "0,4\n", "'4' is not a node"),
        ("raw/edge", "", "two ends"),
        ("raw/num-node-list", "-4\n", "not a whole number"),
        ("raw/num-node-list", "", "is empty"),
        ("raw/num-node-list", f"{2**31}\n", "more than 2,147,483,647 nodes"),
        ("raw/node-label", "1\n2\n", "2 labels for 4 nodes"),
        ("raw/node-feat", "1,2\n" * 3, "one row for each"),
        ("raw/node-feat", "1,2\n" * 5, "one row for each"),
        ("raw/node-feat", "", "is empty"),
    ],
)
def test_bad_ogb(ogb, write, name, text, cause):
    write(f"{name}.csv.gz", text)
    with pytest.raises(UserError, match=cause):
        list(read(ogb).features.stream())


@pytest.mark.parametrize(
    ("name", "nodes", "edges", "classes", "width"),
    [
        ("cora", 2708, 5278, 7, 1433),
        ("citeseer", 3327, 4552, 6, 3703),
        ("amazon_photo", 7650, 119_081, 8, 745),
        ("tolokers", 11_758, 519_000, 2, 10),
        ("facebook", 22_470, 170_823, 4, 4714),
        ("blogcatalog", 10_312, 333_983, 0, 0),
        ("ogbn_arxiv", 169_343, 1_166_243, 40, 0),
        ("soc-sign-bitcoinotc.csv", 5881, 35_592, 0, 0),
        ("email-Enron.txt.gz", 36_692, 183_831, 0, 0),
        ("com-dblp.ungraph.txt.gz", 317_080, 1_049_866, 0, 0),
        ("cora/cora.npz", 2708, 5278, 7, 1433),
        ("luxembourg_osm.mtx", 114_599, 119_666, 0, 0),
        ("4elt.graph", 7434, 43_031, 0, 0),
    ],
)
def test_real_graphs(data, name, nodes, edges, classes, width):
    source = read(data / name, None, Columns(label="page_type" if name == "facebook" else None))
    assert (len(source.ids), source.edges.weights) == (nodes, None)
    if name in ("ogbn_arxiv", "soc-sign-bitcoinotc.csv"):
        assert len(source.edges.src) == edges
    else:
        low, high = np.sort([source.edges.src, source.edges.dst], axis=0).astype(np.int64)
        assert np.count_nonzero(np.diff(np.sort((low * nodes + high)[low != high]))) + 1 == edges
    if classes:
        assert len(source.labels.drop_null().unique()) == classes
        assert source.labels.null_count == (15 if name == "citeseer" else 0)
        assert (source.split is None) == (name == "facebook")
    assert sum(size for _, size in source.features.columns) == width
    if width:
        assert sum(np.prod(piece.shape) for piece in source.features.stream()) == nodes * width


def test_cora_is_the_same_in_both_forms(data, contents):
    tables, archive = contents(read(data / "cora")), contents(read(data / "cora/cora.npz"))
    assert {*map(frozenset, tables.pop("edges"))} == {*map(frozenset, archive.pop("edges"))}
    assert tables == archive
