"""Each limit of docs/limits.md that no other test crosses is refused with one message."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distgnn
from distgnn.launch import cli


@pytest.fixture
def refused(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that has `edges.csv`, and checks that it is refused."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edges.csv").write_text("src,dst\n0,1\n1,2\n2,3\n")

    def check(command, message, **names):
        words = [str(names.get(word, word)) for word in command.split()]
        assert cli.main([*words, "--out", "out"]) == 2
        printed, errors = capsys.readouterr()
        [error] = [line for line in errors.splitlines() if line.startswith("distgnn: ")]
        assert message in error
        assert not printed

    return check


def write_claiming(path, rows, *columns):
    """A Parquet file of 77 rows whose footer says that it has `rows`."""

    def field(count):  # A Thrift i64 that follows the field before it, in zigzag form.
        digits = [2 * count >> shift & 127 for shift in range(0, (2 * count).bit_length(), 7)]
        return bytes([0x16, *(digit | 128 for digit in digits[:-1]), digits[-1]])

    pq.write_table(pa.table(dict.fromkeys(columns, np.arange(77))), path)
    data = path.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = data[start:-8].replace(field(77), field(rows))
    path.write_bytes(data[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    assert pq.read_metadata(path).num_rows == rows


def test_a_parquet_footer_is_enough(refused, tmp_path):
    write_claiming(tmp_path / "nodes.parquet", 2**31, "id", "age")
    refused("partition edges.csv --nodes nodes.parquet", "more than 2,147,483,647 nodes")
    write_claiming(tmp_path / "edges.parquet", 10**13, "src", "dst")
    refused("partition edges.parquet", "needs about 200.0 TB")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.graph", f"{2**31} 1\n2\n1\n", "more than 2,147,483,647 nodes"),
        ("g.graph", f"2 {10**13}\n2\n1\n", "needs about 400.0 TB"),
        ("g.mtx", f"%%MatrixMarket matrix coordinate pattern general\n2 2 {10**13}\n", "TB"),
    ],
)
def test_a_header_is_enough(refused, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    refused(f"partition {name}", message)


def test_structural_features_are_counted_before_any_node_is_indexed(refused, tmp_path, monkeypatch):
    monkeypatch.setattr("distgnn.store.budget.limit", lambda: 700_000_000)
    monkeypatch.delattr("distgnn.partitioner.sources.assembly.Index")
    banner = "%%MatrixMarket matrix coordinate pattern general"
    (tmp_path / "g.mtx").write_text(f"{banner}\n{10**6} {10**6} 1\n1 2\n")
    refused("partition g.mtx", "1,000,000 nodes needs about 1.0 GB")


@pytest.mark.parametrize(("name", "rows"), [("store", 300), ("molecules", 60)])
def test_more_communities_than_rows_need_no_prediction(refused, request, monkeypatch, name, rows):
    store = request.getfixturevalue(name)
    distgnn.train(store, "run", hidden=4, max_steps=1, no_eval=True, threads=1)
    monkeypatch.delattr("distgnn.training.prediction.predict")
    refused(f"communities run --count {rows + 1}", f"more than the {rows} rows")


def test_a_long_csv_row(refused, tmp_path):
    rows = "".join(f"{node},1,a\n" for node in range(5000))
    (tmp_path / "nodes.csv").write_text(f"id,age,note\n{rows}5000,1,{'a' * (9 << 20)}\n")
    refused("partition edges.csv --nodes nodes.csv", "a row of over 4 MiB")


def test_wide_features(refused, tmp_path):
    rows = "".join(f'{node},"({2**24 + 1},[1],[1.0])"\n' for node in range(4))
    (tmp_path / "nodes.csv").write_text(f"id,words\n{rows}")
    refused("partition edges.csv --nodes nodes.csv", "past the limit of 16,777,216")


def test_many_classes(refused):
    labels = np.arange(100_001)
    distgnn.partition("edges.csv", "store", features=labels[:, None], label=labels, clusters=1)
    refused("train store", "100,001 distinct labels, past the limit of 100,000")


def test_many_proposals(refused, store, monkeypatch):
    distgnn.train(store, "run", task="link", hidden=4, max_steps=1, no_eval=True, threads=1)
    monkeypatch.setattr("distgnn.launch.asking.MOST_WORK", 10 * 300 * 4)
    refused("predict run", "limited to 10 nodes at a time")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("partition edges.csv --shards 100000", "less than 100000"),
        ("partition edges.csv --shards 5", "more than the 4 nodes"),
        ("partition edges.csv --clusters 5", "more than the 4 nodes"),
        ("train STORE --memory 100B", "--memory 100 bytes is less than"),
        ("train STORE --gpu-memory 8", "a size such as 8GB"),
        ("train STORE --threads 1025", "equal to 1024"),
        ("train STORE --layers 257", "equal to 256"),
        (f"train STORE --fanout {2**31}", "Each number of --fanout"),
        ("train STORE --hidden 65537", "equal to 65536"),
        ("train STORE --model mpnn --edge-hidden 65537", "equal to 65536"),
        ("train STORE --model gat --heads 1025", "equal to 1024"),
        ("train STORE --task link --negatives 1001", "equal to 1000"),
        ("train STORE --task unsupervised --walk-length 101", "equal to 100"),
        ("train STORE --folds 301", "more than the 300 labelled examples"),
        ("predict run --top 10001", "equal to 10000"),
        ("communities run --count 10001", "equal to 10000"),
    ],
)
def test_an_option_past_its_limit(refused, store, command, message):
    refused(command, message, STORE=store)


def test_a_model_that_is_too_deep_or_too_large(refused, store):
    refused("train STORE --fanout " + ",".join("1" * 257), "at most 256", STORE=store)
    refused("train STORE --hidden 65536 --layers 256", "Lower --hidden or --layers", STORE=store)
