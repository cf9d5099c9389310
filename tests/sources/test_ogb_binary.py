"""OGB's binary layout."""

import tracemalloc

import numpy as np
import pytest

import distgnn
from distgnn.errors import UserError
from distgnn.partitioner.sources import features, read

EDGES = np.array([[0, 2, 4, 4, 1], [1, 1, 3, 0, 2]])
FEATURES = np.arange(35, dtype=np.float32).reshape(5, 7)
LABELS = np.float32([[1], [0], [np.nan], [171], [np.nan]])


@pytest.fixture
def binary(write, tmp_path):
    def binary(node_label=LABELS, **changes):
        for name, text in {"train": "3\n", "valid": "0\n", "test": "1\n"}.items():
            write(f"set/split/time/{name}.csv.gz", text)
        raw = tmp_path / "set" / "raw"
        raw.mkdir()
        arrays = {"edge_index": EDGES, "node_feat": FEATURES, "num_nodes_list": [5], **changes}
        np.savez_compressed(raw / "data.npz", **{k: v for k, v in arrays.items() if v is not None})
        np.savez_compressed(raw / "node-label.npz", node_label=node_label)
        return raw.parent

    return binary


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"edge_index": np.asfortranarray(EDGES), "node_feat": FEATURES.astype(np.float16)},
        {"edge_index": EDGES.astype(">i4"), "node_feat": FEATURES.astype(">f8")},
        {"node_label": np.array([1, 0, -1, 171, -1])},
    ],
)
def test_the_arrays_come_back(binary, small_pieces, changes):
    source = read(binary(**changes))
    assert source.ids.to_pylist() == [0, 1, 2, 3, 4]
    assert [source.edges.src.tolist(), source.edges.dst.tolist()] == EDGES.tolist()
    assert (source.labels.type, source.labels.to_pylist()) == ("int64", [1, 0, None, 171, None])
    assert source.split.tolist() == [1, 2, -1, 0, -1]
    pieces = list(source.features.stream())
    assert len(pieces) == 3 and pieces[0].dtype == np.float32
    np.testing.assert_array_equal(np.concatenate(pieces), FEATURES)


def test_several_labels_and_edge_features(binary):
    source = read(binary(np.hstack([LABELS / 2, LABELS]), edge_feat=FEATURES))
    assert source.labels.to_pylist()[:3] == [{"0": 0.5, "1": 1}, {"0": 0, "1": 0}, None]
    np.testing.assert_array_equal(next(source.edge_data.features.stream()), FEATURES)


def test_it_makes_a_store(binary, tmp_path):
    result = distgnn.partition(binary(), tmp_path / "store", shards=1)
    assert [result[key] for key in ("nodes", "edges", "features", "classes")] == [5, 8, 7, 3]


def test_features_are_optional_and_nodes_may_come_from_a_table(binary, write):
    folder = binary(node_feat=None)
    assert read(folder).features.columns == ()
    source = read(folder, write("nodes.parquet", {"id": [4, 3, 2, 1, 0]}))
    assert source.edges.src.tolist() == (4 - EDGES[0]).tolist()


def test_features_are_never_held_whole(binary, monkeypatch):
    whole = np.zeros((5000, 1000), np.float32)
    folder = binary(np.zeros(5000), node_feat=whole, num_nodes_list=[5000])
    monkeypatch.setattr(features, "PIECE_BYTES", 1 << 18)
    tracemalloc.start()
    try:
        assert sum(piece.size for piece in read(folder).features.stream()) == whole.size
        assert tracemalloc.get_traced_memory()[1] < whole.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"num_nodes_list": [2, 3]}, "one graph"),
        ({"edge_index": None}, "no array 'edge_index'"),
        ({"edge_index": EDGES.T}, r"\[2, edges\]"),
        ({"edge_index": EDGES + 1}, r"5 is not a node .* in all: 2\)"),
        ({"edge_index": EDGES + 2**32}, "is not a node"),
        ({"node_feat": FEATURES.astype(object)}, "holds object, not numbers"),
        ({"node_feat": FEATURES[:4]}, r"\[5, features\]"),
        ({"node_feat": np.asfortranarray(FEATURES)}, "by column"),
        ({"node_feat": np.where(FEATURES == 22, np.nan, 0)}, "not finite for the node 3"),
        ({"node_label": np.zeros((4, 2))}, "each of the 5 nodes"),
    ],
)
def test_bad_arrays(binary, small_pieces, changes, cause):
    with pytest.raises(UserError, match=cause):
        list(read(binary(**changes)).features.stream())


@pytest.mark.parametrize("cut", [True, False])
def test_a_damaged_archive(binary, cut):
    folder = binary(node_feat=np.random.default_rng(0).random((5, 2000)))
    data = (path := folder / "raw" / "data.npz").read_bytes()
    path.write_bytes(data[:60_000] + (b"" if cut else bytes(8) + data[60_008:]))
    with pytest.raises(UserError, match=r"data\.npz is cut off or damaged"):
        list(read(folder).features.stream())
