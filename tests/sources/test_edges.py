"""Edge tables and ids."""

import tracemalloc
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from distgnn.errors import UserError
from distgnn.partitioner.options import Columns
from distgnn.partitioner.sources import end_ids, ids, read, read_edges, table_of, text_numbers


def pairs(source):
    names = source.ids.to_pylist()
    return [(names[a], names[b]) for a, b in zip(source.edges.src, source.edges.dst, strict=True)]


@pytest.mark.parametrize(
    "text",
    [
        "src,dst\n1,2\n2,3\n3,1\n",
        "1,2\n2,3\n3,1",
        "\ufeff1,2\r\n2,3\r\n3,1\r\n",
        "\ufeff DST ;weight; Src \r\n2;0,5;1\r\n3;1,5;2\r\n1;2,5;3\r\n",
        "# Nodes: 3, Edges: 3\n#made by hand\n\n# From\tTo\n1\t2\n# half\tway\n2\t3\n3\t1\n#end\n",
        "% sym unweighted\n1 2\n2 3\n3 1\n",
        "Who follows whom, 2024\n\nsrc,dst\n1,2\n\n,\n  \n2,3\n3,1\n,\n",
        "Follows\nfollower,followed\n1, 2\n2, 3\n3, 1\n",
        "sep=;\na;b\n1;2\n2;3\n3;1\n",
        ",a,b\n0,1,2\n1,2,3\n2,3,1\n",
        "Id|Source|Target\n7|1|2\n8|2|3\n9|3|1\n",
        '"src","dst"\n"1","2.0"\n"2","3.0"\n"3","1.0"\n',
        "src,dst\n1,2\nsrc,dst\n2,3\n3,1\n",
        "#src,dst\n1,2\n2,3\n3,1\n",
        "# A graph\n# ToNodeId\tFromNodeId\n2\t1\n3\t2\n1\t3\n",
        "# dst,src\n2,1\n3,2\n1,3\n",
        "#\tsrc\tdst\n7\t1\t2\n8\t2\t3\n9\t3\t1\n",
        "index,a,b\n0,1,2\n1,2,3\n2,3,1\n",
        "\ufeffsrc,dst\n1,2\n\ufeffsrc,dst\n2,3\n3,1\n",
        "Follows,\n,\n1,2\n2,3\n3,1\n",
        "Follows\n1\t2\n2\t3\n3\t1\n",
        "1,2,a;b\n2,3,a;b\n3,1,a;b\n",
        "1 2 0,5\n2 3 1,5\n3 1 2,5\n",
        "1 2 {'w': 1, 't': 2}\n2 3 {'w': 1, 't': 2}\n3 1 {'w': 1, 't': 2}\n",
        "id,to_id,from_id\n7,2,1\n8,3,2\n9,1,3\n",
        'src,dst,note\n1,2,"Dear Ann,\nyes, no, maybe"\n2,3,"a\nb, c, d"\n3,1,\n',
        "1,2,good\n2,3,bad\n3,1,good\n",
        "# Nodes: 3\r\n   1    2 \r\n\r\n#half way up\r\n   2    3\r\n% note\r\n  3 1",
        "src    dst\n1      2\nsrc    dst\n2      3\n3      1\n",
        "1\t\t2\n2 3\n3 \t 1\t\n",
        "1 2\n" + "# filler\n" * 3 + "2  3\n3\t1\n",
        '"src" "dst"\n"1" "2"\n"2" "3"\n"3" "1"\n',
        "weight,a,b\n7,1,2\n8,2,3\n9,3,1\n",
    ],
)
@pytest.mark.parametrize("name", ["e.csv", "e.txt.gz"])
def test_a_file_as_users_save_it_gives_the_same_edges(write, name, text):
    assert pairs(read(write(name, text))) == [(1, 2), (2, 3), (3, 1)]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("ann,bob\nbob,cy\n", ("ann", "bob")),
        ("u10,u20\nu3,u4\n", ("u10", "u20")),
        ("node1,node2\nnode2,node3\n", ("node1", "node2")),
        ("ann,7\nbob,8\n", ("ann", "7")),
        ("#py,#go\n#go,#c\n", ("#py", "#go")),
        ("FromNodeId,ToNodeId\nann,bob\n", ("ann", "bob")),
        ("id_1,id_2\nann,bob\n", ("ann", "bob")),
        ("buyer,product\nann,7\n", ("ann", "7")),
        ("buyer,seller,amount\nann,bob,0.5\n", ("ann", "bob")),
        ("ann,bob,0.5\ncy,dee,2\n", ("ann", "bob")),
    ],
)
def test_a_header_is_told_from_an_edge_of_text_ids(write, text, first):
    assert pairs(read(write("e.csv", text)))[0] == first


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("e.csv", "ann,bob\ncy,dee\n", "a header or an edge"),
        ("e.csv", "user1,user2\nuser17,user9\n", "a header or an edge"),
        ("e.csv", "1,2\nsrc,dst\n2,3\n", "above its header"),
        ("e.csv", "src,dst\n1,2\n3,\n", "'dst', data row 2: a blank"),
        ("e.csv", "1,\n2,3\n", "data row 1: a blank"),
        ("e.csv", "src,dst\n1,2\n3,NA\n", "missing value"),
        ("e.csv", "src,dst\n1,2\n2,3\nTotal,2\n", "'Total' among integer ids"),
        ("e.csv", "Report,2024\nwho,whom\n1,2\n2,3\n", "'Report' among integer ids"),
        ("e.csv", "src,dst\n1.23457E+15,1.23458E+15\n", "spreadsheet rounds"),
        ("e.txt", "1  2\n2  3\n4\n", "the row '4' has 1 cells"),
        ("e.tsv", "1\t2\t5\n2\t\t3\n", "data row 2: a blank"),
        ("e.csv", "ann,bob,a;b\nbob,cy,a;b\n", "what separates"),
        ("e.csv", "ann bob {'w': 1, 't': 2}\nbob cy {'w': 1, 't': 2}\n", "what separates"),
        ("e.csv", "1,2\n2,3\n4", "cut off"),
        ("e.csv", 'src,dst,note\n1,2,"open\n2,3,x\n', "quote"),
        ("e.csv", 'src,dst,note\n1,2,"open\n2,3,x', "takes in the rows"),
        ("e.tsv", 'src\tsays\tdst\n1\t"a\t2\n2\tb\t3\n3\t5"\t1\n', "takes in the rows"),
        ("e.csv", 'src, dst\n"a", "b"\n"b", "c"\n', "line 2: there is a space before"),
        ("e.csv", "id,a,b\n1,5,6\n2,6,7\n", "numbers the edges"),
        ("e.csv", "0,1,2,3,4,5,6,7,8\n1,2,3,4,5,6,7,8,0\n", "transposed"),
        ("e.csv", "src,dst\n", "no nodes"),
        ("e.csv", "", "empty"),
        ("e.csv", "1\n2\n", "two ends"),
        ("e.csv", "time,src,end\n1,2,3\n", "two ends"),
        ("e.csv", "src,src,dst\n1,2,3\n", "two columns named"),
        ("e.csv", "src,dst\n1,2\n".encode("utf-16"), "UTF-8"),
        ("e.csv", b"src,dst\n" + b"a,b\n" * 9999 + b"\xe9,b\n", "UTF-8"),
        ("e.adjlist", "1 2 3\n2 3 1\n", "Adjacency list"),
        ("e.npy", b"\x93NUMPY", "NumPy files are not supported"),
        ("e.parquet", "src,dst\n1,2\n", "damaged"),
        ("e.parquet", {"src": [1, None], "dst": [1, 2]}, "data row 2: a blank"),
        ("e.parquet", {"src": [1.0, 2.0**53], "dst": [1, 2]}, "exactly"),
        ("e.parquet", {"src": [1.5], "dst": [1]}, "whole number"),
        ("e.parquet", {"src": [[1]], "dst": [1]}, "not an id"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_edges_name_the_file_and_the_cause(write, name, content, cause):
    path = write(name, content)
    with pytest.raises(UserError, match=cause) as caught:
        read(path)
    assert str(path) in str(caught.value)


def test_missing_and_cut_off_files(write, tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        read(tmp_path / "absent.csv")
    path = write("e.csv.gz", "".join(f"{n},{n * n}\n" for n in range(50_000)))
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(UserError, match="cut off"):
        read(path)


def test_ids_come_back_as_typed(write, read_nodes):
    typed = ["007", "7", "1e5", "1.10", "NA"]
    edges = list(zip(typed, typed[::-1], strict=True))
    path = write("edges.csv", "src,dst\n" + "".join(f"{a},{b}\n" for a, b in edges))
    assert pairs(read(path)) == edges
    assert read_nodes("id\n" + "\n".join(typed)).ids.to_pylist() == typed
    assert read_nodes("id\n0x10\n16\n").ids.to_pylist() == ["0x10", "16"]


def test_large_ids_never_pass_through_a_float(write):
    a, b, c = 2**53, 2**53 + 1, 2**64 - 1
    edges = write("e.csv", f"{a},{b}\n{b},{c}\n")
    nodes = write("n.parquet", {"id": pa.array([c, b, a], pa.uint64())})
    assert pairs(read(edges)) == pairs(read(edges, nodes)) == [(a, b), (b, c)]
    with pytest.raises(UserError, match="'-1' is not a node"):
        read(write("e.csv", f"{a},-1\n"), nodes)


FORMS = {
    "int8": lambda n: pa.array(n, pa.int8()),
    "uint64": lambda n: pa.array(n, pa.uint64()),
    "text": lambda n: [str(v) for v in n],
    "text with a point": lambda n: [f"{v}.0" for v in n],
    "float": lambda n: [float(v) for v in n],
    "decimal": lambda n: pa.array([Decimal(v) for v in n], pa.decimal128(20, 2)),
    "dictionary": lambda n: pa.array([str(v) for v in n]).dictionary_encode(),
}


@pytest.mark.parametrize("last", [2, 120], ids=["dense", "sparse"])
@pytest.mark.parametrize("form", FORMS)
def test_whole_numbers_match_in_any_form(write, form, last):
    given_ids = pa.array(FORMS[form]([3, 1, last]))
    nodes = write("n.parquet", {"id": given_ids})
    for other in FORMS.values():
        source = read(write("e.parquet", {"src": other([1, last]), "dst": [3, 1]}), nodes)
        assert (source.edges.src.tolist(), source.edges.dst.tolist()) == ([1, 2], [0, 1])
        assert source.ids.to_pylist() == given_ids.to_pylist()


@pytest.mark.parametrize("nodes", ["id\n1\n2\n", "id\n1\n2\n900\n", "id\n1\n2\nx\n"])
@pytest.mark.parametrize("unknown", ["0", "3", "01", "y"])
def test_unknown_nodes_are_counted(write, small_pieces, nodes, unknown):
    edges = write("e.csv", "src,dst\n" + "1,2\n" * 7 + f"1,{unknown}\n2,1\n2,1\n{unknown},1\n")
    with pytest.raises(UserError, match=rf"'{unknown}' is not a node .* in all: 2\)"):
        read(edges, write("n.csv", nodes))


@pytest.mark.parametrize("late", [2**40, -5, "007"])
def test_an_id_of_another_kind_may_come_late(write, small_pieces, late):
    edges = [(n, n + 1) for n in range(99)] + [(late, 0)]
    source = read(write("e.csv", "".join(f"{a},{b}\n" for a, b in edges)))
    kind = type(late)
    assert pairs(source) == [(kind(a), kind(b)) for a, b in edges]


def test_surprising_text_ids_are_reported(write, read_nodes, said):
    assert len(read_nodes("id,x\n1,2\n2,3\nother,5\n").ids) == 3
    assert "'other'" in said()
    assert len(read(write("e.csv", "src,dst\nann,bob\nBOB,cy\n")).ids) == 4
    assert "'bob', are separate nodes" in said()


def test_memory_follows_the_total_length_of_text_ids(write):
    names = [f"n{n}" for n in range(99_999)] + ["x" * 10_000]
    edges = write("e.csv", "src,dst\n" + "".join(f"n0,{name}\n" for name in names))
    nodes = write("n.parquet", {"id": names})
    read(write("first.csv", "src,dst\na,b\n"))  # Loads the kernel, which takes memory too.
    tracemalloc.start()
    source = read(edges, nodes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert source.edges.dst.tolist() == list(range(100_000))
    assert source.ids.type == pa.large_string()
    assert peak + source.ids.nbytes < 20e6


def test_too_many_nodes_are_refused(write, read_nodes, monkeypatch):
    monkeypatch.setattr(ids, "MAX_NODES", 2)
    for attempt in (
        lambda: read(write("edges.csv", "1,2\n2,3\n")),
        lambda: read_nodes("id\n1\n2\n3\n"),
        lambda: read_nodes({"id": [1, 2, 3]}),
    ):
        with pytest.raises(UserError, match="more than 2 nodes"):
            attempt()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(data=st.data(), as_csv=st.booleans())
def test_any_edges_come_back(write, small_pieces, data, as_csv):
    kinds = [st.integers(-9, 30), st.integers(-(2**63), 2**63 - 1), st.text('é,";b', min_size=1)]
    names = data.draw(st.lists(data.draw(st.sampled_from(kinds)), min_size=1, unique=True))
    edges = data.draw(st.lists(st.tuples(*[st.sampled_from(names)] * 2), min_size=1))
    if as_csv:
        rows = (",".join('"' + str(end).replace('"', '""') + '"' for end in e) for e in edges)
        path = write("e.csv", "src,dst\n" + "\n".join(rows))
    else:
        path = write("e.parquet", {"src": [a for a, _ in edges], "dst": [b for _, b in edges]})
    alone, listed = read(path), read(path, write("n.parquet", {"id": names}))
    assert pairs(alone) == pairs(listed) == edges
    assert alone.ids.to_pylist() == sorted({end for edge in edges for end in edge})
    assert listed.ids.to_pylist() == names


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("n,Buyer,Seller\n1,ann,bob\n2,cy,dee\n", {"src": "buyer", "dst": "seller"}),
        ("Sales, 2024\nseller,buyer\nbob,ann\ndee,cy\n", {"src": "buyer", "dst": "seller"}),
        ("seller,buyer\nbob,ann\ndee,cy\n", {"src": "buyer"}),
        ("buyer,time,dst\nann,1,bob\ncy,2,dee\n", {"src": "buyer"}),
        ("time,source,payee,target\n1,ann,bob,x\n2,cy,dee,x\n", {"dst": "payee"}),
        ("src,dst\nbob,ann\ndee,cy\n", {"src": "dst"}),
        ("1,bob,ann\n2,dee,cy\n", {"src": "3", "dst": "2"}),
    ],
)
def test_the_ends_can_be_named(write, text, options):
    source = read(write("e.csv", text), None, Columns(**options))
    assert pairs(source) == [("ann", "bob"), ("cy", "dee")]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"src": "c"}, "no column 'c', only 'a', 'b'. Correct --src"),
        ({"dst": "3"}, "no column '3'"),
        ({"weight": "w"}, "no column 'w'"),
        ({"src": "a", "dst": "1"}, "'a' is given two roles"),
        ({"src": "a", "dst": "b", "weight": "b"}, "'b' is given two roles"),
    ],
)
def test_wrong_names_for_edge_columns(write, options, cause):
    with pytest.raises(UserError, match=cause):
        read(write("e.csv", "a,b\n1,2\n"), None, Columns(**options))


@pytest.mark.parametrize(
    ("content", "option", "expected"),
    [
        ("src,dst,Weight\n" + "1,2,1\n" * 4 + "2,3,2.5\n", None, [1, 1, 1, 1, 2.5]),
        ("src;dst;weight\n" + "1;2;1\n" * 4 + "2;3;2,5\n", None, [1, 1, 1, 1, 2.5]),
        ('src,dst,weight\n1,2,"0,5"\n2,3,0\n', None, [0.5, 0]),
        ("src,dst,weight\n1,2,-1\n", "None", None),
        ("1 2 5e-1\n2 3 2\n", "3", [0.5, 2]),
        ("1 2 0.5\n2 3 2\n", None, None),
        ({"src": ["a"], "dst": ["b"], "weight": [1], "paid": [Decimal("2.5")]}, "paid", [2.5]),
    ],
)
def test_weights(write, small_pieces, said, content, option, expected):
    path = write("e.parquet" if isinstance(content, dict) else "e.csv", content)
    weights = read(path, None, Columns(weight=option)).edges.weights
    assert (weights if weights is None else weights.tolist()) == expected
    assert ("--weight 3" in said()) == (option is expected is None)


@pytest.mark.parametrize(
    "last", ["", "NaN", "inf", "1e99", "-1", "1,234", "0,5", "$3", None, -1.0, float("nan")]
)
def test_a_bad_weight_names_its_column_and_row(write, small_pieces, last):
    if isinstance(last, str):
        path = write("e.csv", "src;dst;weight\n" + "1;2;1.5\n" * 4 + f"1;2;{last}\n")
    else:
        path = write("e.parquet", {"src": [1] * 5, "dst": [2] * 5, "weight": [1.5] * 4 + [last]})
    with pytest.raises(UserError, match=r"column 'weight', data row 5: .* --weight none"):
        read(path)


def test_further_edges_are_read_against_known_nodes(write):
    table = table_of(write("e.csv", "a,b,w\n1,2,3\n2,Total,4\n1,1,5\n"), "edges")
    assert end_ids(table, Columns()).to_pylist() == ["1", "2", "Total"]
    index = ids.Index(pa.array(["Total", "2", "0", "1"], pa.large_string()), table.path)
    edges = read_edges(table, index, Columns(weight="w"))
    assert [part.tolist() for part in edges] == [[3, 1, 3], [1, 0, 3], [3, 4, 5]]
    assert end_ids(table_of(([9, 4], [4, 7]), "edges"), Columns()).to_pylist() == [4, 7, 9]
    assert len(end_ids(table_of(write("none.csv", "src,dst\n"), "edges"), Columns())) == 0


def test_texts_are_numbered_as_a_dict_would(monkeypatch):
    monkeypatch.setattr(text_numbers, "PIECE", 100)
    words = ["é" * (n % 7) + str(n * n % 2003) for n in range(6000)]
    expected, numbers = {}, text_numbers.TextNumbers()
    for start in (0, 2000):
        part = words[start : start + 2000]
        found = numbers.number(pa.array(words)[start : start + 2000], add=True)
        assert found.tolist() == [expected.setdefault(word, len(expected)) for word in part]
    assert numbers.texts().to_pylist() == list(expected)
    found = numbers.number(pa.array([*words, ""]), add=False)
    assert found.tolist() == [expected.get(word, -1) for word in [*words, ""]]
