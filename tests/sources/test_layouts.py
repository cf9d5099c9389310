"""Tables as people and their programs save them."""

import numpy as np
import pytest

from distgnn.partitioner.options import Columns
from distgnn.partitioner.sources import read, table_of

EDGES = "src,dst,weight\nann,bob,0.5\nbob,cy,2\ncy,ann,1.25\n"
NODES = "id,x,label,split\ncy,0.5,a,train\nann,-1.25,b,valid\nbob,3,a,test\ndee,4,,\n"


def other_case(text):
    header, rows = text.split("\n", 1)
    return f"{header.upper()}\n{rows.replace('train', 'Train').replace('test', 'TEST')}"


SAVED = {
    "plain": lambda text: text,
    "other case": other_case,
    "empty rows": lambda text: text.replace("\n", "\n\n" + "," * text.count(",", 0, 17) + "\n"),
    "title": lambda text: "Export of 3 May\n\n" + text,
    "semicolons": lambda text: text.replace(",", ";").replace(".", ","),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "BOM": lambda text: "\ufeff" + text,
}


@pytest.mark.parametrize("changes", [*([name] for name in SAVED), list(SAVED)], ids="+".join)
def test_a_pair_of_tables_gives_the_same_source_however_it_is_saved(write, contents, changes):
    edges, nodes = EDGES, NODES
    for change in changes:
        edges, nodes = map(SAVED[change], (edges, nodes))
    assert contents(read(write("e.csv", edges), write("n.csv", nodes))) == {
        "ids": ["cy", "ann", "bob", "dee"],
        "edges": [("ann", "bob", 0.5), ("bob", "cy", 2), ("cy", "ann", 1.25)],
        "labels": ["a", "b", "a", None],
        "split": [0, 1, 2, -1],
        "features": np.float32([0.5, -1.25, 3, 4]).tobytes(),
    }


@pytest.mark.parametrize(
    ("text", "has_header", "first"),
    [
        ("7,0.5,a\n8,1.5,b\n", False, "7"),
        ("People\n\nann;0,5\nbob;1,5\n", False, "ann"),
        ("7\n8\n", False, "7"),
        ("u1,x\nu22,y\n", False, "u1"),
        ("ann,NA,buyer\nbob,3,buyer\n", False, "ann"),
        ("7\t" + "0\t" * 20 + "Theory\n8\t" + "1\t" * 20 + "Theory\n", False, "7"),
        ("  7   0.5\n 18  11.5\n", False, "7"),
        ("person,age\nann,31\n", True, "ann"),
        ("person,kind\nann,buyer\n", True, "ann"),
        ("country,2023,2024\nfr,5,6\n", True, "fr"),
        (",0,1\n7,0.5,1\n", True, "7"),
        ("0,1,2,3\n7,0.5,1,2\n", True, "7"),
        ("id x y\n7  3\n8 1 2\n", True, "7"),
    ],
)
def test_a_node_table_needs_no_header(write, text, has_header, first):
    table = table_of(write("n.csv", text), "nodes")
    name = next(iter(table.types))
    assert (table.has_header, name == "column 1") == (has_header, not has_header)
    assert next(table.batches([name]))[0].values[0].as_py() == first


def test_columns_by_number_and_a_header_by_its_id(write, contents):
    edges, columns = write("e.csv", EDGES), Columns(label="3", split="4")
    expected = contents(read(edges, write("n.csv", NODES)))
    assert contents(read(edges, write("n.csv", NODES.split("\n", 1)[1]), columns)) == expected
    titled = write("n.csv", "People,by,their,names\n" + NODES.replace("id,", "user,", 1))
    assert contents(read(edges, titled, Columns(id="user"))) == expected


def test_a_number_names_a_column_only_if_none_has_that_name(write):
    table = table_of(write("n.csv", "id,1,x\n5,6,7\n"), "nodes")
    assert [table.find(name) for name in "01234"] == [None, "1", "1", "x", None]
