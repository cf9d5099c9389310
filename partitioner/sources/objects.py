"""Recognises the graphs and tables that Python libraries hold, without importing the libraries."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.sources import arrays, batches, graph
from distgnn.partitioner.sources.arrays import described, is_a
from distgnn.partitioner.sources.batches import Parts
from distgnn.partitioner.sources.graph import Graph
from distgnn.partitioner.sources.held import hold
from distgnn.partitioner.sources.layout import Kind
from distgnn.partitioner.sources.tables import Table

EDGES, NODES = Path("the given edges"), Path("the given nodes")

_KEYS = {"features": ("feat", "features", "x", "feature"), "label": batches.LABELS}
_MASKS = ("train_mask", "val_mask", "valid_mask", "test_mask")
_USUAL = {*_KEYS["features"], *_KEYS["label"], *_MASKS}
_WEIGHTS = ("edge_weight", "weight", "w")
_EDGE_FEATURES = ("edge_attr", "feat")
_TABLES = "a path, an Arrow table, a pandas DataFrame or a dict of named columns"


def table_of(given: Any, kind: Kind, expected: Sequence[str | None] = ()) -> Table:
    """A path or a table in memory, or for `edges` also an array or a pair of arrays.

    Args:
        expected: names that the user gave for the id or the ends, by which a header can be known.
    """
    if isinstance(given, Path):
        return Table(given, kind, expected)
    index_is_id = kind == "nodes" and set(expected) <= {None, "id"}
    if held := hold(given, EDGES if kind == "edges" else NODES, index_is_id):
        return Table(held, kind)
    if kind != "edges":
        raise UserError(
            f"Cannot read nodes from {described(given)}. Give {_TABLES}. "
            "An array of features goes in `features`."
        )
    if isinstance(given, list) and {type(row) is tuple and len(row) for row in given} == {3}:
        columns = dict(
            zip(("src", "dst", "weight"), map(list, zip(*given, strict=True)), strict=True)
        )
        return table_of(columns, kind)
    return graph.edge_table(EDGES, *_ends(given))


def _ends(given: Any) -> tuple[Any, Any]:
    if isinstance(given, list | tuple):
        if isinstance(given, list) and all(type(row) is tuple and len(row) == 2 for row in given):
            return [row[0] for row in given], [row[1] for row in given]
        if len(given) == 2 and all(type(row) is type(given) and len(row) == 2 for row in given):
            raise UserError(
                f"{given} could be two edges, or their sources and then their destinations. "
                "Give a list of tuples, or a dict with src and dst."
            )
        if len(given) == 2:
            return given[0], given[1]
        if all(isinstance(row, list | tuple) and len(row) == 2 for row in given):
            return _ends([*map(tuple, given)])
    elif len(getattr(given, "shape", ())) == 2 and 2 in given.shape and not arrays.is_sparse(given):
        ends = arrays.to_numpy(given)
        if ends.shape == (2, 2):
            progress.say("The 2 x 2 array of edges is read as [2, edges]: its first row is src")
        return (ends[0], ends[1]) if len(ends) == 2 else (ends[:, 0], ends[:, 1])
    raise UserError(
        f"Cannot read edges from {described(given)}. Give {_TABLES}; an array of shape [2, edges] "
        "or [edges, 2], or a pair (src, dst), with any weights in `weight`; or, to `partition`, a "
        "sparse adjacency matrix, or a graph or dataset of DGL or PyG."
    )


def graph_of(given: Any, unknown: str | None = None) -> Graph:
    """`unknown` is the value of --unknown-label, for the labels of many graphs."""
    if arrays.is_sparse(given):
        path = Path("the given matrix")
        return graph.from_matrix(arrays.to_scipy(given, "The source"), path)
    if is_a(given, "torch_geometric.data", "Batch") and given.num_graphs > 1:
        given = given.to_data_list()
    if _is_graph(given):
        return _assemble(*_parts(given), {})
    if (first := _first_of_dataset(given)) is None:
        return Graph(table_of(given, "edges"))
    # OGB's datasets keep the split, and for DGL the labels, outside the graph.
    split = given.get_idx_split() if hasattr(given, "get_idx_split") else None
    if len(given) > 1:
        return _from_many([_as_tuple(given[n]) for n in range(len(given))], split, unknown)
    extra = {"label": first[-1]} if len(first) == 2 else {}
    return _assemble(*_parts(first[0]), extra if split is None else extra | {"split": split})


def _from_many(items: list[tuple[Any, ...]], split: Any, unknown: str | None) -> Graph:
    if others := [n for n, item in enumerate(items) if not _is_graph(item[0])]:
        raise UserError(f"Item {others[0]} of the source is no graph. Give only graphs.")
    labels = [item[-1] for item in items] if {*map(len, items)} == {2} else None
    parts, graphs = batches.join(
        [_parts(item[0]) for item in items],
        labels,
        split,
        {*_USUAL, *_WEIGHTS, *_EDGE_FEATURES},
        unknown,
    )
    return replace(_assemble(*parts, {}), graphs=graphs)


def _as_tuple(item: Any) -> tuple[Any, ...]:
    return item if isinstance(item, tuple) else (item,)


def _is_graph(given: Any) -> bool:
    pyg = (is_a(given, "torch_geometric.data", name) for name in ("Data", "HeteroData"))
    return is_a(given, "dgl", "DGLGraph") or any(pyg)


def _first_of_dataset(given: Any) -> tuple[Any, ...] | None:
    """The first graph and what comes with it, if `given` is a sequence of graphs."""
    if hasattr(given, "__len__") and not isinstance(given, Mapping) and not hasattr(given, "shape"):
        with suppress(LookupError, TypeError):
            first = _as_tuple(given[0])
            return first if _is_graph(first[0]) else None
    return None


def _heterogeneous(way_out: str) -> UserError:
    return UserError(f"Graphs with several types of node or edge are not supported. Use {way_out}.")


def _parts(given: Any) -> Parts:
    if is_a(given, "dgl", "DGLGraph"):
        if not given.is_homogeneous:
            raise _heterogeneous("dgl.to_homogeneous(graph)")
        if given.batch_size > 1:
            raise UserError(
                f"The source is a batch of {given.batch_size:,} graphs. Give dgl.unbatch(graph)."
            )
        path, nodes, ends = Path("the DGL graph"), given.num_nodes(), given.edges()
        return Parts(path, nodes, ends, dict(given.ndata), dict(given.edata))
    if is_a(given, "torch_geometric.data", "HeteroData"):
        raise _heterogeneous("data.to_homogeneous()")
    if given.edge_index is None or tuple(given.edge_index.shape)[:-1] != (2,):
        raise UserError(
            "The PyG graph has no edge_index of shape [2, edges]. Give it one, and leave out "
            "transforms such as ToSparseTensor."
        )
    ends, nodes = arrays.to_numpy(given.edge_index), int(given.num_nodes or 0)
    by_node, by_edge = {}, {}
    for key, value in given.to_dict().items():
        has_rows = isinstance(value, list) or len(getattr(value, "shape", ())) > 0
        rows = arrays.length(value) if has_rows and key != "edge_index" else None
        if key in _USUAL or (rows == nodes and "edge" not in key and key not in _WEIGHTS):
            by_node[key] = value
        elif key == "edge_weight" or rows == ends.shape[1]:
            by_edge[key] = value
    return Parts(Path("the PyG graph"), nodes, ends, by_node, by_edge)


def _assemble(
    path: Path,
    nodes: int,
    ends: Any,
    by_node: dict[str, Any],
    by_edge: dict[str, Any],
    extra: dict[str, Any],
) -> Graph:
    graph.check_size(nodes, len(ends[0]), path)
    keys = {role: next(filter(by_node.__contains__, names), "") for role, names in _KEYS.items()}
    own = {role: by_node[key] for role, key in keys.items() if key}
    if masks := {key: by_node[key] for key in _MASKS if key in by_node}:
        own["split"] = masks
    own = extra | own
    if "label" in own and tuple(getattr(own["label"], "shape", [nodes]))[:1] != (nodes,):
        progress.say(f"Labels: none, as those of {path} are not one a node")
        del own["label"]
    progress.say(f"Reading {path}: {nodes:,} nodes, with {', '.join(by_node) or 'no data'}")
    columns = {key: value for key, value in _flat(by_edge).items() if key not in ("src", "dst")}
    edges = graph.edge_table(path, ends[0], ends[1], **columns)
    others = {k: v for k, v in _flat(by_node).items() if arrays.length(v) == nodes}
    weight = next(filter(by_edge.__contains__, _WEIGHTS), None)
    features = next(filter(columns.__contains__, _EDGE_FEATURES), None)
    return Graph(edges, graph.numbered(nodes), own, others, weight, features)


def _flat(columns: dict[str, Any]) -> dict[str, Any]:
    """Those that a table can hold."""
    return {
        key: value
        for key, value in columns.items()
        if isinstance(value, list)
        or (len(shape := getattr(value, "shape", ())) in (1, 2) and 0 not in shape[1:])
    }
