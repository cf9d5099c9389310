"""Dates, categories, blanks and sparse vectors, and their reuse for new nodes."""

import tracemalloc
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.sources.nodes import read_new_nodes
from distgnn.partitioner.sources.tables import Table
from distgnn.store.encoding import Encoding

NAN = float("nan")
DAYS = [date(2024, 3, 4), date(1999, 12, 25), date(1969, 9, 1)]
TIMES = [datetime(2024, 3, 4, 0, 30, tzinfo=UTC), datetime(1999, 12, 25, 18, 45, tzinfo=UTC)]


def matrix(source):
    pieces = [p.toarray() if sparse.issparse(p) else p for p in source.features.stream()]
    assert all(piece.dtype == np.float32 for piece in pieces)
    return np.concatenate(pieces)


def same(source, expected):
    np.testing.assert_array_equal(matrix(source), np.array(expected, np.float32), strict=True)


def spark(size, entries):
    return {"type": 0, "size": size, "indices": [*entries], "values": [*entries.values()]}


@pytest.fixture
def read_column(read_nodes):
    return lambda values, **options: read_nodes({"id": range(len(values)), "x": values}, **options)


@pytest.fixture
def read_new(write):
    def read_new(content, columns, encodings, id=None):
        path = write("new.parquet" if isinstance(content, dict) else "new.csv", content)
        return read_new_nodes(Table(path, "nodes"), id, columns, encodings)

    return read_new


def test_dates_and_categories_are_offered_and_taken_on_request(read_nodes, said):
    text = "id,Day,city,zip,age,gap\n1,1970-01-03,Rome,20,5,\n2,1970-01-05,Bern,100,6,\n"
    assert read_nodes(text).features.columns == (("zip", 1), ("age", 1))
    assert "left out: Day (dates), city (categories), gap (all blank)" in said()
    assert "--add-features Day,city" in said()

    source = read_nodes(text, add_features=["day", "CITY"], categories=["zip"])
    assert source.features.columns == (("age", 1), ("day", 1), ("city", 2), ("zip", 2))
    assert source.features.encodings == {
        "day": Encoding("date"),
        "city": Encoding("category", ["Bern", "Rome"]),
        "zip": Encoding("category", ["100", "20"]),
    }
    same(source, [[5, 2, 0, 1, 0, 1], [6, 4, 1, 0, 1, 0]])
    assert "city[2] (categories: Bern, Rome)" in said()
    same(read_nodes(text, features=["city"], add_features=["age"]), [[0, 1, 5], [1, 0, 6]])


def test_every_spelling_of_a_date_gives_the_same_number(read_nodes, small_pieces, said):
    forms = "%Y-%m-%d|%Y/%m/%d|%d/%m/%Y|%m/%d/%Y|%d.%m.%Y|%m-%d-%Y|%m/%d/%y|%d %b %Y|%d-%b-%y"
    forms += "|%B %d, %Y|%A, %d %B %Y|%b. %dth %Y|%Y-%m-%d 00:00:00|%Y%m%dT000000Z"
    columns = [[day.strftime(form) for day in DAYS] for form in forms.split("|")]
    columns += [DAYS, ["4 MAR 2024", " 25.12.1999 ", "1.9.1969"]]
    table = {f"x{at}": column for at, column in enumerate(columns)}
    expected = [[(day - date(1970, 1, 1)).days] * len(table) for day in DAYS]
    same(read_nodes({"id": [1, 2, 3]} | table, features=[*table]), expected)
    assert "two-digit years of 'x6'" in said()


def test_times_are_fractions_of_a_day_in_utc(read_nodes):
    columns = [pa.array(TIMES, pa.timestamp(unit, "Asia/Tokyo")) for unit in ("ms", "us", "ns")]
    columns += [
        [time.replace(tzinfo=None) for time in TIMES],
        ["2024-03-04T02:30:00+02:00", "1999-12-25T18:45:00Z"],
        ["2024-03-03 19:00:00.000-0530", "1999-12-25 18:45 UTC"],
        ["3/4/2024 12:30 AM", "12/25/1999 6:45:00 pm"],
        ["Mon, 04 Mar 2024 00:30:00 GMT", "December 25, 1999 at 19:45 +01"],
    ]
    table = {f"x{at}": column for at, column in enumerate(columns)}
    expected = [[time.timestamp() / 86400] * len(table) for time in TIMES]
    same(read_nodes({"id": [1, 2]} | table, features=[*table]), expected)


def test_a_late_value_settles_the_order_of_a_date(read_column, small_pieces):
    same(read_column(["02/01/1970"] * 20 + ["01/13/1970"], features=["x"]), [[31]] * 20 + [[12]])


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["01/01/2024", "03/04/2024"], "'03/04/2024' may have the day or the month first.*2024-03"),
        (["13/04/2024", "04/13/2024"], "'04/13/2024' has day and month in another order"),
        (["2023-02-28", "2023-02-29"], "'2023-02-29' is not a date"),
        (["2023-02-28", "2023-02-28 25:00"], ".* is not a date"),
        (["4 Mar 2024", "soon"], "'soon' is not a date"),
    ],
)
def test_doubtful_dates_are_not_guessed(read_column, values, cause):
    with pytest.raises(UserError, match=f"column 'x', data row 2: {cause}"):
        read_column(values, features=["x"])


def test_categories_are_the_same_in_every_type(read_nodes, small_pieces):
    big = 10**15
    columns = [
        [7, big, None, 7],
        [7.0, float(big), NAN, 7.0],
        [Decimal("7.00"), Decimal(big), None, Decimal(7)],
        ["7.0", str(big), "NA", " 7"],
        pa.array(["7", str(big), None, "7"]).dictionary_encode(),
    ]
    table = {f"x{at}": column for at, column in enumerate(columns)}
    source = read_nodes({"id": range(4)} | table, categories=[*table])
    assert source.features.encodings == dict.fromkeys(table, Encoding("category", [str(big), "7"]))
    same(source, np.tile([[0, 1], [1, 0], [0, 0], [0, 1]], len(table)))


def test_a_category_may_be_called_na(read_column):
    source = read_column(["NA", "EU", "NULL", "", "\u00e9", "e\u0301"], features=["x"])
    assert source.features.encodings["x"].categories == ["EU", "NA", "\u00e9"]


def test_many_categories_are_sparse_and_names_are_refused(read_column, said):
    source = read_column([f"c{n % 600:03}" for n in range(1200)], features=["x"])
    assert all(isinstance(piece, sparse.csr_array) for piece in source.features.stream())
    same(source, np.tile(np.eye(600), (2, 1)))
    names = [f"name {n}" for n in range(1200)]
    read_column(names)
    assert "--add-features" not in said()
    with pytest.raises(UserError, match="'x' has 1,200 distinct values in 1,200 rows"):
        read_column(names, features=["x"])


@pytest.mark.parametrize(
    ("value", "blank", "numbers"),
    [
        (2, None, [2]),
        (2.0, NAN, [2]),
        (True, None, [1]),
        ("yes", "", [1]),
        ("2", " NA ", [2]),
        ("\N{MINUS SIGN}2", "nan", [-2]),
        (date(1970, 1, 3), None, [2]),
        ("3 Jan 1970", "NaT", [2]),
        ([1, 2], None, [1, 2]),
        ("[1, 2]", "null", [1, 2]),
        (spark(2, {1: 3.0}), None, [0, 3]),
        ("(2,[1],[3.0])", "", [0, 3]),
    ],
)
def test_blanks_are_nan_and_marked(read_column, small_pieces, said, value, blank, numbers):
    source = read_column([blank] * 5 + [value, blank], features=["x"])
    assert source.features.columns == (("x", len(numbers)), ("x is blank", 1))
    assert source.features.encodings["x is blank"] == Encoding("blank", of="x")
    gap = [NAN] * len(numbers) + [1]
    same(source, [gap] * 5 + [[*numbers, 0], gap])
    assert "Blanks: 6 in x" in said()


@pytest.mark.parametrize("values", [[[1, None], [NAN, 2]], ["[1, None]", "[nan, 2]"]])
def test_a_blank_inside_a_vector_is_not_marked(read_column, values):
    same(read_column(values), [[1, NAN], [NAN, 2]])


@pytest.mark.parametrize(("number", "is_read"), [(1, False), (1.0, True)])
def test_footers_spare_the_search_for_blanks(read_nodes, number, is_read):
    events = []
    with progress.redirect(events.append):
        read_nodes({"id": [1], "n": [number], "list": [[1.0, 2.0]], "v": [spark(3, {0: 1.0})]})
    assert any(event.text == "Checking features" for event in events) == is_read


@pytest.mark.parametrize("as_text", [False, True])
def test_wide_vectors_cost_their_entries_only(read_nodes, as_text):
    size, rows = 1 << 20, [{900_000 + n: 2.0, n: 1.0, 5000: 0.0} for n in range(200)]
    vectors = [spark(size, row) for row in rows]
    if as_text:
        vectors = ["({size},{indices},{values})".format(**vector) for vector in vectors]
    table = {"id": range(201), "age": [None] + [3] * 200, "x": [*vectors, None]}
    tracemalloc.start()
    try:
        (piece,) = read_nodes(table).features.stream()
        assert tracemalloc.get_traced_memory()[1] < 8 * size
    finally:
        tracemalloc.stop()
    assert isinstance(piece, sparse.csr_array)
    assert (piece.shape, piece.dtype) == ((201, size + 3), np.float32)
    expected = [[(0, 3), (n + 1, 1), (900_001 + n, 2)] for n in range(200)]
    expected[0] = [(0, NAN), (1, 1), (900_001, 2), (size + 1, 1)]
    expected.append([(0, 3), (size + 2, 1)])
    assert np.diff(piece.indptr).tolist() == [*map(len, expected)]
    np.testing.assert_array_equal(np.c_[piece.indices, piece.data], np.concatenate(expected))


def test_shuffled_rows_stay_aligned(read_nodes, small_pieces):
    ids = np.random.default_rng(0).permutation(12).tolist()
    rows = (f"{n},{n % 2},{n / 2},1970-01-{n + 1:02},c{n % 3}\n" for n in ids)
    source = read_nodes("id,label,x,day,c\n" + "".join(rows), add_features=["day", "c"])
    assert (source.ids.to_pylist(), source.labels.to_pylist()) == (ids, [n % 2 for n in ids])
    same(source, [[n / 2, n, *np.eye(3)[n % 3]] for n in ids])


def test_names_are_folded_unless_they_would_collide(read_nodes, read_new):
    fitted = read_nodes("id,Age,x,X,age is blank\n1,,2,3,4\n2,1,2,3,4\n").features
    names = ["age", "x", "X", "age is blank", "age is blank_"]
    assert [name for name, _ in fitted.columns] == names
    with pytest.raises(UserError, match="no column 'x'"):
        read_new("id,age,X,age is blank\n1,2,3,4\n", fitted.columns, fitted.encodings)


COLUMNS = (("age", 1), ("v", 2), ("day", 1), ("city", 2), ("age is blank", 1))
ENCODINGS = {
    "day": Encoding("date"),
    "city": Encoding("category", ["Bern", "Rome"]),
    "age is blank": Encoding("blank", of="age"),
}


def test_new_nodes_are_encoded_as_the_fitted_ones(read_nodes, read_new):
    table = {"id": [1, 2, 3], "Age": [1.5, None, 3], "v": [[1, 2]] * 3, "day": DAYS}
    table["city"] = ["Rome", "Bern", None]
    source = read_nodes(table, add_features=["day", "city"])
    assert (source.features.columns, source.features.encodings) == (COLUMNS, ENCODINGS)
    new = read_new(table, COLUMNS, ENCODINGS)
    assert (new.labels, new.split) == (None, None)
    assert (new.features.columns, new.features.encodings) == (COLUMNS, ENCODINGS)
    same(new, matrix(source))


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("CITY;other;key;Day;v;age\nRome;9;a;13.1.1970;1 2;0,5\n", [0.5, 1, 2, 12, 0, 1, 0]),
        ('key,age,v,day,city\na,2,"1,5",1/1/1970,Oslo\n', [2, 1, 5, 0, 0, 0, 0]),
        ("key,age,v,day,city\na,,,,\n", [NAN, NAN, NAN, NAN, 0, 0, 1]),
        (
            {"key": ["a"], "age": [None], "v": [NAN], "day": [NAN], "city": [NAN]},
            [NAN, NAN, NAN, NAN, 0, 0, 1],
        ),
    ],
)
def test_one_new_node(read_new, said, table, expected):
    new = read_new(table, COLUMNS, ENCODINGS, id="KEY")
    assert new.ids.to_pylist() == ["a"]
    same(new, [expected])
    assert ("1 unseen, such as 'Oslo'" in said()) == ("Oslo" in table)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id;age;v\n1;2;1 2\n", "no column 'day', 'city', only 'id'"),
        ("id;age;v;day;city\n1;2;1 2 3;;\n", "'v' holds 3 numbers a row.* trained on 2"),
        ("id;age;v;day;city\n1;2;1;;\n", "'v' holds 1 numbers? a row"),
        ("id;age;v;day;city\n1;1,234;;;\n", "'1,234' may have a decimal comma"),
        ("id;age;v;day;city\n1;old;;;\n", "'old' is not a finite number"),
        ("id;age;v;day;city\n1;2;;03/04/2024;\n", "day or the month first"),
    ],
)
def test_bad_new_nodes(read_new, text, cause):
    with pytest.raises(UserError, match=cause):
        read_new(text, COLUMNS, ENCODINGS)


def test_a_wide_vector_that_new_nodes_lack_is_an_empty_row(read_new):
    (piece,) = read_new("id,x\n1,\n", [("x", 1 << 20)], {}).features.stream()
    assert (piece.shape, piece.nnz) == ((1, 1 << 20), 0)


def test_features_from_the_edges_are_not_read(read_new):
    new = read_new("id,x\n1,2\n", [("degree", 4)], {"degree": Encoding("structure")})
    assert (new.features.columns, list(new.features.stream())) == ((), [])


def test_numeric_columns_stand_for_a_single_vector(read_new, said):
    text = "id,a,name,b,label\n1,2,ann,[3 4],0\n"
    new = read_new(text, [("node-feat", 3)], {})
    assert new.features.columns == (("node-feat", 3),)
    same(new, [[2, 3, 4]])
    assert "its numeric columns stand for it" in said()
    with pytest.raises(UserError, match=r"no column 'node-feat' \(4 numbers a row\)"):
        read_new(text, [("node-feat", 4)], {})
