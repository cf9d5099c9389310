from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from distgnn.errors import UserError
from distgnn.partitioner.synthetic import write_graph

SCALE = 0.02


def generate(folder, scale, seed=0):
    folder.mkdir(exist_ok=True)
    counts = write_graph(folder, scale, seed)
    edges = pq.read_table(folder / "edges.parquet")
    nodes = pq.read_table(folder / "nodes.parquet")
    src, dst = edges["src"].to_numpy(), edges["dst"].to_numpy()
    one_way = sparse.csr_array((np.ones(len(src), np.float32), (src, dst)), (len(nodes),) * 2)
    return SimpleNamespace(
        counts=counts,
        edges=edges,
        nodes=nodes,
        src=src,
        dst=dst,
        adjacency=one_way + one_way.T,
        degree=np.bincount(np.concatenate([src, dst]), minlength=len(nodes)),
        label=nodes["label"].to_numpy(),
        split=nodes["split"].to_numpy(),
    )


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("synthetic"), SCALE)


def test_tables_have_the_documented_columns(graph):
    assert graph.edges.schema == pa.schema({"src": pa.int64(), "dst": pa.int64()})
    assert graph.nodes.schema == pa.schema(
        {
            "id": pa.int64(),
            "features": pa.list_(pa.float32(), 100),
            "label": pa.int64(),
            "split": pa.string(),
        }
    )
    assert np.array_equal(graph.nodes["id"], np.arange(graph.counts["nodes"]))


@pytest.mark.parametrize(
    ("scale", "nodes", "edges"),
    [(0.002, 4_898, 123_718), (0.0005, 1_225, 30_930), (0.0001, 245, 6_186), (4.1e-5, 100, 1_237)],
)
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_small_graphs_are_simple_and_of_exact_size(tmp_path, scale, nodes, edges, seed):
    graph = generate(tmp_path, scale, seed)
    assert graph.counts == {"nodes": nodes, "edges": edges}
    assert (len(graph.nodes), len(graph.edges)) == (nodes, edges)
    # A loop, or a repeat in either direction, would merge two entries.
    assert graph.adjacency.nnz == 2 * edges
    assert set(graph.split) == {"train", "valid", "test"}
    assert set(graph.label) == set(range(47))


def test_edges_stay_distinct_across_row_groups(graph):
    assert graph.adjacency.nnz == 2 * graph.counts["edges"] == 2 * round(61_859_140 * SCALE)


def test_the_seed_decides_the_files(tmp_path):
    for name, seed in [("first", 3), ("again", 3), ("other", 4)]:
        generate(tmp_path / name, 0.001, seed)
    for file in ("edges.parquet", "nodes.parquet"):
        first = (tmp_path / "first" / file).read_bytes()
        assert first == (tmp_path / "again" / file).read_bytes()
        assert first != (tmp_path / "other" / file).read_bytes()


@pytest.mark.parametrize("scale", [0, -1, 1e-5, 877, 1e308, float("inf"), float("nan")])
def test_a_scale_out_of_range_is_refused(tmp_path, scale):
    with pytest.raises(UserError, match="Choose a scale from"):
        write_graph(tmp_path, scale, 0)
    assert not list(tmp_path.iterdir())


def test_a_negative_seed_is_refused(tmp_path):
    with pytest.raises(UserError, match="--seed"):
        write_graph(tmp_path, 0.001, -1)


def test_degrees_are_skewed(graph):
    degree = np.sort(graph.degree)[::-1]
    assert 75 < degree.std() < 105
    assert degree[0] > 25 * degree.mean()
    assert degree[: round(0.31 * len(degree))].sum() / degree.sum() == pytest.approx(0.77, abs=0.03)
    assert 0 < np.mean(degree == 0) < 0.03


def test_popular_nodes_train_and_five_classes_never_do(graph):
    train, valid, test = (graph.split == name for name in ("train", "valid", "test"))
    assert (train.sum(), valid.sum()) == (round(196_615 * SCALE), round(39_323 * SCALE))
    assert graph.degree[train].mean() > graph.degree[valid].mean() > graph.degree[test].mean()
    assert graph.label[train].max() < 42
    sizes = np.bincount(graph.label)
    assert len(sizes) == 47
    assert sizes.max() > 100 * sizes.min() > 0


def test_neighbours_share_a_class_and_a_community_within_it(graph):
    assert 0.7 < np.mean(graph.label[graph.src] == graph.label[graph.dst]) < 0.88
    rng = np.random.default_rng(0)
    largest = np.flatnonzero((graph.label[graph.src] == 0) & (graph.label[graph.dst] == 0))
    chosen = rng.choice(largest, 2_000)
    src, dst = graph.src[chosen], graph.dst[chosen]

    def common_neighbours(a, b):
        return np.mean((graph.adjacency[a] * graph.adjacency[b]).sum(axis=1))

    assert common_neighbours(src, dst) > 3 * common_neighbours(src, rng.permutation(dst))


def test_neither_ids_nor_edge_order_reveal_the_communities(graph):
    def chance_of_a_repeat(label):
        return np.sum((np.bincount(label) / len(label)) ** 2)

    for label in (graph.label, graph.label[graph.src]):
        repeats = np.mean(label[1:] == label[:-1])
        assert repeats == pytest.approx(chance_of_a_repeat(label), abs=0.01)
    assert abs(np.corrcoef(graph.src, graph.dst)[0, 1]) < 0.01
    src, dst = graph.label[graph.src], graph.label[graph.dst]
    assert np.mean(src < dst) == pytest.approx(np.mean(src > dst), abs=0.005)


def test_neighbours_help_to_predict_the_label_but_not_perfectly(graph):
    own = graph.nodes["features"].combine_chunks().flatten().to_numpy().reshape(-1, 100)
    around = graph.adjacency @ own / np.maximum(graph.degree, 1)[:, None]
    train, test = graph.split == "train", graph.split == "test"

    def linear_accuracy(x):
        weights = np.linalg.lstsq(x[train], np.eye(47)[graph.label[train]])[0]
        return np.mean((x[test] @ weights).argmax(axis=1) == graph.label[test])

    alone = linear_accuracy(own)
    assert alone > 0.3
    assert alone + 0.15 < linear_accuracy(np.hstack([own, around])) < 0.95
