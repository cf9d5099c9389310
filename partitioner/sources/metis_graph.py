"""Reads a METIS graph file: a header, then a line of neighbours for each node."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.sources import graph, lines
from distgnn.partitioner.sources.files import reading
from distgnn.partitioner.sources.tables import TEXT, Cells
from distgnn.partitioner.sources.weights import Weights

_HEADER = r"([0-9]{1,18})\s+([0-9]{1,18})(?:\s+0*([01]{1,3})(?:\s+([0-9]{1,6}))?)?"


class _Header(NamedTuple):
    """A line has `lead` numbers about its node, then `step` for each neighbour."""

    line: int
    nodes: int
    edges: int
    lead: int
    step: int


def _header(path: Path) -> _Header:
    with reading(path):
        at, text = lines.header(path)
    if not (found := re.fullmatch(_HEADER, text)):
        raise UserError(
            f"{path} has {text!r:.60} where a METIS graph has its header: the numbers of nodes and "
            "edges, and perhaps fmt and ncon. If it is an edge list, give it the ending .txt."
        )
    sizes, node_weights, edge_weights = map(int, (found[3] or "").zfill(3))
    lead = sizes + node_weights * max(1, int(found[4] or 1))
    return _Header(at, int(found[1]), int(found[2]), lead, 1 + edge_weights)


def read_metis(path: Path, weighted: bool) -> graph.Graph:
    at, nodes, edges, lead, step = _header(path)
    graph.check_size(nodes, 2 * edges, path)
    dst, degrees = np.empty(2 * edges, np.int32), np.zeros(nodes, np.int64)
    weights = np.empty(2 * edges, np.float32) if weighted and step == 2 else None
    reader, rows, done = Weights(), 0, 0
    with reading(path), progress.bar(f"Reading {path.name}", nodes) as advance:
        for block in lines.blocks(path, at):
            words = block.without("^[%#]").words()
            counts = words.counts[: nodes - rows]
            words.lines.refuse(
                (words.counts > 0) & (np.arange(len(words.counts)) >= len(counts)),
                f"comes after the lines of all {nodes:,} nodes, of which an empty one is a node "
                "with no edge. Remove stray empty lines, or mend the header.",
            )
            words.lines.refuse(
                (counts < lead) | ((counts - lead) % step != 0),
                f"does not fit the header's fmt, which asks for {lead} numbers about the node and "
                f"then {step} for each neighbour. Mend the line or the header.",
            )
            degrees[rows : rows + len(counts)] = listed = (counts - lead) // step
            stop = done + int(listed.sum())
            if done < stop <= len(dst):
                places = step * np.arange(stop - done)
                places += lead * np.repeat(np.arange(1, len(counts) + 1), listed)
                dst[done:stop] = words.nodes(places, nodes)
                if weights is not None:
                    values = words.flat.take(places + 1).cast(TEXT)
                    weights[done:stop] = reader.read(Cells(values, path, "edge weight", done))
            rows, done = rows + len(counts), stop
            advance(len(counts))
    # Editors strip the empty lines at the end of a file.
    if done != 2 * edges or (rows < nodes and lead):
        raise UserError(
            f"{path} has {rows:,} lines of nodes with {done:,} neighbours, and its METIS header "
            f"asks for {nodes:,} and {2 * edges:,}: each edge is listed at both ends, and a node "
            "with none has an empty line. Copy it again if it is cut off, or else mend the header."
        )
    _check_both_ends(path, degrees, dst)
    if rows < nodes:
        progress.say(f"{path} has no line for its last {nodes - rows:,} nodes, which have no edge")
    others = ". The sizes and weights of nodes are left out" * bool(lead)
    progress.say(f"METIS: {nodes:,} nodes numbered from 1, and {edges:,} edges{others}")
    src = np.repeat(np.arange(1, nodes + 1, dtype=np.int32), degrees)
    return graph.Graph(graph.edge_table(path, src, dst, weight=weights), graph.numbered(nodes, 1))


def _check_both_ends(path: Path, degrees: NDArray[np.int64], dst: NDArray[np.int32]) -> None:
    """A lost or stray empty line gives every later line to another node, which shows here."""
    named = np.zeros(len(degrees) + 1, np.int64)
    np.add.at(named, dst, 1)
    if (uneven := named[1:] != degrees).any():
        row = int(uneven.argmax())
        raise UserError(
            f"{path}: node {row + 1} has {degrees[row]:,} neighbours, and is a neighbour of "
            f"{named[row + 1]:,}. List each edge at both ends, and keep an empty line for each "
            "node with no edge, and for no other."
        )
