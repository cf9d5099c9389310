"""Graphs, tables and arrays that are Python objects."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from scipy import sparse

from distgnn.errors import UserError
from distgnn.partitioner.options import Columns
from distgnn.partitioner.sources import features, read

ENDS = np.array([[0, 1, 2], [1, 2, 0]])
WEIGHTS = [0.5, 2, 3]
X = np.float32([[0, 1.5, 0], [2, 0, 0], [0, 0, -3], [0, 0, 0]])
LABELS, NAMES = [1, 0, 1, 2], ["train", "test", "valid", None]
MASKS = {f"{name}_mask": np.arange(4) == row for row, name in enumerate(["train", "test", "val"])}
WHOLE = {
    "ids": [0, 1, 2, 3],
    "edges": [(0, 1, 0.5), (1, 2, 2), (2, 0, 3)],
    "labels": LABELS,
    "split": [0, 2, 1, -1],
    "features": X.tobytes(),
}
MATRIX = sparse.coo_array((WEIGHTS, tuple(ENDS)), (4, 4))


def tensors(**arrays):
    return {name: torch.tensor(array) for name, array in arrays.items()}


@pytest.mark.parametrize(
    "edges",
    [
        ENDS,
        ENDS.T.astype(">u2"),
        torch.tensor(ENDS),
        (ENDS[0], torch.tensor(ENDS[1])),
        ENDS.tolist(),
        ENDS.T.tolist(),
        {"dst": ENDS[1], "src": ENDS[0]},
        pa.table(list(ENDS), ["a", "b"]),
        pd.DataFrame(ENDS.T, [7, 5, 6]),
        pd.DataFrame({"src": ENDS[0], "dst": ENDS[1]}).set_index(["dst", "src"]),
    ],
    ids=lambda edges: type(edges).__name__,
)
def test_edges_and_arrays(contents, small_pieces, edges):
    arrays = {"features": X, "label": LABELS, "split": NAMES, "weight": WEIGHTS}
    source = read(edges, None, Columns(), arrays)
    assert (contents(source), source.features.columns) == (WHOLE, (("features", 3),))
    assert contents(read(edges))["ids"] == [0, 1, 2]


def test_few_edges(contents):
    assert len(read(ENDS[:, :0], None, Columns(), {"features": X}).ids) == 4
    assert contents(read(np.array([[0, 1], [2, 3]])))["edges"] == [(0, 2), (1, 3)]
    assert contents(read([(0, 1), (2, 3)]))["edges"] == [(0, 1), (2, 3)]


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_adjacency(contents):
    dense = torch.tensor(MATRIX.toarray())
    for matrix in (MATRIX, sparse.csr_matrix(MATRIX), dense.to_sparse(), dense.to_sparse_csr()):
        found = contents(read(matrix))
        assert (found["ids"], found["edges"]) == (WHOLE["ids"], WHOLE["edges"])
    assert read(MATRIX > 0).edges.weights is None
    assert read(MATRIX, None, Columns(weight="none")).edges.weights is None


@pytest.mark.parametrize(
    "arrays",
    [
        {"features": np.asfortranarray(X, np.float16), "label": np.array(LABELS)[:, None]},
        {"features": np.longdouble(X), "label": pd.Series(LABELS, dtype="category")},
        {"features": torch.tensor(X, dtype=torch.bfloat16), "label": torch.tensor(LABELS)},
        {"features": torch.tensor(X, requires_grad=True), "split": MASKS},
        {"features": torch.tensor(X).to_sparse(), "split": tensors(**MASKS)},
        {"features": sparse.csc_matrix(X), "split": {"train": [0], "Val": [2], "test": [1]}},
        {"features": pd.DataFrame(X), "split": {k: np.uint8(v) for k, v in MASKS.items()}},
        {"features": X.tolist(), "split": np.array(["train", "TEST", "val", ""])},
    ],
)
def test_every_form_of_array(write, contents, small_pieces, arrays):
    arrays = {"label": LABELS, "split": NAMES} | arrays
    nodes = write("n.csv", "id,Label,z\n0,x,9\n1,x,9\n2,x,9\n3,x,9\n")
    for table in (None, nodes):
        assert contents(read(MATRIX, table, Columns(), arrays)) == WHOLE


def test_the_users_arrays_stay_as_they_are(contents):
    repeats = sparse.csr_array(([1.0, 2, 4], [2, 0, 2], [0, 3, 3, 3]), (3, 3))
    ends = np.int32(ENDS) + 10
    found = contents(read(ends, None, Columns(), {"features": repeats}))
    assert found["ids"] == [10, 11, 12]
    assert found["features"] == np.float32([[2, 0, 5], [0, 0, 0], [0, 0, 0]]).tobytes()
    assert (repeats.indices.tolist(), repeats.data.tolist()) == ([2, 0, 2], [1, 2, 4])
    assert (ends == ENDS + 10).all()


def test_wide_sparse_features_stay_sparse(small_pieces):
    matrix = sparse.coo_array(([1.0, 2, 3], ([0, 2, 2], [5, 0, 10**8 - 1])), (4, 10**8))
    pieces = list(read(ENDS, None, Columns(), {"features": matrix}).features.stream())
    assert {(piece.format, piece.dtype.name) for piece in pieces} == {("csr", "float32")}
    assert (sparse.vstack(pieces) != matrix).nnz == 0


def test_mapped_features_are_never_copied_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "PIECE_BYTES", 1 << 18)
    mapped = np.memmap(tmp_path / "x", np.float16, "w+", shape=(40_000, 128))
    edges = sparse.eye_array(len(mapped))
    tracemalloc.start()
    source = read(edges, None, Columns(), {"features": mapped})
    assert sum(piece.shape[0] for piece in source.features.stream()) == len(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes / 2


def test_node_tables_in_memory(contents, small_pieces):
    columns = {"x": list(X), "label": LABELS, "split": NAMES, "mixed": ["a", 1, "b", "c"]}
    frame = pd.DataFrame(columns)
    for nodes in (columns | {"x": X}, columns | {"x": sparse.coo_array(X)}, frame):
        assert contents(read(MATRIX, nodes)) == WHOLE
    assert contents(read(MATRIX, frame.rename_axis("user"), Columns(id="user"))) == WHOLE
    order = [2, 0, 3, 1]
    shuffled, arrow = frame.iloc[order], pa.table(frame.drop(columns="mixed"))
    for nodes in (
        shuffled,
        shuffled.rename_axis("user"),
        shuffled.reset_index(names="id").set_axis([9, 8, 7, 6]),
        pa.concat_tables([arrow[n : n + 1] for n in order]).append_column("id", [order]),
    ):
        found = contents(read(MATRIX, nodes))
        assert (found["ids"], found["edges"]) == (order, WHOLE["edges"])
        assert (found["labels"], found["features"]) == ([1, 1, 2, 0], X[order].tobytes())


@pytest.mark.parametrize(
    ("source", "nodes", "arrays", "cause"),
    [
        (object(), None, {}, "Cannot read edges from an object of type object"),
        ({1: [2, 3], 2: [3, 1]}, None, {}, "a dict of named columns"),
        (np.zeros((3, 3)), None, {}, r"shape \[3, 3\]"),
        (([0, 1], [1]), None, {}, "'src' has 2 rows and 'dst' has 1"),
        (ENDS + 0.5, None, {}, "whole number"),
        (ENDS * 1j, None, {}, "no real numbers"),
        (pd.DataFrame(ENDS.T, columns=["a", "a"]), None, {}, "two columns named 'a'"),
        (sparse.csr_array(X), None, {}, "square"),
        (ENDS, X, {}, "Cannot read nodes"),
        (ENDS, {"x": [1, 2]}, {}, "2 is not a node"),
        (MATRIX, {"x": [1, 2]}, {}, "The graph has 4 nodes, not the 2"),
        (ENDS, None, {"features": X[:2]}, "2 rows, and the edges have 3 distinct ids"),
        (ENDS, None, {"features": X[None]}, "one or two dimensions"),
        (ENDS, None, {"features": X + np.inf}, "column 'features', data row 1"),
        (ENDS, None, {"features": {"id": LABELS}}, "give the table as `nodes`"),
        (ENDS, None, {"features": X, "label": [1]}, "'label' has rows for 1 nodes, not the 4"),
        (ENDS, None, {"label": pd.Series(LABELS, [3, 2, 1, 0])}, "in another order"),
        (ENDS, None, {"weight": [1]}, "1 values for 3 edges"),
        (ENDS, None, {"weight": [1, -1, 1]}, "data row 2: -1 is not a weight"),
        (ENDS, None, {"split": {"train": [0, 1], "test": [1]}}, "node 1 in two splits"),
        (ENDS, None, {"split": {"train": [3]}}, "neither a mask"),
        (ENDS, None, {"split": {"dev": [1]}}, "the key 'dev'"),
    ],
)
def test_bad_objects(source, nodes, arrays, cause):
    with pytest.raises(UserError, match=cause):
        read(source, nodes, Columns(), arrays)


def test_dgl(contents):
    dgl = pytest.importorskip("dgl")
    graph = dgl.graph(tuple(torch.tensor(ENDS)), num_nodes=4)
    graph.ndata.update(tensors(feat=X, label=LABELS, other=-X, cube=X[:, None], **MASKS))
    graph.edata.update(tensors(w=np.array(WEIGHTS)[:, None], count=[7, 8, 9]))

    class One(dgl.data.DGLDataset):
        def process(self):
            self.graphs = [graph]

        def __len__(self):
            return len(self.graphs)

        def __getitem__(self, at):
            return self.graphs[at]

    assert contents(read(graph)) == contents(read(One("one"))) == WHOLE
    found = contents(read(graph, None, Columns(features=("other",), weight="count")))
    assert (found["features"], found["edges"][0]) == ((-X).tobytes(), (0, 1, 7))
    with pytest.raises(UserError, match="no node data 'h', only 'feat'"):
        read(graph, None, Columns(label="h"))
    mixed = dgl.heterograph({("a", "to", "b"): ([0], [0])})
    for source, cause in ((dgl.batch([graph] * 2), "2 graphs"), (mixed, "to_homogeneous")):
        with pytest.raises(UserError, match=cause):
            read(source)


def test_pyg(contents, said):
    pyg = pytest.importorskip("torch_geometric.data")
    masks = MASKS | {"train_mask": np.stack([MASKS["train_mask"], ~MASKS["train_mask"]], 1)}
    data = pyg.Data(**tensors(x=X, y=LABELS, edge_index=ENDS, edge_weight=WEIGHTS, **masks))
    dataset = pyg.InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate([data])
    assert contents(read(data)) == contents(read(dataset)) == WHOLE
    assert "train_mask holds 2 splits" in said()
    data.x = data.x.to_sparse()
    assert contents(read(data)) == WHOLE
    bare = read(pyg.Data(edge_index=data.edge_index, y=torch.ones(1), num_nodes=6))
    assert (len(bare.ids), bare.labels, bare.features.width) == (6, None, 0)
    for source, cause in (
        ([data, data], "'x' cannot be joined"),
        (pyg.HeteroData(), "to_homogeneous"),
        (pyg.Data(x=data.x), "no edge_index"),
    ):
        with pytest.raises(UserError, match=cause):
            read(source)
