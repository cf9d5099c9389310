"""A synthetic graph with the size and shape of ogbn-products.

It is for measuring time and memory: accuracy on it says nothing about real data.

Nodes are built at *positions* along a line, where classes and the communities nested in them are
ranges. Each node is given a degree, and spends it from its smallest community outward, as in a
configuration model. The ids that are written are a shuffle of the positions.
"""

import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.store.format import MAX_NODES, SPLITS

Ints = NDArray[np.int64]

# The counts of ogbn-products.
NODES = 2_449_029
EDGES = 61_859_140
TRAIN = 196_615
VALID = 39_323
FEATURES = 100
CLASSES = 47
UNSEEN_CLASSES = 5

# Fitted together at scale 1 to ogbn-products' degrees, homophily and sampled neighbourhood sizes.
# Those sizes decide the cost of a training step, so a change here moves every speed figure.
DEGREE_SPREAD = 1.235  # deviation of the log of the degree
DEGREE_SHARED = 0.72  # the part of its variance that a whole community shares
HUB_DEGREE = 19_000  # the largest degree dealt, of which repeats cost a part
HUB_FLOOR = 4_000  # the degree from which hubs follow a power law
RANK_NOISE = 0.8  # deviation of log popularity around log degree
COMMUNITIES = ((20_000, 0.7), (1_500, 0.75), (150, 0.56))  # mean size, share of unspent degree
CLASS_SHARE = 0.3  # the share of unspent degree offered to a node's whole class
STRAYS = 0.085  # nodes whose label is drawn from elsewhere in the graph
SIGNAL = 0.2  # deviation of the class centres, against noise of deviation 1

MIN_NODES = 100
EDGE_GROUP = 1 << 20
NODE_GROUP = 1 << 15


def write_graph(folder: Path, scale: float, seed: int) -> dict[str, int]:
    """Write `edges.parquet` and `nodes.parquet` into `folder`, and count `nodes` and `edges`.

    `scale` multiplies the node and edge counts. Each undirected edge is written and counted once.
    """
    nodes = round(NODES * scale) if math.isfinite(NODES * scale) else 0
    if not MIN_NODES <= nodes <= MAX_NODES:
        raise UserError(
            f"--scale {scale:g} is out of range: a synthetic graph has {MIN_NODES} to "
            f"{MAX_NODES:,} nodes, and scale 1 gives {NODES:,}. "
            f"Choose a scale from {(MIN_NODES + 1) / NODES:.2g} to {MAX_NODES // NODES}."
        )
    if seed < 0:
        raise UserError(f"--seed {seed} is negative. Choose a seed of 0 or more.")
    # Near a complete graph, random draws would seldom find an edge that is still free.
    edges = min(round(EDGES * scale), nodes * (nodes - 1) // 8)
    rng = np.random.default_rng(seed)

    class_sizes = _class_sizes(nodes)
    bounds = np.concatenate([[0], np.cumsum(class_sizes)])
    levels = [(np.array([0, nodes]), 1.0), (bounds, CLASS_SHARE)]
    for size, share in COMMUNITIES:
        bounds = np.union1d(bounds, rng.integers(nodes, size=nodes // size))
        levels.append((bounds, share))
    degree = _degrees(rng, levels[-2][0], edges)

    label = np.repeat(np.arange(CLASSES), class_sizes)
    strays = np.flatnonzero(rng.random(nodes) < STRAYS)
    label[strays] = rng.permutation(label[strays])
    split = _split(rng, degree, label)

    ids = rng.permutation(nodes)
    _write_edges(folder / "edges.parquet", rng, _connect(rng, degree, levels[::-1], edges), ids)
    positions = np.argsort(ids)
    _write_nodes(folder / "nodes.parquet", rng, label[positions], split[positions])
    return {"nodes": nodes, "edges": edges}


def _class_sizes(nodes: int) -> Ints:
    """Sizes that fall from a quarter of the graph to almost nothing, but never to nothing."""
    rank = np.arange(CLASSES)
    weight = 0.9**rank / (rank + 1) ** 0.55
    sizes = 1 + (weight / weight.sum() * (nodes - CLASSES)).astype(np.int64)
    sizes[0] += nodes - sizes.sum()
    return sizes


def _degrees(rng: np.random.Generator, bounds: Ints, edges: int) -> Ints:
    """Log-normal degrees that sum to `2 * edges`, alike within each range of `bounds`."""
    nodes = int(bounds[-1])
    shared = np.repeat(rng.standard_normal(len(bounds) - 1), np.diff(bounds))
    score = DEGREE_SHARED**0.5 * shared + (1 - DEGREE_SHARED) ** 0.5 * rng.standard_normal(nodes)
    # Dealing the degrees out by rank keeps their distribution the same for any set of communities.
    weight = np.sort(rng.lognormal(0, DEGREE_SPREAD, nodes))[::-1]
    weight *= 2 * edges / weight.sum()
    # The largest hubs follow a power law: a log-normal tail is too thin, and varies with the seed.
    hubs = HUB_DEGREE * np.sqrt(nodes / NODES / np.arange(1, nodes + 1))
    weight = np.where(hubs > HUB_FLOOR, hubs, np.minimum(weight, min(HUB_FLOOR, nodes / 2)))
    degree = np.empty(nodes, np.int64)
    degree[np.argsort(-score)] = rng.multinomial(2 * edges, weight / weight.sum())
    return degree


def _split(rng: np.random.Generator, degree: Ints, label: Ints) -> NDArray[np.int8]:
    """Each node's position in `SPLITS`: the most popular train, and the next validate."""
    popularity = np.log1p(degree) + RANK_NOISE * rng.standard_normal(len(degree))
    popularity[label >= CLASSES - UNSEEN_CLASSES] = -np.inf
    order = np.argsort(-popularity, kind="stable")
    train, valid = (round(count * len(degree) / NODES) for count in (TRAIN, VALID))
    split = np.full(len(degree), SPLITS.index("test"), np.int8)
    split[order[:train]] = SPLITS.index("train")
    split[order[train : train + valid]] = SPLITS.index("valid")
    return split


def _connect(
    rng: np.random.Generator, degree: Ints, levels: list[tuple[Ints, float]], edges: int
) -> Ints:
    """Exactly `edges` distinct keys, each two positions packed as `low << 32 | high`.

    A level is the bounds of its ranges, and the share of a node's unspent degree offered there.
    What a range cannot take, as with a hub in a small community, passes to the next level.
    """
    nodes = len(degree)
    keys = np.empty(edges, np.int64)
    count = 0
    unspent = degree.copy()
    with progress.bar("Drawing edges", edges) as advance:
        for bounds, share in levels:
            sizes = np.diff(bounds)
            offered = np.minimum(rng.binomial(unspent, share), np.repeat(2 * sizes, sizes))
            ends = np.repeat(np.arange(nodes, dtype=np.int32), offered)
            # Even cuts keep each pair of ends in one range, but for an odd end at its border.
            for part in np.split(ends, np.cumsum(offered)[bounds[1:-1] - 1] & ~1):
                rng.shuffle(part)
            new = _new_keys(ends, keys[:count])
            unspent -= np.bincount(new >> 32, minlength=nodes)
            unspent -= np.bincount(new & 0xFFFFFFFF, minlength=nodes)
            count = _insert(keys, count, new)
            advance(len(new))
        # The last level's loops and repeats leave a few edges to make up.
        while count < edges:
            drawn = rng.choice(nodes, 2 * (edges - count) + 1000, p=degree / degree.sum())
            new = rng.permutation(_new_keys(drawn, keys[:count]))[: edges - count]
            count = _insert(keys, count, new)
            advance(len(new))
    return keys


def _new_keys(ends: NDArray[np.integer], known: Ints) -> Ints:
    """The keys of successive pairs of `ends`, less loops, repeats and the sorted `known` keys."""
    a, b = ends[:-1:2], ends[1::2]
    keys = np.minimum(a, b).astype(np.int64)
    keys <<= 32
    keys |= np.maximum(a, b)
    keys = keys[a != b]
    keys.sort()
    keep = np.ones(len(keys), bool)
    keep[1:] = keys[1:] != keys[:-1]
    if len(known):
        keep &= known.take(np.searchsorted(known, keys), mode="clip") != keys
    return keys[keep]


def _insert(keys: Ints, count: int, new: Ints) -> int:
    """Add `new` to the sorted `keys[:count]` in place, and return the new count."""
    end = count + len(new)
    keys[count:end] = new
    keys[:end].sort(kind="stable")  # merges sorted runs in linear time
    return end


def _write_edges(path: Path, rng: np.random.Generator, keys: Ints, ids: Ints) -> None:
    schema = pa.schema([("src", pa.int64()), ("dst", pa.int64())])
    with (
        progress.bar("Writing edges", len(keys)) as advance,
        pq.ParquetWriter(path, schema, use_dictionary=False) as writer,
    ):
        rng.shuffle(keys)
        for start in range(0, len(keys), EDGE_GROUP):
            group = keys[start : start + EDGE_GROUP]
            # Always writing the lower position first would give the positions away.
            shift = 32 * rng.integers(2, size=len(group))
            ends = [ids[(group >> bits) & 0xFFFFFFFF] for bits in (shift, 32 - shift)]
            writer.write_table(pa.table(ends, schema=schema))
            advance(len(group))


def _write_nodes(
    path: Path, rng: np.random.Generator, label: Ints, split: NDArray[np.int8]
) -> None:
    vector = pa.list_(pa.float32(), FEATURES)
    schema = pa.schema(
        [("id", pa.int64()), ("features", vector), ("label", pa.int64()), ("split", pa.string())]
    )
    centres = SIGNAL * rng.standard_normal((CLASSES, FEATURES), np.float32)
    with (
        progress.bar("Writing nodes", len(label)) as advance,
        pq.ParquetWriter(path, schema, use_dictionary=["label", "split"]) as writer,
    ):
        for start in range(0, len(label), NODE_GROUP):
            ids = np.arange(start, min(start + NODE_GROUP, len(label)))
            values = centres[label[ids]] + rng.standard_normal((len(ids), FEATURES), np.float32)
            features = pa.FixedSizeListArray.from_arrays(values.ravel(), FEATURES)
            columns = [ids, features, label[ids], pa.array(SPLITS).take(split[ids])]
            writer.write_table(pa.table(columns, schema=schema))
            advance(len(ids))
