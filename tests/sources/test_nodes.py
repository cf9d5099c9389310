"""Node tables: labels, splits and features."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from distgnn.errors import UserError
from distgnn.partitioner.sources import read

NAN = float("nan")


def matrix(source):
    pieces = list(source.features.stream())
    assert all(piece.dtype == np.float32 and piece.flags.c_contiguous for piece in pieces)
    return np.concatenate(pieces)


def spark(row, sparse):
    if not sparse:
        return {"type": 1, "size": None, "indices": None, "values": row}
    indices = [at for at, value in enumerate(row) if value]
    return {"type": 0, "size": len(row), "indices": indices, "values": [row[i] for i in indices]}


def printed(vector):
    return (
        "({size},{indices},{values})".format(**vector) if vector["size"] else str(vector["values"])
    )


SPARK = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


@pytest.mark.parametrize(
    "text",
    [
        "id,x,city,on,label,split\n5,0.5,Rome,true,a,train\n6,1.125,Bern,false,b,valid\n7,2,,true,,",
        "\ufeffPeople;;;;;\r\n\r\n ID ;x;city;on;Label;SPLIT\r\n"
        "5;0,5;Rome;TRUE;a;Train\r\n;;;;;\r\n"
        "6;1,125;Bern;FALSE;b ;VAL\r\n# note\r\n7;2;;TRUE;;\r\n",
        "\tid\tx\tcity\ton\tlabel\tsplit\n0\t5.0\t5e-1\tRome\tyes\ta\ttrain\n"
        "1\t6.0\t1.125\tBern\tno\tb\tvalidation\n2\t7.0\t+2\t\tyes\tNaN\t\n",
    ],
)
def test_a_node_table_as_users_save_it(read_nodes, said, text):
    source = read_nodes(text)
    assert source.ids.to_pylist() == [5, 6, 7]
    assert source.labels.to_pylist() == ["a", "b", None]
    assert source.split.tolist() == [0, 1, -1]
    assert source.features.columns == (("x", 1), ("on", 1))
    assert matrix(source).tolist() == [[0.5, 1], [1.125, 0], [2, 1]]
    assert "Features: x, on" in said()
    assert "city" in said().split("left out")[1]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=10)
@given(
    arrays(
        np.float32,
        array_shapes(min_dims=2, max_dims=2, max_side=9),
        elements=st.floats(-1e6, 1e6, width=32) | st.just(0),
    )
)
def test_every_form_of_vector_gives_the_same_numbers(read_nodes, small_pieces, x):
    rows, ids = x.tolist(), {"id": range(len(x))}
    for table in (
        ids | {f"x{at}": column for at, column in enumerate(x.T)},
        ids | {"x": rows},
        ids | {"x": pa.array(rows, pa.list_(pa.float32(), x.shape[1]))},
        ids | {"x": pa.array(rows, pa.large_list(pa.float64()))},
        ids | {"x": pa.array([spark(row, at % 3) for at, row in enumerate(rows)], SPARK)},
        ids | {"x": [printed(spark(row, at % 3)) for at, row in enumerate(rows)]},
        ids | {"x": [" ".join(map(str, row)) for row in rows]},
        "id,x\n" + "".join(f'{at},"{row}"\n' for at, row in enumerate(rows)),
    ):
        np.testing.assert_array_equal(matrix(read_nodes(table)), x)


def test_the_choice_of_features(read_nodes):
    table = {
        "id": [1, 2],
        "a": [Decimal("1.5"), Decimal("2")],
        "B": [True, False],
        "day": ["2024-01-02", "2024-01-03"],
        "tags": [["x"], []],
        "empty": [None, None],
        "__index_level_0__": [0, 1],
        "kind": [3, 4],
    }
    assert matrix(read_nodes(table, label="Kind")).tolist() == [[1.5, 1], [2, 0]]
    assert matrix(read_nodes(table, features=[" b", "a"])).tolist() == [[1, 1.5], [0, 2]]
    assert read_nodes(table, features=[]).features.columns == ()
    for options, cause in [
        ({"features": ["c"]}, "no column 'c', only 'id', 'a'"),
        ({"features": ["tags"]}, "holds no numbers"),
        ({"add_features": ["empty"]}, "'empty' is blank in every row"),
        ({"categories": ["id"]}, "--categories names .* id, label or split"),
        ({"id": "key"}, "no column 'key'.* Correct --id"),
        ({"label": "kind", "split": "KIND"}, "is the label, and cannot be the split"),
        ({"features": ["kind"], "label": "kind"}, "id, label or split"),
        ({"label": "class"}, "no column 'class'"),
        ({"label": "id"}, "cannot be the label"),
    ]:
        with pytest.raises(UserError, match=cause):
            read_nodes(table, **options)


def test_columns_are_named_by_option(read_nodes, said):
    text = "ID,User,Kind,Fold,split\n1,ann,a,test,3\n1,bob,b,train,4\n"
    source = read_nodes(text, id="user", label="KIND", split="fold")
    assert (source.ids.to_pylist(), source.labels.to_pylist()) == (["ann", "bob"], ["a", "b"])
    assert source.split.tolist() == [2, 0]
    assert source.features.columns == (("id", 1), ("split", 1))
    assert "id 'User', label 'Kind', split 'Fold'" in said()


@pytest.mark.parametrize("name", ["Node_ID", "nodeid", "node"])
def test_the_id_may_have_a_usual_name(read_nodes, said, name):
    assert read_nodes({"x": [1], name: [7]}).ids.to_pylist() == [7]
    assert f"id {name!r}, label none, split none" in said()


def test_the_id_of_unnamed_columns_is_the_first(read_nodes):
    assert read_nodes({"column 1": [7], "column 2": [1]}).ids.to_pylist() == [7]


@pytest.mark.parametrize(
    "table",
    [
        "id,Train_Mask,val_mask,test_mask\n1,0,0,1\n2,True,False,\n3,0,1.0,0\n4,0,0,0\n",
        {
            "id": [1, 2, 3, 4],
            "train_mask": [False, True, False, None],
            "valid_mask": [0, 0, 1, 0],
            "test_mask": [1.0, NAN, 0, 0],
        },
        {"id": [1, 2, 3, 4], "train_mask": [True] * 4, "split": ["test", "train", "val", None]},
    ],
)
def test_masks_are_a_split_and_no_features(read_nodes, small_pieces, table):
    source = read_nodes(table)
    assert (source.split.tolist(), source.features.columns) == ([2, 0, 1, -1], ())


def test_a_pandas_index_is_no_feature(read_nodes, write):
    assert read_nodes("Unnamed: 0.1,index,id,x\n0,0,1,2\n").features.columns == (("x", 1),)
    table = pa.table({"x": [2], "row": [0], "id": [1]})
    table = table.replace_schema_metadata({"pandas": '{"index_columns": ["row", "id"]}'})
    nodes = write("n.parquet", b"")
    pq.write_table(table, nodes)
    assert read(write("e.csv", "1,1\n"), nodes).features.columns == (("x", 1),)


def test_a_table_of_ids_alone_may_hold_spaces(read_nodes):
    assert read_nodes("id\nAnn Lee\nBob Ray\n").ids.to_pylist() == ["Ann Lee", "Bob Ray"]


def test_a_class_absent_from_training_is_kept(read_nodes):
    source = read_nodes("id,label,split\n1,a,train\n2,b,test\n")
    assert source.labels.to_pylist() == ["a", "b"]


def test_a_missing_split_as_r_writes_it(read_nodes):
    assert read_nodes("id,split\n1,NA\n2,test\n").split.tolist() == [-1, 2]


@pytest.mark.parametrize(("labels", "doubtful"), [("EU NA US", "NA"), ("0 1 oops", "oops")])
def test_a_doubtful_class_is_reported(read_nodes, said, labels, doubtful):
    read_nodes({"id": [1, 2, 3], "label": labels.split()})
    assert f"The label {doubtful!r} is read as a class" in said()


@pytest.mark.parametrize("row", [1, 40])
@pytest.mark.parametrize("cell", ["oops", "inf", "1e99", "$3", '"1,5"'])
def test_one_dirty_cell_is_an_error(read_nodes, small_pieces, cell, row):
    text = "id,x\n" + "".join(f"{n},{cell if n == row else n / 2}\n" for n in range(1, 50))
    shown = repr(cell.strip('"'))
    with pytest.raises(UserError) as caught:
        matrix(read_nodes(text))
    assert f"n.csv, column 'x', data row {row}: {shown} is not" in str(caught.value)


@pytest.mark.parametrize(
    "column",
    [
        [1.0, None, float("inf")],
        [1.0, 2.0, 1e300],
        ["1", "2", "$1,200"],
        [[1, 2], [1, 2], [1]],
        [[1, 2], [1, 2], []],
        [[1, 2], None, [1e300, 1.0]],
        ["(2,[0],[1])", "(2,[],[])", "(2,[0,1],[1])"],
        ["(2,[0],[1])", "[1,2]", "(2,[1,1],[1,2])"],
        ["[1, 2]", "[1, 2]", "[1, x]"],
        [spark([1.0], True)] * 2 + [spark([1.0, 2.0], False)],
        [spark([1.0], True)] * 2 + [spark([1.0], True) | {"indices": [1]}],
    ],
)
def test_bad_features_name_the_column_and_row(read_nodes, column):
    with pytest.raises(UserError, match="column 'x', data row 3"):
        matrix(read_nodes({"id": [1, 2, 3], "x": column}))


@pytest.mark.parametrize(
    "text",
    [
        "id;x\n1;1,234\n2;7\n",
        "id;x\n1;0,5\n2;1.234\n",
        "id;x\n1;[0,5 1,5]\n",
    ],
)
def test_doubtful_numbers_are_neither_guessed_nor_dropped(read_nodes, small_pieces, text):
    with pytest.raises(UserError, match="column 'x'"):
        matrix(read_nodes(text))


@pytest.mark.parametrize(
    ("given_labels", "expected"),
    [
        ([0, -1, None, 2], [0, None, None, 2]),
        ([0.0, NAN, -1.0, 3e10], [0.0, None, None, 3e10]),
        ([-1, 1, None], [-1, 1, None]),
        ([True, None, False], [True, None, False]),
        (["NA", " ", "EU", "-1", None], ["NA", None, "EU", None, None]),
        ("a NULL \\N b", ["a", None, None, "b"]),
        (["1", "2"], ["1", "2"]),
        ("1.0 NA -1 0 nan", [1, None, None, 0, None]),
        ("-1 +1", [-1, 1]),
        ("TRUE false NA", [True, False, None]),
        ("01 1", ["01", "1"]),
        ([None, None], None),
        ([-1, -1], None),
        ("NA NA", None),
    ],
)
def test_labels(read_nodes, small_pieces, said, given_labels, expected):
    if isinstance(given_labels, str):
        table = "id,label\n" + "".join(f"{n},{v}\n" for n, v in enumerate(given_labels.split()))
    else:
        table = {"id": range(len(given_labels)), "label": given_labels}
    labels = read_nodes(table).labels
    assert repr(labels and labels.to_pylist()) == repr(expected)
    assert ("-1 is a class" in said()) == (-1 in (expected or []))


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("id,label\n1,0\n2,#DIV/0!\n", "row 2: '#DIV/0!' is not a class"),
        ("id,split\n1,train\n2,dev\n", "row 2: 'dev' is not a split"),
        ({"id": [1], "split": [0]}, "not a split"),
        ("id,split\n1,train\n2,test\n1,test\n", r"node '1' more than once .* in all: 1\)"),
        ({"id": ["a", "b", "b", "b"]}, r"node 'b' more than once .* in all: 2\)"),
        ("id,x\n1,2\n,3\n", "n.csv, column 'id', data row 2: a blank"),
        ("key,x\n1,2\n", "no column 'id', only 'key', 'x'.* --id"),
        ("node,node_id\n1,2\n", "no column 'id'"),
        ("id,train_mask,test_mask\n4,1,0\n5,1,1\n6,1,1\n", r"node 5 in two splits .* all: 2\)"),
        ("id,train_mask\n4,1\n5,2\n", "row 2: '2' is not true or false"),
        ("Id,ID\n1,2\n", "could mean"),
        ("id,x\n1,2\n2,3\nTotal,5\n", "ends in the row 'Total'"),
        ("id,x\n", "no nodes"),
    ],
)
def test_bad_node_tables(read_nodes, table, cause):
    with pytest.raises(UserError, match=cause):
        read_nodes(table)
