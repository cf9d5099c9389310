"""Datasets by name, from a loopback server with OGB's layout."""

import errno
import gzip
import io
import shutil
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

import distgnn
from distgnn.errors import RunError, UserError
from distgnn.launch.submit import prepare
from distgnn.partitioner.options import Columns
from distgnn.partitioner.sources import download, read

NAME = Path("ogbn-products")
FILES = {
    "raw/edge": "0,1\n2,1\n2,3\n",
    "raw/num-node-list": "4\n",
    "raw/node-feat": "0.5,1\n1.5,2\n2.5,3\n0,4\n",
    "raw/node-label": "1\n0\n1\n2\n",
    "split/sales_ranking/train": "3\n0\n",
    "split/sales_ranking/valid": "2\n",
    "split/sales_ranking/test": "1\n",
}


def zipped(top="products", extra=()):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.mkdir(f"{top}/raw")
        for name, text in FILES.items():
            archive.writestr(f"{top}/{name}.csv.gz", gzip.compress(text.encode()))
        for name in extra:
            archive.writestr(name, "text")
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site, asked = self.server, self.headers["Range"]
        site.requests.append((self.path, asked))
        site.gate.wait(10)
        start = int(asked[6:-1]) if asked and site.ranges else 0
        if site.body is None or start >= len(site.body):
            return self.send_error(416 if start else 404)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(site.body) - start)
        self.end_headers()
        self.wfile.write(site.body[start : site.cut])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """Stands in for the mirror and for the default host, so no test can reach the real one."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.body, site.cut, site.ranges, site.requests = zipped(), None, True, []
        site.gate, site.cache = threading.Event(), tmp_path / "cache" / "datasets"
        site.gate.set()
        url = f"http://127.0.0.1:{site.server_port}"
        monkeypatch.setattr(download, "BASE_URL", f"{url}/default")
        monkeypatch.setattr(download, "cache_folder", lambda: site.cache.parent)
        monkeypatch.setenv(download.MIRROR, f"{url}/mirror/")
        monkeypatch.setenv("no_proxy", "*")
        site.cache.parent.mkdir()
        (tmp_path / "here").mkdir()
        monkeypatch.chdir(tmp_path / "here")
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        yield site
        site.gate.set()
        site.shutdown()


def cached(site):
    return {path.name for path in site.cache.iterdir() if path.suffix != ".lock"}


def test_a_name_is_downloaded_once_even_if_the_store_has_that_name(site):
    for _ in range(2):
        result = distgnn.partition(str(NAME), NAME, shards=1, overwrite=True)
        assert (result["nodes"], result["edges"], result["features"]) == (4, 6, 2)
    assert site.requests == [("/mirror/products.zip", None)]
    assert cached(site) == {"products"}


@pytest.mark.parametrize(("name", "top"), [("arxiv", "arxiv"), ("papers100M", "papers100M-bin")])
def test_other_names_and_no_mirror(site, monkeypatch, name, top):
    monkeypatch.delenv(download.MIRROR)
    site.body = zipped(top)
    assert read(Path(f"ogbn-{name}")).split.tolist() == [0, 2, 1, 0]
    assert site.requests == [(f"/default/{top}.zip", None)]


@pytest.mark.parametrize(
    "folder", ["ogbn-products", "products", "ogbn_products", "dataset/ogbn_products"]
)
def test_the_users_own_folder_is_taken(site, folder):
    zipfile.ZipFile(io.BytesIO(zipped(folder))).extractall()
    assert len(read(NAME).ids) == 4
    assert not site.requests


def test_a_file_of_that_name_wins_and_an_unrelated_folder_does_not(write):
    write("here/products/edges.csv", "1,2\n")
    assert len(read(NAME).ids) == 4
    NAME.write_text("1,2\n")
    assert len(read(NAME).ids) == 2


def test_two_jobs_share_one_download(site, monkeypatch):
    site.gate.clear()
    monkeypatch.setattr(
        download.progress, "say", lambda text: "Waiting" in text and site.gate.set()
    )
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(download.find, [str(NAME)] * 2)) == [site.cache / "products"] * 2
    assert site.gate.is_set() and len(site.requests) == 1


@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_off_download_goes_on(site, ranges):
    site.cut, site.ranges = 500, ranges
    with pytest.raises(RunError, match="was cut off"):
        read(NAME)
    assert cached(site) == {"products.zip.partial"}
    site.cut = None
    assert len(read(NAME).ids) == 4
    assert site.requests[-1][1] == "bytes=500-"
    assert cached(site) == {"products"}


def test_what_a_killed_job_left_is_replaced(site, write):
    write("cache/datasets/products.zip.partial", site.body)
    write("cache/datasets/products.partial/products/raw/edge.csv", "0,0\n")
    assert len(read(NAME).edges.src) == 3
    assert cached(site) == {"products"}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (None, "404"),
        (b"<html>Sign in</html>", "not a zip file"),
        (zipped("other"), "no edges under products/raw"),
        (zipped(extra=["products/README"]).replace(b"text", b"test"), "CRC"),
        (zipped(extra=["products/../../out"]), "leads out"),
    ],
    ids=range(5),
)
def test_a_bad_download_leaves_nothing(site, body, cause):
    site.body = body
    with pytest.raises(RunError, match=cause):
        read(NAME)
    assert not cached(site)


def test_a_server_that_is_silent_or_gone(site, monkeypatch):
    site.gate.clear()
    monkeypatch.setattr(download, "TIMEOUT", 0.05)
    with pytest.raises(RunError, match=r"timed out.*DISTGNN_OGB_URL"):
        read(NAME)
    site.shutdown()
    site.server_close()
    with pytest.raises(RunError, match=r"refused.*DISTGNN_OGB_URL"):
        read(NAME)


def test_too_little_disk(site, monkeypatch):
    def full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=len(site.body)))
        with pytest.raises(RunError, match=r"are free.*DISTGNN_CACHE"):
            read(NAME)
    with monkeypatch.context() as patch:
        patch.setattr(download, "sync", full)
        with pytest.raises(RunError, match=r"is full.*DISTGNN_CACHE"):
            read(NAME)
    assert cached(site) == {"products.zip"}
    assert len(read(NAME).ids) == 4
    assert len(site.requests) == 2


def test_mistakes_are_found_before_the_download(site, monkeypatch):
    with pytest.raises(UserError, match="one of ogbn-arxiv, ogbn-products"):
        read(Path("ogbn-product"))
    with pytest.raises(UserError, match="--nodes"):
        read(NAME, None, Columns(label="kind"))
    with pytest.raises(UserError, match="does not exist"):
        read(NAME, Path("nodes.csv"))
    monkeypatch.setenv(download.MIRROR, f"http://me:secret@127.0.0.1:{site.server_port}")
    with pytest.raises(UserError, match="no user") as caught:
        read(NAME)
    assert "secret" not in str(caught.value) and not site.requests


def test_a_name_can_be_submitted():
    assert prepare(["partition", str(NAME), "--out", "/store"])[0][2] == str(NAME)
    with pytest.raises(UserError, match="is relative"):
        prepare(["partition", "/graph", "--out", str(NAME)])
