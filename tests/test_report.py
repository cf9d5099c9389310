"""The HTML page, read back with a parser and compared with `predict` and the store's tables."""

import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from graphs import community_tables, read_store, write_dataset

import distgnn
from distgnn import UserError
from distgnn.launch import cli
from distgnn.reporting import atlas, classes, embedding, page, partition
from distgnn.store.format import open_store
from distgnn.training.run import read_run

SMALL = {"hidden": 8, "epochs": 3, "lr": 0.05, "device": "cpu"}
NAMES = ["$x^$ \\frac", "<script>alert(1)</script>", "_隠れた" + "é" * 100]


class Page(HTMLParser):
    """`tables` are rows of cells, by the title above them."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.tables, self.text, self._last = set(), [], {}, "", ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]
        if tag in ("h3", "th", "td"):
            self._last = ""
        elif tag == "table":
            self._rows = self.tables[self._last.strip()] = []
        elif tag == "tr":
            self._rows.append([])

    def handle_endtag(self, tag):
        if tag in ("th", "td"):
            self._rows[-1].append(self._last)

    def handle_data(self, data):
        self.text, self._last = self.text + data, self._last + data


@pytest.fixture
def only(monkeypatch):
    """Drawing takes most of the time, so a test draws only what it is about."""
    return lambda *names: monkeypatch.setattr(
        page, "SECTIONS", {name: page.SECTIONS[name] for name in names}
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory, cache):
    folder, (edges, nodes) = tmp_path_factory.mktemp("report"), community_tables()
    nodes["label"] = np.array(NAMES)[nodes["label"]]
    distgnn.partition(write_dataset(folder / "source", edges, nodes), folder / "store", shards=5)
    distgnn.train(folder / "store", run := folder / "<i>run", **SMALL)
    distgnn.predict(run, folder / "out.parquet", embeddings=True)
    return run, nodes, pq.read_table(folder / "out.parquet").to_pydict()


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained[0], tmp_path / trained[0].name)


def test_the_page_stands_alone_keeps_labels_as_text_and_agrees_with_predict(trained, run):
    _, nodes, predicted = trained
    result = distgnn.report(run)
    found = Page(run / "report.html")
    assert result["missing"] == {} and not found.tags & {"script", "img", "iframe"}
    assert all(link.startswith(("#", "data:")) for link in found.links)
    assert "<i>run" in found.text and f"kept: {distgnn.inspect(run)['best_epoch']}" in found.text
    tested = nodes["split"][predicted["id"]] == "test"
    true, said = nodes["label"][predicted["id"]][tested], np.array(predicted["prediction"])[tested]
    confusion = next(rows for title, rows in found.tables.items() if title.startswith("Confusion"))
    for name, row, counts in zip(NAMES, found.tables["Each class"][1:], confusion[1:], strict=True):
        precision, recall = np.mean(true[said == name] == name), np.mean(said[true == name] == name)
        expected = [sum(true == name), precision, recall, 2 / (1 / precision + 1 / recall)]
        assert row[0] == name and list(map(float, row[1:])) == pytest.approx(expected, abs=1e-3)
        assert counts == [name, *(str(sum((true == name) & (said == other))) for other in NAMES)]


@pytest.mark.parametrize("exact", [True, False])
def test_the_sample_has_the_embeddings_and_labels_of_its_nodes(trained, monkeypatch, exact):
    run, nodes, predicted = trained
    monkeypatch.setattr(embedding, "SAMPLE", 40)
    monkeypatch.setattr(embedding, "EXACT", 10**9 * exact)
    sample = embedding.embedded(run, read_run(run).recipe, open_store(run.parent / "store"))
    same = np.isclose(sample.rows, np.array(predicted["embedding"])[sample.numbers], atol=1e-5)
    # A node with more neighbours than the fan-out differs when they are sampled.
    assert len(same) == 40 and same.all(1).mean() >= (1 if exact else 0.8)
    assert sample.labels.to_pylist() == list(nodes["label"][predicted["id"]][sample.numbers])


def test_the_map_keeps_the_distances_of_points_in_a_plane():
    rng = np.random.default_rng(0)
    flat, (axes, _) = rng.normal(size=(20, 2)), np.linalg.qr(rng.normal(size=(9, 2)))
    places, shares = atlas.principal(flat @ axes.T + 5)
    distances = [np.linalg.norm(each[:, None] - each, axis=2) for each in (places, flat)]
    np.testing.assert_allclose(*distances, atol=1e-9)
    assert shares.sum() == pytest.approx(1) and atlas.principal(np.ones((1, 1)))[0].shape == (1, 2)


def test_the_cut_matrix_counts_the_edges_and_groups_many_shards(store, monkeypatch):
    opened, (_, edges) = open_store(store), read_store(store)
    starts = opened.manifest.shard_starts
    expected = np.histogram2d(edges["dst"], edges["src"], [starts, starts])[0]
    np.testing.assert_array_equal(partition.cut_matrix(opened)[0], expected)
    monkeypatch.setattr(partition, "GROUPS", 2)
    monkeypatch.setattr(partition, "EDGES", 100)
    counts, bounds, read = partition.cut_matrix(opened)
    assert bounds.tolist() == [0, 3, 7] and read < expected.sum() / 2
    assert counts.sum(1) == pytest.approx([expected[:3].sum(), expected[3:].sum()])


@pytest.mark.parametrize("kind", ["flags", "numbers"])
def test_each_of_several_outputs_has_a_row(tmp_path, only, kind):
    edges, nodes = community_tables(90)
    true = np.stack([nodes["label"] == 0, nodes["label"] > 0], 1)
    true = true if kind == "flags" else true * [1.5, 70.5]
    nodes["label"] = pa.StructArray.from_arrays(list(true.T), ["a", "b"])
    distgnn.partition(write_dataset(tmp_path / "source", edges, nodes), tmp_path / "store")
    distgnn.train(tmp_path / "store", run := tmp_path / "run", **SMALL)
    distgnn.predict(run, tmp_path / "out.parquet")
    predicted = pq.read_table(tmp_path / "out.parquet").sort_by("id")["prediction"].to_pylist()
    tested = nodes["split"] == "test"
    said, true = np.array([[*row.values()] for row in predicted])[tested], true[tested]
    only("classes", "embeddings")
    assert distgnn.report(run)["missing"] == {}
    head, *rows = next(iter(Page(run / "report.html").tables.values()))
    if kind == "flags":
        column, expected = "recall", (said & true).sum(0) / true.sum(0)
    else:
        column, expected = "mae", abs(said - true).mean(0)
    assert [float(row[head.index(column)]) for row in rows] == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize(
    ("graph", "task"), [("store", "link"), ("rated", "edge"), ("molecules", "graph")]
)
def test_other_tasks_have_a_map_and_their_classes(request, tmp_path, only, graph, task):
    distgnn.train(request.getfixturevalue(graph), tmp_path, task=task, **SMALL | {"epochs": 1})
    only("result", "classes", "embeddings", "settings")
    assert list(distgnn.report(tmp_path)["missing"]) == ["classes"] * (task == "link")


@pytest.mark.parametrize("version", ["1", "2"])
def test_earlier_formats_say_what_they_lack(tmp_path, version):
    folder = Path(__file__).parent / "formats" / version
    result = distgnn.report(folder / "run", tmp_path / "a.html", store=folder / "store")
    lacking = {"classes", "smoothness"} | ({"time", "traffic"} if version == "1" else set())
    assert result["missing"].keys() == lacking
    assert all(reason in Page(result["out"]).text for reason in result["missing"].values())


def test_an_unfinished_run_without_its_store_shows_the_rest(run):
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"result": {}, "store": str(run / "gone")}))
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"epoch": 4, "st')
    missing, found = distgnn.report(run)["missing"], Page(run / "report.html")
    assert list(missing) == ["classes", "embeddings", "partition"]
    assert "--store" in missing["partition"] and "has not finished" in found.text
    assert f"kept: {record['result']['best_epoch']}" in found.text
    (run / "metrics.jsonl").write_text("")
    (run / "model.safetensors").unlink()
    assert page.SECTIONS.keys() - distgnn.report(run)["missing"].keys() == {"settings"}


def test_many_classes_are_capped_to_the_largest(run, only):
    counts = np.arange(100_000)
    columns = dict.fromkeys(("label", "right", "predicted", "support"), counts)
    pq.write_table(pa.table(columns), run / "test.parquet")
    only("classes")
    assert distgnn.report(run)["bytes"] < 60_000
    found = Page(run / "report.html")
    assert len(found.tables["Each class"]) == 1 + classes.ROWS and "of 100,000" in found.text
    assert found.tables["Each class"][1][:2] == ["99999", "99,999"]


def test_only_the_usual_page_is_replaced_unasked(run, store, tmp_path, only, monkeypatch, capsys):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    only("settings")
    other = tmp_path / "new" / "a.html"
    for words in ([], [], ["--out", other], ["--out", other, "--overwrite"]):
        assert cli.main(["report", str(run), *map(str, words)]) == 0
    assert re.search(r"out +\S+a\.html", capsys.readouterr().out)
    for options, message in [
        ({"out": other}, "Add --overwrite"),
        ({"out": run / "run.json", "overwrite": True}, "FILE.html"),
        ({"store": store}, "not the store that this run was trained on"),
    ]:
        with pytest.raises(UserError, match=message):
            distgnn.report(run, **options)
    distgnn.train(store, run, **SMALL, no_eval=True, overwrite=True)
    assert not (run / "report.html").exists() and not (run / "test.parquet").exists()
