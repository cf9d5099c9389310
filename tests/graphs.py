"""Small graphs for the tests, and ways to read back what is made of them."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from safetensors.torch import load_file

from distgnn.ops.block import Block
from distgnn.store.format import open_store
from distgnn.store.graph import Graph


def random_block(seed, sources=40, destinations=25, longest=9, weighted=False):
    """A sampled block with empty rows, one hub, and destinations scattered among the sources."""
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, longest + 1, destinations)
    if destinations and longest:
        counts[0] = sources
    rows = [rng.choice(sources, min(count, sources), replace=False) for count in counts]
    counts = np.array([len(row) for row in rows], np.int64)
    return Block(
        indptr=torch.tensor([0, *np.cumsum(counts)], dtype=torch.int64),
        indices=torch.tensor([j for row in rows for j in row], dtype=torch.int32),
        dst_rows=torch.tensor(rng.permutation(sources)[:destinations], dtype=torch.int32),
        dst_ids=torch.tensor(rng.integers(0, 2**31, destinations), dtype=torch.int32),
        dst_degree=torch.tensor(counts + rng.integers(0, 4, destinations), dtype=torch.int32),
        src_norm=torch.tensor(rng.uniform(0.1, 1, sources), dtype=torch.float32),
        weights=torch.tensor(rng.uniform(0.1, 3, counts.sum())).float() if weighted else None,
        key=seed,
    )


def whole_block(adjacency):
    """The block of a whole graph, where `adjacency[i, j]` is an edge from j to i."""
    degree = adjacency.sum(1).int()
    nodes = torch.arange(len(adjacency), dtype=torch.int32)
    indptr = torch.nn.functional.pad(degree.cumsum(0), (1, 0))
    indices = adjacency.nonzero()[:, 1].int().contiguous()
    return Block(indptr, indices, nodes, nodes, degree, (degree + 1).float().rsqrt())


def community_tables(nodes=300, classes=3, degree=6, width=12, seed=0):
    """The edge and node columns of a graph whose communities are its classes."""
    rng = np.random.default_rng(seed)
    label = np.arange(nodes) % classes
    src = rng.integers(0, nodes, nodes * degree // 2)
    dst = rng.integers(0, nodes // classes, len(src)) * classes + label[src]
    dst = np.where(rng.random(len(src)) < 0.15, rng.integers(0, nodes, len(src)), dst)
    features = rng.normal(size=(classes, width))[label] * 0.4 + rng.normal(size=(nodes, width))
    return {"src": src, "dst": dst}, {
        "id": np.arange(nodes),
        "features": list(features.astype(np.float32)),
        "label": label,
        "split": rng.choice(["train", "valid", "test"], nodes, p=[0.4, 0.3, 0.3]),
    }


def rated_tables(nodes=300, **sizes):
    """Edges have weights, features, and a rating that follows from those and from their ends."""
    (edges, table), rng = community_tables(nodes, **sizes), np.random.default_rng(1)
    features = rng.normal(size=(len(edges["src"]), 2))
    rating = 5 + 2 * table["label"][edges["dst"]] + (features[:, 0] > 0)
    more = {"weight": rng.uniform(1, 3, len(rating)), "features": list(features), "label": rating}
    return edges | more, table


def molecule_tables(graphs=60):
    """Chains, whose label says which kind of bond most of their edges are."""
    rng = np.random.default_rng(0)
    owner, label = np.arange(graphs).repeat(rng.integers(1, 9, graphs)), np.arange(graphs) % 2
    src = np.flatnonzero(owner[1:] == owner[:-1])
    bonds = label[owner[src], None] + rng.normal(size=(len(src), 2)) * 0.3
    features = list(rng.normal(size=(len(owner), 3)))
    nodes = {"id": np.arange(len(owner)), "graph_id": 100 + owner, "features": features}
    table = {"id": 100 + np.arange(graphs), "label": np.array(["inert", "toxic"])[label]}
    return {"src": src, "dst": src + 1, "features": list(bonds)}, nodes, table


def write_dataset(folder, edges, nodes=None, graphs=None):
    folder.mkdir(parents=True)
    pq.write_table(pa.table(edges), folder / "edges.parquet")
    for name, columns in {"nodes": nodes, "graphs": graphs}.items():
        if columns is not None:
            pq.write_table(pa.table(columns), folder / f"{name}.parquet")
    return folder


def read_store(folder):
    """The columns of a store's node table and edge table, as any Parquet reader sees them."""
    return [pq.read_table(folder / name).to_pydict() for name in ("nodes", "edges")]


def open_graph(folder):
    return Graph.open(open_store(folder))


def dense_adjacency(folder):
    """`[i, j]` is an edge from j to i, in stored ids."""
    nodes, edges = read_store(folder)
    adjacency = torch.zeros(len(nodes["id"]), len(nodes["id"]), dtype=torch.bool)
    adjacency[edges["dst"], edges["src"]] = True
    return adjacency


def outcome(run):
    """All of a finished run that must not depend on where it ran, or on interruptions."""
    result = json.loads((run / "run.json").read_text())["result"]
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return {
        **{name: result[name] for name in ("steps", "epochs", "best_epoch", "loss", "metrics")},
        "shares": [value for name, value in result.items() if name.startswith("edges_")],
        "lines": [
            {name: line[name] for name in line.keys() - {"seconds", "time", "traffic"}}
            for line in lines
        ],
        "weights": load_file(run / "model.safetensors"),
    }


def assert_same_run(found, expected):
    torch.testing.assert_close(outcome(found), outcome(expected), atol=1e-4, rtol=1e-4)


def assert_same_predictions(found, expected, close=1e-4):
    """Of a large graph's nodes, a few have two classes that are as good as tied."""
    found, expected = pq.read_table(found), pq.read_table(expected)
    assert found.schema == expected.schema
    for name, column in zip(found.column_names, found.columns, strict=True):
        if name in ("id", "src", "dst", "rank"):
            assert column == expected[name]
        elif name == "prediction" and not pa.types.is_floating(column.type):
            pairs = zip(column.to_pylist(), expected[name].to_pylist(), strict=True)
            assert np.mean([first != second for first, second in pairs]) <= close
        else:
            np.testing.assert_allclose(column.to_pylist(), expected[name].to_pylist(), close, close)
