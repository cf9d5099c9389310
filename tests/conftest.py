import os
from pathlib import Path

import numpy as np
import pytest
import torch
from cards import HAS_CARD
from graphs import community_tables, molecule_tables, rated_tables, write_dataset
from hypothesis import Phase, settings

import distgnn

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("seeded")
# PyG 2.8 calls this when it is imported, and torch 2.16 lacks it.
vars(torch.jit).setdefault("script", lambda function: function)
if not HAS_CARD:  # Triton reads this when it is imported, which torch may do at any time.
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_collection_modifyitems(items):
    """The longest files start first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: item.path.stem not in ("test_cluster", "test_workers"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_CARD:
        pytest.skip("torch sees no GPU")


@pytest.fixture(scope="session")
def data():
    """The folder of real graphs."""
    assets = os.environ.get("DISTGNN_TEST_ASSETS")
    if not assets:
        pytest.skip("DISTGNN_TEST_ASSETS does not name a folder with the real graphs in data/")
    return Path(assets).resolve() / "data"


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """A cache of the tests' own. Compiled kernels are kept from run to run in `.pytest_cache`."""
    folder, kernels = tmp_path_factory.mktemp("cache"), Path(".pytest_cache/kernels").absolute()
    kernels.mkdir(parents=True, exist_ok=True)
    (folder / "kernels").symlink_to(kernels)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DISTGNN_CACHE", str(folder))
        patch.setenv("DGLBACKEND", "pytorch")
        yield folder


@pytest.fixture(scope="session")
def store(tmp_path_factory, cache):
    """The store of `community_tables()`, in 7 shards and 21 clusters. Tests must not change it."""
    folder = tmp_path_factory.mktemp("communities")
    source = write_dataset(folder / "source", *community_tables())
    distgnn.partition(source, folder / "store", shards=7, clusters=21)
    return folder / "store"


@pytest.fixture(scope="session")
def weighted(tmp_path_factory, cache):
    """The same graph with edge weights, in 4 shards."""
    folder, (edges, nodes) = tmp_path_factory.mktemp("weighted"), community_tables()
    edges["weight"] = np.random.default_rng(0).exponential(50, len(edges["src"]))
    distgnn.partition(write_dataset(folder / "source", edges, nodes), folder / "store")
    return folder / "store"


@pytest.fixture(scope="session")
def bags(tmp_path_factory, cache):
    """The same graph with 200 sparse features, in 4 shards."""
    folder, (edges, nodes) = tmp_path_factory.mktemp("bags"), community_tables()
    nodes["features"] = list(np.random.default_rng(0).poisson(0.03, (300, 200)).astype(float))
    distgnn.partition(write_dataset(folder / "source", edges, nodes), folder / "store")
    return folder / "store"


@pytest.fixture(scope="session")
def rated(tmp_path_factory, cache):
    """The store of `rated_tables()`."""
    folder = tmp_path_factory.mktemp("rated")
    source = write_dataset(folder / "source", *rated_tables())
    distgnn.partition(source, folder / "store", clusters=8)
    return folder / "store"


@pytest.fixture(scope="session")
def molecules(tmp_path_factory, cache):
    """The store of `molecule_tables()`."""
    folder = tmp_path_factory.mktemp("molecules")
    source = write_dataset(folder / "source", *molecule_tables())
    distgnn.partition(source, folder / "store", clusters=8)
    return folder / "store"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, cache):
    """Few enough nodes for the interpreter."""
    folder = tmp_path_factory.mktemp("tiny")
    source = write_dataset(folder / "source", *community_tables(48, degree=4, width=5))
    distgnn.partition(source, folder / "store", shards=2, clusters=4)
    return folder / "store"


@pytest.fixture
def partition(tmp_path_factory):
    """Makes a store from the columns of an edge table and a node table."""

    def make(edges, nodes=None, **options):
        folder = tmp_path_factory.mktemp("graph")
        distgnn.partition(
            write_dataset(folder / "source", edges, nodes), folder / "store", **options
        )
        return folder / "store"

    return make
