"""Labels, splits and features of edges."""

import numpy as np
import pandas as pd
import pytest

from distgnn.errors import UserError
from distgnn.launch.api import _held
from distgnn.partitioner.options import Columns
from distgnn.partitioner.sources import read, read_edge_features, table_of

TABLE = (
    "src,dst,weight,label,split,day,how,code,features\n"
    'a,b,1,x,train,1970-01-03,card,7,"[1, 2]"\n'
    'b,c,0,,test,1970-01-04,cash,9,"[3, 4]"\n'
    'a,b,3,y,,1970-01-05,card,7,"[5, 6]"\n'
    'c,c,4,x,val,1970-01-06,cash,7,"[7, 8]"\n'
)


def rows(features):
    return [row for piece in features.stream() for row in piece.tolist()]


def parts(source):
    labels, split, features = source.edge_data
    return labels and labels.to_pylist(), None if split is None else split.tolist(), rows(features)


def test_the_usual_columns(write, small_pieces, said):
    path = write("e.csv", TABLE)
    expected = ["x", None, "y", "x"], [0, 2, -1, 1], [[1, 2], [3, 4], [5, 6], [7, 8]]
    assert parts(read(path)) == parts(read(path, {"id": [*"cba"]})) == expected
    assert "Edge columns left out: day, how, code\n" in said()
    assert parts(read(pd.read_csv(path))) == expected
    off = Columns(edge_label="none", edge_split="None", edge_features=("none",))
    assert parts(read(path, None, off)) == (None, None, [])


def test_named_features_are_encoded_alike_for_new_pairs(write, small_pieces):
    columns = Columns(edge_features=("weight", "day", "how"), edge_categories=("code",))
    source = read(write("e.csv", TABLE), None, columns)
    found = source.edge_data.features
    assert rows(found)[:2] == [[1, 2, 1, 0, 1, 0], [0, 3, 0, 1, 0, 1]]
    assert source.edges.weights.tolist() == [1, 0, 3, 4]
    assert len(list(found.stream())) > 1

    def new(text):
        pairs = table_of(write("new.csv", text), "edges")
        return rows(read_edge_features(pairs, found.columns, found.encodings))

    header = "src,dst,Code,how,day,weight\n"
    assert new(header + "a,z,9,gift,1970-01-02,5\n") == [[5, 1, 0, 0, 0, 1]]
    assert new(header) == []
    with pytest.raises(UserError, match=r"no column 'day'.* new edges"):
        new("src,dst,code,how,weight\na,b,7,card,1\n")


def test_numeric_columns_stand_for_a_vector():
    pairs = table_of({"src": [1], "dst": [2], "label": [0], "a": [3], "b": [4]}, "edges")
    assert rows(read_edge_features(pairs, [("features", 2)], {})) == [[3, 4]]


def test_a_weight_that_is_the_label(write):
    source = read(write("e.csv", "weight,a,b\n-0.5,1,2\n"), None, Columns(label="weight"))
    assert (source.edges.weights, source.labels, parts(source)[0]) == (None, None, [-0.5])


def test_a_named_column_is_no_end(write):
    source = read(write("e.csv", "5,1,2\n"), None, Columns(label="1"))
    assert (source.ids.to_pylist(), parts(source)[0]) == ([1, 2], [5])
    assert parts(read(write("e.csv", "user,label\n1,2\n")))[0] is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"edge_label": "weight", "weight": "weight"}, "'weight' is given two roles"),
        ({"edge_label": "code", "edge_categories": ("code",)}, "'code' is given two roles"),
        ({"label": "how", "edge_features": ("how",)}, "'how' is given two roles"),
        ({"edge_features": ("src",)}, "two roles"),
        ({"edge_label": "kind"}, "no column 'kind'.* --edge-label"),
        ({"edge_features": ("kind",)}, "no column 'kind'.* --edge-features"),
        ({"edge_split": "how"}, "row 1: 'card' is not a split"),
        ({"label": "how", "edge_label": "code"}, "--label names a column of a node table"),
    ],
)
def test_bad_options(write, options, cause):
    with pytest.raises(UserError, match=cause):
        read(write("e.csv", TABLE), None, Columns(**options))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("label", [0.5] * 599 + [float("inf")]),
        ("label", [f"edge {n}" for n in range(600)]),
        ("split", range(600)),
        ("features", ["wide"] * 600),
        ("features", [[1, 2]] * 599 + [[1]]),
    ],
)
def test_an_unusable_default_is_left_out(write, said, name, values):
    source = read(write("e.parquet", {"src": [1] * 600, "dst": [2] * 600, name: values}))
    assert parts(source) == (None, None, [])
    assert f"The edge column {name!r} is left out" in said()


def test_no_edges(write):
    assert parts(read(write("e.csv", "src,dst,label,features\n"), {"id": [1]})) == (None, None, [])


def test_arrays(write):
    options = {"edge_label": np.arange(4), "edge_split": {"test": [1]}, "edge_features": np.eye(4)}
    arrays, path = _held(options), write("e.csv", TABLE)
    expected = [0, 1, 2, 3], [-1, 2, -1, -1], np.eye(4).tolist()
    assert (parts(read(path, None, Columns(), arrays)), options) == (expected, {})
    assert _held({"edge_features": ["a", "b"], "edge_label": "c"}) == {}
    frame = {"edge_features": pd.DataFrame({"code": [7, 9, 7, 7]})}
    assert parts(read(path, None, Columns(edge_categories=("code",)), frame))[2][1] == [0, 1]
    with pytest.raises(UserError, match="`edge_label` has 1 values for 4 edges"):
        read(path, None, Columns(), {"edge_label": [1]})


def test_pyg():
    pyg, torch = pytest.importorskip("torch_geometric.data"), pytest.importorskip("torch")
    attr = torch.tensor([[0.5, 1], [2, 3], [4, 5]])
    data = pyg.Data(edge_index=torch.tensor([[0, 1, 2], [1, 2, 0]]), edge_attr=attr, num_nodes=3)
    assert parts(read(data)) == (None, None, attr.tolist())
    labels, _, features = parts(read(data, None, Columns(edge_label="edge_attr")))
    assert (labels[0], features) == ({"0": 0.5, "1": 1}, [])


def test_bitcoin(data):
    path = data / "soc-sign-bitcoinotc.csv"
    given = np.loadtxt(path, delimiter=",")
    labels, _, features = parts(read(path, None, Columns(label="3", edge_features=("4",))))
    assert (labels, features) == (given[:, 2].tolist(), np.float32(given[:, 3:]).tolist())
