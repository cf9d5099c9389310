"""Reads a MatrixMarket file. SciPy's reader would take the value `1,5` for 1, and say nothing."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.sources import graph, lines
from distgnn.partitioner.sources.files import reading
from distgnn.partitioner.sources.layout import BANNER
from distgnn.partitioner.sources.tables import TEXT, Cells
from distgnn.partitioner.sources.weights import Weights

_FORM = BANNER + r"\s+matrix\s+coordinate\s+(pattern|real|double|integer)\s+(general|symmetric)\s*"


def _first_line(path: Path) -> str:
    with lines.opened(path) as file:
        return file.read(1024).strip().partition("\n")[0]


def has_banner(path: Path) -> bool:
    # Whichever reader gets the file next says why it is not text.
    with suppress(OSError, UnicodeError, pa.ArrowException):
        return bool(re.match(BANNER, _first_line(path)))
    return False


def read_matrix_market(path: Path, weighted: bool) -> graph.Graph:
    with reading(path):
        banner, (at, sizes) = _first_line(path), lines.header(path)
    if not (form := re.fullmatch(_FORM, banner)):
        raise UserError(
            f"{path} begins with {banner!r:.80}. A MatrixMarket graph begins with `%%MatrixMarket "
            "matrix coordinate`, then pattern, real or integer, then general or symmetric. Save "
            "it so or, if it is a plain edge list, give it the ending .txt."
        )
    if not re.fullmatch(r"[0-9]{1,18}(\s+[0-9]{1,18}){2}", sizes):
        raise UserError(
            f"{path} has {sizes!r:.60} where MatrixMarket has its size line. "
            "Put the numbers of rows, columns and entries above the entries."
        )
    nodes, columns, entries = map(int, sizes.split())
    width, symmetric = 2 if form[1].lower() == "pattern" else 3, form[2].lower() == "symmetric"
    graph.check_square((nodes, columns), path)
    graph.check_size(nodes, entries * (1 + symmetric), path)

    ends = np.empty((2, entries), np.int32)
    weights = np.empty(entries, np.float32) if weighted and width == 3 else None
    reader, done = Weights(), 0
    with reading(path), progress.bar(f"Reading {path.name}", entries) as advance:
        for block in lines.blocks(path, at):
            words = block.without("^([%#]|$)").words()
            problem = f"is not the {width} numbers of a {form[1]} entry. Mend it or the first line."
            words.lines.refuse(words.counts != width, problem)
            starts, stop = np.arange(0, len(words.flat), width), done + len(words.counts)
            if done < stop <= entries:
                ends[:, done:stop] = [words.nodes(starts + end, nodes) for end in (0, 1)]
                if weights is not None:
                    values = words.flat.take(starts + 2).cast(TEXT)
                    weights[done:stop] = reader.read(Cells(values, path, "value", done))
            advance(stop - done)
            done = stop
    if done != entries:
        raise UserError(
            f"{path} has {done:,} entries, and its size line says {entries:,}. "
            "Copy it again if it is cut off, or else mend the size line."
        )
    weights = None if weights is None else graph.matrix_weights(weights)
    if symmetric:
        mirrored = ends[0] != ends[1]
        ends = np.concatenate([ends, ends[::-1, mirrored]], axis=1)
        weights = None if weights is None else np.concatenate([weights, weights[mirrored]])
    both = ", symmetric, so each is taken in both directions" * symmetric
    progress.say(f"MatrixMarket: {nodes:,} nodes numbered from 1, and {entries:,} entries{both}")
    edges = graph.edge_table(path, ends[0], ends[1], weight=weights)
    return graph.Graph(edges, graph.numbered(nodes, 1))
