"""MatrixMarket, METIS and NumPy archives."""

import bz2

import numpy as np
import pytest
from scipy import io, sparse

from distgnn.errors import UserError
from distgnn.partitioner.options import Columns
from distgnn.partitioner.sources import read

DENSE = np.array([[0, 2, 0, 0], [0, 5, 3, 0], [4, 0, 0, 0], [0, 0, 0, 0]])
MTX = "%%MatrixMarket matrix coordinate "


def entries(matrix, first=0, weighted=True):
    places = np.argwhere(matrix).tolist()
    return [(i + first, j + first, matrix[i, j])[: 2 + weighted] for i, j in places]


@pytest.mark.parametrize("field", ["pattern", "real", "integer"])
@pytest.mark.parametrize("symmetry", ["general", "symmetric"])
def test_matrix_market_as_scipy_writes_it(tmp_path, contents, small_pieces, field, symmetry):
    matrix = DENSE + DENSE.T * (symmetry == "symmetric")
    io.mmwrite(tmp_path / "g.mtx", sparse.coo_array(matrix), "A note", field, symmetry=symmetry)
    found = contents(read(tmp_path / "g.mtx"))
    assert found["ids"] == [1, 2, 3, 4]
    assert sorted(found["edges"]) == entries(matrix, 1, field != "pattern")


@pytest.mark.parametrize("name", ["g.mtx.gz", "g.txt", "edges.MTX"])
def test_matrix_market_as_users_save_it(write, contents, name):
    text = f"\ufeff{MTX.upper()}Real General\r\n%\r\n\r\n 3  3 2\r\n1\t2  0,5\r\n\r\n% x\r\n2 1 2"
    assert contents(read(write(name, text)))["edges"] == [(1, 2, 0.5), (2, 1, 2)]


@pytest.mark.parametrize(
    ("text", "weighted"),
    [
        ("% note\n5 2\n3 4\n\n% note\n1\n1\n\n", False),
        ("\ufeff\r\n 5  2 000\r\n 3\t4 \r\n \r\n1\r\n1\r\n\r\n\r\n\r\n", False),
        ("5 2\n3 4\n\n1\n1", False),
        ("5 2 1\n3 7 4 8\n\n1 7\n1 8\n\n", True),
        ("5 2 10\n9 3 4\n9\n9 1\n9 1\n9", False),
        ("5 2 111 2\n6 9 9 3 7 4 8\n6 9 9\n6 9 9 1 7\n6 9 9 1 8\n6 9 9\n", True),
    ],
)
@pytest.mark.parametrize("in_pieces", [False, True])
def test_metis(write, contents, request, text, weighted, in_pieces):
    if in_pieces:
        request.getfixturevalue("small_pieces")
    found = contents(read(write("g.graph.bz2", bz2.compress(text.encode()))))
    assert found["ids"] == [1, 2, 3, 4, 5]
    edges = [(1, 3, 7), (1, 4, 8), (3, 1, 7), (4, 1, 8)]
    assert found["edges"] == [edge[: 2 + weighted] for edge in edges]


@pytest.mark.parametrize(
    ("name", "text"),
    [("g.mtx", MTX + "real symmetric\n3 3 1\n2 1 -1\n"), ("g.metis", "3 1 1\n2 -1\n1 -1\n\n")],
)
def test_a_graph_file_takes_a_node_table_and_weight_none(write, contents, name, text):
    path, nodes = write(name, text), write("n.csv", "id,label\n3,c\n2,b\n1,a\n")
    with pytest.raises(UserError, match=r"-1'? is not a weight.* --weight none"):
        read(path)
    found = contents(read(path, nodes, Columns(weight="none")))
    assert (sorted(found["edges"]), found["labels"]) == ([(1, 2), (2, 1)], ["c", "b", "a"])
    found = contents(read(path, {"label": ["a", "b", "c"]}, Columns(weight="none")))
    assert (found["ids"], found["labels"]) == ([1, 2, 3], ["a", "b", "c"])
    with pytest.raises(UserError, match="only as the whole source"):
        read(write("e.csv", "1,2\n"), path)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("g.mtx", "1 2\n2 3\n", "begins with '1 2'"),
        ("g.mtx", MTX + "complex general\n2 2 1\n1 2 1 1\n", "pattern, real or integer"),
        ("g.mtx", MTX + "pattern general\n1 2\n", "size line"),
        ("g.mtx", MTX + "pattern general\n2 3 1\n1 2\n", "square"),
        ("g.mtx", MTX + "pattern general\n2 2 2\n1 2\n", "1 entries, and its size line says 2"),
        ("g.mtx", MTX + "pattern general\n2 2 1\n1 2\n2 1\n", "2 entries"),
        ("g.mtx", MTX + "pattern general\n2 2 2\n1 2\n0 1\n", "line 4: '0 1' has '0' for a node"),
        ("g.mtx", MTX + "real general\n2 2 1\n1 2\n", "line 3: '1 2' is not the 3 numbers"),
        ("g.mtx", MTX + f"real general\n{2**31} {2**31} 0\n", "more than 2,147,483,647"),
        ("g.mtx", MTX + f"real general\n2 2 {10**15}\n", "needs about"),
        ("g.mtx", (MTX + "real general\n").encode("utf-16"), "UTF-8"),
        ("g.graph", "", "header"),
        ("g.graph", "src dst\n1 2\n", "edge list"),
        ("g.graph", f"2 {10**15}\n", "needs about"),
        ("g.graph", "3 2\n2\n1 3\n", "2 lines of nodes"),
        ("g.graph", "2 2\n2\n1\n", "asks for 2 and 4"),
        ("g.graph", "2 1\n2\n\n1\n", "line 4: '1' comes after"),
        ("g.graph", "3 1\n2\n\n1\n", "node 2 has 0 neighbours"),
        ("g.graph", "2 1\n2\nx\n", "line 3: 'x' has 'x' for a node"),
        ("g.graph", "2 1 1\n2 5\n1\n", "line 3: '1' does not fit"),
        ("g.npz", b"PK\3\4", "damaged"),
    ],
    ids=lambda value: repr(value)[-24:],
)
def test_bad_graph_files(write, name, text, cause):
    with pytest.raises(UserError, match=cause):
        read(write(name, text))


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dia", "bsr"])
def test_a_matrix_that_scipy_saved(tmp_path, contents, form):
    sparse.save_npz(tmp_path / "g.npz", sparse.coo_array(DENSE).asformat(form))
    found = contents(read(tmp_path / "g.npz"))
    assert found["ids"] == [0, 1, 2, 3]
    assert sorted(edge for edge in found["edges"] if edge[2]) == entries(DENSE)


def parts(prefix, matrix):
    held = sparse.csr_array(matrix)
    return {prefix + name: getattr(held, name) for name in ("data", "indices", "indptr", "shape")}


@pytest.fixture
def archive(tmp_path):
    def archive(**arrays):
        np.savez_compressed(tmp_path / "g.npz", **arrays)
        return tmp_path / "g.npz"

    return archive


@pytest.mark.parametrize("features", [parts("attr_", DENSE), {"attr_matrix": DENSE.T.copy().T}])
def test_gnn_benchmark(archive, contents, features):
    others = {"labels": [1, 0, -1, 1], "class_names": ["x", "y"], "idx_val": [3], "idx_train": [0]}
    assert contents(read(archive(**parts("adj_", 1.0 * (DENSE > 0)), **features, **others))) == {
        "ids": [0, 1, 2, 3],
        "edges": entries(DENSE, weighted=False),
        "labels": ["y", "x", None, "y"],
        "split": [0, -1, -1, 1],
        "features": np.float32(DENSE).tobytes(),
    }


def test_pickled_arrays_are_never_loaded(archive, monkeypatch):
    pickled = np.array(["x", "y", "x", "y"], object)
    path = archive(**parts("adj_matrix.", DENSE), labels=[1, 0, 0, 1], class_names=pickled)
    monkeypatch.setattr("pickle.load", None)
    assert read(path).labels.to_pylist() == [1, 0, 0, 1]
    with pytest.raises(UserError, match="'labels' holds object"):
        read(archive(**parts("adj_", DENSE), labels=pickled))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": [1]}, "holds the arrays x, and no graph"),
        (parts("adj_", DENSE[:3]), "square"),
        (parts("adj_", DENSE) | {"adj_indices": [1, 1, 2, 9]}, "damaged"),
        (parts("adj_", DENSE) | {"adj_shape": [2**40, 2**40]}, "more than"),
        (parts("adj_", DENSE) | {"labels": [1]}, "rows for 1 nodes, not the 4"),
        (parts("", DENSE) | {"format": b"csr", "indptr": [0, 9, 3, 4, 4]}, "damaged"),
    ],
)
def test_bad_archives(archive, arrays, cause):
    with pytest.raises(UserError, match=cause):
        read(archive(**arrays))
