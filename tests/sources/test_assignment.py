"""Clusters that another program chose."""

import numpy as np
import pyarrow as pa
import pytest

from distgnn.errors import UserError
from distgnn.partitioner.sources import read_assignment

IDS = pa.array([30, 10, 20, 40])


@pytest.fixture
def assign(write, small_pieces):
    def assign(content, ids=IDS):
        name = "parts.parquet" if isinstance(content, dict) else "g.graph.part.3"
        return read_assignment(write(name, content), ids)

    return assign


@pytest.mark.parametrize(
    "content",
    [
        "10\n2\n10\n9\n",
        "\ufeff10\r\n-1\r\n10\r\n9",
        "1.0e+01\n2.0e+00\n10\n09\n",
        "10  \n2  \n10  \n9  \n",
        "  10\n   2\n  10\n   9\n",
        "cluster\n10\n2\n10\n9\n",
        "id,cluster\n10,2\n20,10\n30,10\n40,9\n",
        ",Part,ID\n0,2.0,10\n1,10.0,20\n2,10.0,30\n3,9.0,40\n",
        "id\tpartition\n10\teast\n20\twest\n30\twest\n40\tnorth\n",
        {"id": ["40", "30", "20", "10"], "cluster": [9.0, 10.0, 10.0, 2.0]},
        {"id": [40, 30, 20, 10], "part": pa.array(list("bcca")).dictionary_encode()},
        {"cluster": [2**62 + 1, 0, 2**62 + 1, 2**62]},
    ],
)
def test_every_form_gives_the_same_clusters(assign, content):
    clusters = assign(content)
    assert (clusters.dtype, clusters.tolist()) == (np.int32, [2, 0, 2, 1])


@pytest.mark.parametrize(
    ("ids", "first", "second"),
    [(["007", "7"], "007", "7"), ([2.0, 1.0], 2, 1), (np.uint64([2**64 - 1, 1]), 2**64 - 1, 1)],
)
def test_ids_of_any_type(assign, ids, first, second):
    assert assign(f"id,cluster\n{second},0\n{first},1\n", pa.array(ids)).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,cluster\n10,0\n30,1\n", r"leaves out nodes, such as 20 \(in all: 2\)"),
        ("id,cluster\n10,0\n5,0\n6,0\n7,1\n", r"not nodes, such as '5' \(in all: 3\)"),
        ("id,cluster\n10,0\n20,0\n30,0\n40,1\n20,0\n", r"more than once, such as 20 \(in all: 1\)"),
        ("id,cluster\n10,0\n20,1\n30,0\n40,\n", "data row 4: a blank is not a cluster"),
        ("id,cluster\n10,0\n20,0\n30,0\n40,NA\n", "'NA' is not a cluster"),
        ("id,cluster\n10,0\n20,0\n30,0\n40,oops\n", "'oops' is not a cluster"),
        ("id,cluster\n10,a\n20,b\n30,a\n40,\n", "a blank is not a cluster"),
        ("id,cluster\n", "no rows"),
        ("id,group\n10,0\n", "no column 'cluster'"),
        ("node,cluster\n10,0\n", "no column 'id'"),
        ("10,0\n20,1\n", "header"),
        ("10,\n20,1\n30,1\n40,0\n", "header"),
        ("0,0\n1,1\n", "header"),
        ("0\n1\n0\n", "3 rows for 4 nodes"),
        ("group\n1\n0\n1\n", "'group' is not a cluster"),
        ("0\n1\n0.5\n1\n", "'0.5' is not a cluster"),
        ("", "is empty"),
        ({"id": [30, 10, 20, 40]}, "no column 'cluster'"),
        ({"cluster": [0, 1, None, 1]}, "a blank is not a cluster"),
        ({"cluster": [0, 1, np.nan, 1]}, "nan is not a cluster"),
        ({"cluster": [[0], [1], [0], [1]]}, "is not a cluster"),
    ],
)
def test_bad_assignments(assign, content, cause):
    with pytest.raises(UserError, match=cause):
        assign(content)
