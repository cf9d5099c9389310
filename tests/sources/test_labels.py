"""Every kind of label."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from distgnn.errors import UserError
from distgnn.partitioner.options import Columns
from distgnn.partitioner.sources import read
from distgnn.store.labels import Labelling

NAN = float("nan")
FLAGS = [{"0": True, "1": False}, None, {"0": None, "1": True}]


def table(labels):
    """Text is the cells of a CSV file, with `|` between them."""
    if not isinstance(labels, str):
        return {"id": range(len(labels)), "label": labels}
    cells = (cell.replace('"', '""') for cell in labels.split("|"))
    return "id;label\n" + "".join(f'{n};"{cell}"\n' for n, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("given", "kind", "expected"),
    [
        ([0.5, -1, NAN, None], "number", [0.5, -1.0, None, None]),
        ([Decimal("0.25"), None], "number", [0.25, None]),
        ("0.1|-1|NA||1e-3", "number", [0.1, -1.0, None, None, 0.001]),
        ("0,1|\N{MINUS SIGN}1|2,125", "number", [0.1, -1.0, 2.125]),
        ("1.000e+00|0.000e+00|-1.000e+00", "class", [1, 0, None]),
        ("0.5|-nan|<NA>", "number", [0.5, None, None]),
        (np.float16([0, 1]), "class", [0.0, 1.0]),
        ("-10|-1|4", "class", [-10, -1, 4]),
        ([-2.0, -1.0], "class", [-2.0, -1.0]),
        ("(a)|(b)", "class", ["(a)", "(b)"]),
        ([[5, 1, 5], [], None, [-1]], "set", [[5, 1], [], None, [-1]]),
        ([[1, 5], [2, 3]], "set", [[1, 5], [2, 3]]),
        ([[0], [1], [0, 1]], "set", [[0], [1], [0, 1]]),
        ([[1.0], [2.0, 3.0]], "set", [[1], [2, 3]]),
        ([["a", None], [" b"]], "set", [["a"], ["b"]]),
        ([None, None, None, [], [], [], [7]], "set", [None, None, None, [], [], [], [7]]),
        ("[1, 5]|[]||[2]", "set", [[1, 5], [], None, [2]]),
        ("[1 5]|{2,3,4}|set()|(7,)|[np.int64(8)]", "set", [[1, 5], [2, 3, 4], [], [7], [8]]),
        ("['a', 'b, c']|['a' \"d's\"]|[\"\\u00e9\"]", "set", [["a", "b, c"], ["a", "d's"], ["é"]]),
        ("[New York, NA]|[Côte d'Or, Rome]", "set", [["New York", "NA"], ["Côte d'Or", "Rome"]]),
        ("['1']|['007', '7']", "set", [["1"], ["007", "7"]]),
        ([[1, 0], None, [None, 1]], "flags", FLAGS),
        ([[True, False], [None, None], [None, True]], "flags", FLAGS),
        ("[1.0, 0.0]||[nan, 1.0]", "flags", FLAGS),
        ("[True False]|NA|[None, True]", "flags", FLAGS),
        ([[0.1, -1], [NAN, NAN]], "numbers", [{"0": 0.1, "1": -1.0}, None]),
        ("[0,5; 2]", "numbers", [{"0": 0.5, "1": 2.0}]),
        ([[2, 2], [3, 4]], "numbers", [{"0": 2.0, "1": 2.0}, {"0": 3.0, "1": 4.0}]),
        ([[0.5], [2.0]], "number", [0.5, 2.0]),
        ([{"a": True, "b": False}, None], "flags", [{"a": True, "b": False}, None]),
    ],
)
def test_kinds(read_nodes, small_pieces, given, kind, expected):
    source = read_nodes(table(given))
    assert repr(source.labels.to_pylist()) == repr(expected)
    assert (Labelling.of(source.labels).kind, source.features.width) == (kind, 0)


@pytest.mark.parametrize("given", ["[]|[]", "||", [[NAN, NAN]], [[], None], [NAN]])
def test_nothing_to_learn(read_nodes, given):
    assert read_nodes(table(given)).labels is None


@pytest.mark.parametrize(
    "given",
    [
        [0.5, 1, float("inf")],
        [1.0, 2.0, float("-inf")],
        "0.5|1|inf",
        "0.5|1.5|oops",
        "0,5|1|1.234",
        "1|2|1,234",
        "1|2|$3",
        "[1]|[2]|3",
        "a|b|[1]",
        "[1]|[2]|[[3]]",
        "[1]|[2]|[1 2 ... 9]",
        [[0.5, 1], [1, 2], [1]],
        [[0, 0, 1], [1, 0, 0], [1, 0]],
        [None, [], [[1]]],
    ],
)
def test_bad_labels_name_the_row(read_nodes, small_pieces, given):
    with pytest.raises(UserError, match="column 'label', data row 3"):
        read_nodes(table(given))


def test_other_columns_settle_the_decimal_mark(read_nodes):
    assert read_nodes("id;x;label\n1;0,5;1,234\n").labels.to_pylist() == [1.234]
    with pytest.raises(UserError, match="column 'label'"):
        read_nodes("id;x;label\n1;0,5;1.000\n")


def test_several_columns(read_nodes):
    text = 'id,A,b,c,"b,c",name\n1,1,no,0.5,x,u\n2,,,,y,v\n3,NA,TRUE,-1,x,w\n'
    source = read_nodes(text, label="a, b")
    assert source.labels.to_pylist() == [{"A": True, "b": False}, None, {"A": None, "b": True}]
    assert [name for name, _ in source.features.columns] == ["c", "c is blank"]
    assert read_nodes(text, label="4,2").labels.to_pylist()[::2] == [
        {"c": 0.5, "A": 1},
        {"c": -1, "A": None},
    ]
    assert read_nodes(text, label="b,c").labels.to_pylist() == ["x", "y", "x"]
    for label, cause in [("a,d", "no column 'd'"), ("a,A", "twice"), ("a,name", "row 1: 'u'")]:
        with pytest.raises(UserError, match=cause):
            read_nodes(text, label=label)


@pytest.mark.parametrize(
    ("given", "unknown", "expected"),
    [
        ("-1|0|1", None, [None, 0, 1]),
        ("-1|0|1", "none", [-1, 0, 1]),
        ("1|2|unknown", "unknown", [1, 2, None]),
        ([-1, 1], "-1", [None, 1]),
        ("-999.0|0.5", "-999", [None, 0.5]),
        ([[1, 0], [-1, -1], [-1, 1]], "-1", FLAGS),
    ],
)
def test_the_mark_of_unknown(read_nodes, given, unknown, expected):
    assert read_nodes(table(given), unknown_label=unknown).labels.to_pylist() == expected


def test_none_turns_label_and_split_off(read_nodes):
    source = read_nodes("id,label,split\n1,5,7\n", label="none", split="none")
    assert (source.labels, source.split, source.features.width) == (None, None, 0)


def test_matrices():
    def labels(given):
        return read([(0, 1), (1, 2)], None, Columns(), {"label": given}).labels.to_pylist()

    matrix = np.array([[1, 0], [NAN, NAN], [NAN, 1]])
    assert labels(matrix) == labels(pd.DataFrame(matrix)) == FLAGS
    assert labels(np.arange(6).reshape(3, 2))[2] == {"0": 4, "1": 5}
    assert labels(sparse.eye_array(3))[1] == {"0": False, "1": True, "2": False}
    assert labels(pd.DataFrame({"a": [1, 2, 3], "b": 0.5}))[0] == {"a": 1, "b": 0.5}


def test_parts_of_other_types(write, tmp_path):
    write("edges.csv", "1,2\n")
    for n, part in enumerate([pa.nulls(1), [[]], pa.array([[3]], pa.list_(pa.int8())), [[4, 5]]]):
        write(f"nodes/{n}.parquet", {"id": [n], "label": part})
    assert read(tmp_path).labels.to_pylist() == [None, [], [3], [4, 5]]


def test_blogcatalog(data):
    given = pq.read_table(data / "blogcatalog/nodes.parquet")["label"]
    assert read(data / "blogcatalog").labels.to_pylist() == given.to_pylist()
