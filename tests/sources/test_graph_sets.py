"""Sources of many graphs: tables, TU folders, OGB's layout and Python objects."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from distgnn.errors import UserError
from distgnn.partitioner.options import Columns
from distgnn.partitioner.sources import read

NODES = "id,graph_id,x\n1,b,0.5\n2,a,1.5\n3,b,2.5\n4,a,3.5\n"
EDGES = "src,dst\n1,3\n4,2\n"
GRAPHS = "graph_id,label,split\nb,0.25,test\na,-1,train\n"
LOCAL = "graph,a,b\ng1,0,1\ng2,1,0\ng2,1,2\n"


def described(source):
    """Each graph's nodes, edges, label and split, by the user's ids."""
    graphs, ids = source.graphs, source.ids.to_pylist()
    assert graphs.of.dtype == np.int32
    ends = list(zip(*source.edges[:2], strict=True))
    return {
        graph: (
            [ids[node] for node in np.flatnonzero(graphs.of == n)],
            [(ids[src], ids[dst]) for src, dst in ends if graphs.of[src] == n],
            graphs.labels and graphs.labels[n].as_py(),
            None if graphs.split is None else graphs.split[n],
        )
        for n, graph in enumerate(graphs.ids.to_pylist())
    }


def matrix(features):
    return np.concatenate(list(features.stream()))


def one_hot(codes):
    return np.equal.outer(codes, sorted(set(codes), key=str))


@pytest.fixture
def tables(write, tmp_path):
    def tables(edges=EDGES, nodes=NODES, graphs=GRAPHS, **options):
        for name, text in {"edges": edges, "nodes": nodes, "graphs": graphs}.items():
            if text is not None:
                write(f"{name}.csv", text)
        return read(tmp_path, None, Columns(**options))

    return tables


EXPECTED = {"b": ([1, 3], [(1, 3)], 0.25, 2), "a": ([2, 4], [(4, 2)], -1, 0)}


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"graphs": "ID;y;fold\nb;0,25;test\na;-1;train\n", "label": "y", "split": "fold"},
        {"graphs": "b,0.25,test\na,-1,train\n", "label": "2", "split": "3"},
        {"edges": "Graph,u,v\nb,1,3\na,4,2\n"},
        {"nodes": NODES.replace("graph_id", "mol"), "graph": "mol"},
        {
            "nodes": "id,g,x,label,split\n1,b,0.5,0.25,test\n2,a,1.5,-1,train\n3,b,2.5,,\n"
            "4,a,3.5,-1,train\n",
            "graphs": None,
            "graph": "g",
        },
    ],
)
def test_tables(tables, small_pieces, given):
    source = tables(**given)
    assert (described(source), source.labels, source.split) == (EXPECTED, None, None)
    assert matrix(source.features).tolist() == [[0.5], [1.5], [2.5], [3.5]]


def test_tables_in_memory(tables, tmp_path):
    tables()
    edges, nodes, graphs = (
        pd.read_csv(tmp_path / f"{n}.csv") for n in ("edges", "nodes", "graphs")
    )
    for given in (graphs, graphs.set_index("graph_id"), graphs.to_dict("list")):
        assert described(read(edges, nodes, Columns(), {"graphs": given})) == EXPECTED


def test_one_graph_unless_asked(tables, write):
    write("graphs.png", b"\x89PNG")
    assert tables(graphs=None).graphs is None
    assert tables(graph="none").graphs is None


def test_labels_that_differ_stay_with_the_nodes(tables):
    nodes = "id,graph,label\n1,b,x\n2,a,x\n3,b,y\n4,a,x\n"
    source = tables(nodes=nodes, graphs="id,split\na,test\nb,train\n")
    assert (source.labels.to_pylist(), source.graphs.labels) == ([*"xxyx"], None)
    assert source.split.tolist() == [0, 2, 0, 2]


@pytest.mark.parametrize("nodes", [None, "graph,id\ng1,0\ng1,1\ng2,0.0\ng2,1\ng2,2\n"])
def test_ids_that_count_within_their_graph(tables, small_pieces, nodes):
    assert described(tables(LOCAL, nodes, "id,label\ng2,x\ng1,y\n")) == {
        "g1": (["g1:0", "g1:1"], [("g1:0", "g1:1")], "y", None),
        "g2": (["g2:0", "g2:1", "g2:2"], [("g2:1", "g2:0"), ("g2:1", "g2:2")], "x", None),
    }


def test_ids_within_graphs_beside_arrays():
    nodes = {"id": [0, 1, 0], "g": [7, 7, 8]}
    edges, x = {"g": [7], "src": [1], "dst": [0], "label": [2]}, np.eye(3)
    source = read(edges, nodes, Columns(graph="g"), {"features": x, "label": [5, 5, 6]})
    assert described(source) == {
        7: (["7:0", "7:1"], [("7:1", "7:0")], 5, None),
        8: (["8:0"], [], 6, None),
    }
    assert (matrix(source.features) == x).all() and source.edge_data.labels.to_pylist() == [2]


def test_an_edge_table_alone(tables):
    source = tables("7,1,2,0.5\n8,3,4,1.5\n7,2,5,0.5\n", None, None, graph="1", label="4")
    assert described(source) == {
        7: ([1, 2, 5], [(1, 2), (2, 5)], 0.5, None),
        8: ([3, 4], [(3, 4)], 1.5, None),
    }
    assert source.edge_data.labels is None


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"edges": EDGES + "1,2\n3,4\n"}, r"1 of the graph 'b' to the node 2 .* in all: 2\)"),
        ({"graphs": GRAPHS + "c,1,\nd,1,\n"}, r"'c' has no node .* in all: 2\)"),
        ({"graphs": GRAPHS + "a,1,\n"}, r"graph 'a' more than once .* in all: 1\)"),
        ({"graphs": "id,label\nb,1\n"}, r"not list the graph 'a' .* in all: 1\)"),
        ({"graphs": "name,label\nb,1\n"}, "no graph id"),
        ({"graphs": "id,label\n"}, "no graphs"),
        ({"nodes": NODES + "5,,1\n"}, "'graph_id', data row 5: a blank"),
        ({"nodes": NODES + "1,a,1\n"}, "repeat between graphs"),
        ({"nodes": NODES + "1,b,1\n"}, "node '1' more than once"),
        ({"nodes": "id\n1\n"}, "no column 'graph_id'.* --graph"),
        ({"graph": "id"}, "is the node's id"),
        ({"edges": "src,dst,graph\n1,3,z\n"}, r"row 1: .* graph 'z'.* in all: 1\)"),
        ({"edges": LOCAL, "nodes": "id,graph\n0,g1\n1,g1\n0,g2\n"}, "'g2:1' is not a node"),
        (
            {
                "nodes": "id,graph,split\n1,b,test\n2,a,\n3,b,train\n4,a,\n",
                "graphs": "id,label\na,0\nb,1\n",
            },
            "'b' has nodes in two splits",
        ),
    ],
)
def test_bad_tables(tables, given, cause):
    with pytest.raises(UserError, match=cause):
        tables(**given)


@pytest.fixture
def tu(write, tmp_path):
    def tu(**changes):
        files = {
            "A": "1, 2\n2, 1\n4, 3\n",
            "graph_indicator": "1\n1\n2\n2\n3\n",
            "graph_labels": "-1\n0\n1\n",
            "node_labels": "5\n7\n5\n5\n7\n",
            "node_attributes": "  0.5,  1\n" * 5,
            "edge_attributes": "1.5\n1.5\n2\n",
        }
        for name, text in (files | changes).items():
            if text is not None:
                write(f"TOY/raw/TOY_{name}.txt", text)
        return tmp_path / "TOY"

    return tu


@pytest.mark.parametrize("name", ["", "raw", "raw/TOY_A.txt"])
def test_tu(tu, small_pieces, name):
    source = read(tu() / name)
    assert described(source) == {
        1: ([1, 2], [(1, 2), (2, 1)], -1, None),
        2: ([3, 4], [(4, 3)], 0, None),
        3: ([5], [], 1, None),
    }
    assert matrix(source.features)[:2].tolist() == [[0.5, 1, 1, 0], [0.5, 1, 0, 1]]
    assert matrix(source.edge_data.features).tolist() == [[1.5], [1.5], [2]]


def test_tu_in_the_current_folder(tu, monkeypatch):
    monkeypatch.chdir(tu() / "raw")
    assert len(read(Path()).graphs.ids) == 3


def test_tu_with_no_edges(tu):
    source = read(tu(A="", edge_attributes=""))
    assert [edges for _, edges, *_ in described(source).values()] == [[], [], []]
    assert not source.edge_data.features.columns


def test_tu_with_attributes_and_a_split(tu, write):
    folder = tu(graph_labels=None, graph_attributes="0.5, 1\n2, 3\n4, 5\n")
    graphs = write("g.csv", "id,split\n3,test\n1,train\n2,\n")
    found = described(read(folder, None, Columns(graphs=graphs)))
    assert found[3] == ([5], [], {"0": 4, "1": 5}, 2)
    assert found[1][2:] == ({"0": 0.5, "1": 1}, 0)
    bare = read(folder, None, Columns(features=(), edge_features=(), label="none"))
    assert (bare.features.width, bare.edge_data.features.width, bare.graphs.labels) == (0, 0, None)
    with pytest.raises(UserError, match="Leave out --nodes"):
        read(folder, {"id": [1]})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"A": "1, 2\n2, 3\n4, 3\n"}, "joins the node 2 of the graph 1"),
        ({"A": "0, 1\n"}, "'0' is not a node"),
        ({"A": ""}, "3 rows for 0 edges"),
        ({"A": None}, "TOY_A.txt does not exist"),
        ({"graph_labels": "1\n0\n"}, r"row 5: 3 is not a graph .* in all: 1\)"),
        ({"graph_labels": "1\n0\n1\n1\n"}, "graph 4 has no node"),
        ({"node_labels": "1\n"}, "1 rows for 5 nodes"),
        ({"edge_attributes": "1\n"}, "1 rows for 3 edges"),
    ],
)
def test_bad_tu(tu, changes, cause):
    with pytest.raises(UserError, match=cause):
        read(tu(**changes))


@pytest.mark.parametrize("name", ["MUTAG", "PROTEINS"])
def test_real_tu(data, name):
    def load(part):
        return np.loadtxt(data / name / f"{name}_{part}.txt", delimiter=",")

    source = read(data / name)
    graphs, ids = source.graphs, source.ids.to_numpy()
    assert (ids[np.stack(source.edges[:2], 1)] == load("A")).all()
    assert (graphs.ids.to_numpy()[graphs.of] == load("graph_indicator")).all()
    assert graphs.labels.to_pylist() == load("graph_labels").tolist()
    expected = one_hot(load("node_labels"))
    if name == "MUTAG":
        assert np.array_equal(matrix(source.edge_data.features), one_hot(load("edge_labels")))
    else:
        expected = np.column_stack([load("node_attributes"), expected])
    assert np.array_equal(matrix(source.features), expected)


@pytest.fixture
def molecules(write, tmp_path):
    def molecules(**changes):
        files = {
            "num-node-list": "2\n1\n3\n",
            "num-edge-list": "1\n0\n2\n",
            "edge": "0,1\n2,0\n1,2\n",
            "node-feat": "5,0\n7,0\n5,1\n5,0\n5,0\n7,1\n",
            "edge-feat": "1\n0\n1\n",
            "graph-label": "1.0,\n,\n0.0,1.0\n",
        }
        for name, text in (files | {k.replace("_", "-"): v for k, v in changes.items()}).items():
            write(f"raw/{name}.csv.gz", text)
        for name, text in {"train": "2\n", "valid": "", "test": "0\n"}.items():
            write(f"split/scaffold/{name}.csv.gz", text)
        return read(tmp_path)

    return molecules


def test_ogb(molecules, small_pieces):
    source = molecules()
    assert described(source) == {
        0: ([0, 1], [(0, 1)], {"0": True, "1": None}, 2),
        1: ([2], [], None, -1),
        2: ([3, 4, 5], [(5, 3), (4, 5)], {"0": False, "1": True}, 0),
    }
    assert matrix(source.features)[:3].tolist() == [[1, 0, 1, 0], [0, 1, 1, 0], [1, 0, 0, 1]]
    assert matrix(source.edge_data.features).tolist() == [[0, 1], [1, 0], [0, 1]]
    source = molecules(edge_feat="1.0\n0.0\n2.0\n", graph_label='-1.0\n""\n0.5\n')
    assert matrix(source.edge_data.features).tolist() == [[1], [0], [2]]
    assert source.graphs.labels.to_pylist() == [-1, None, 0.5]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"edge": "0,2\n2,0\n1,2\n"}, r"row 1: an end is no node .* in all: 1\)"),
        ({"num_edge_list": "1\n1\n2\n"}, "counts 4 edges in 3 graphs"),
        ({"num_node_list": "3\n0\n3\n"}, "graph 1 has no node"),
        ({"graph_label": "1\n"}, "1 labels for 3 graphs"),
    ],
)
def test_bad_ogb(molecules, changes, cause):
    with pytest.raises(UserError, match=cause):
        molecules(**changes)


def test_pyg():
    pyg, torch = pytest.importorskip("torch_geometric.data"), pytest.importorskip("torch")
    ends = [[[0], [1]], [[], []], [[2, 1], [0, 2]]]
    items = [
        pyg.Data(
            x=torch.full((nodes, 2), n / 2),
            edge_index=torch.tensor(ends[n]).long(),
            edge_attr=torch.full((len(ends[n][0]), 2), n / 4),
            y=torch.tensor([n + 5]),
            name="abc"[n],
        )
        for n, nodes in enumerate([2, 1, 3])
    ]
    dataset = pyg.InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate(items)
    dataset.get_idx_split = lambda: {"train": torch.tensor([1]), "test": torch.tensor([0, 2])}
    batch = pyg.Batch.from_data_list(items)
    for given, split in ((items, [None] * 3), (batch, [None] * 3), (dataset, [2, 0, 2])):
        source = read(given)
        assert described(source) == {
            0: ([0, 1], [(0, 1)], 5, split[0]),
            1: ([2], [], 6, split[1]),
            2: ([3, 4, 5], [(5, 3), (4, 5)], 7, split[2]),
        }
        assert np.array_equal(matrix(source.features), batch.x)
        assert np.array_equal(matrix(source.edge_data.features), batch.edge_attr)
    for item in items:
        item.y = torch.arange(item.num_nodes)
    assert read(items).labels.to_pylist() == [0, 1, 0, 0, 1, 2]


def test_dgl():
    dgl = pytest.importorskip("dgl")
    source = read([(dgl.graph(([0], [1])), 3), (dgl.graph(([1], [0])), 4)])
    assert described(source) == {0: ([0, 1], [(0, 1)], 3, None), 1: ([2, 3], [(3, 2)], 4, None)}
