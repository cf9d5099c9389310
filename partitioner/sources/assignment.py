"""Reads the cluster of each node, as another program chose it."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.sources.ids import Index, as_keys, integers, joined, keys_of
from distgnn.partitioner.sources.numbers import MISSING, NUMBER, matches
from distgnn.partitioner.sources.tables import TEXT, Cells, Table
from distgnn.partitioner.sources.whole import Whole

CLUSTER_COLUMNS = ("cluster", "part", "partition")
_FORMS = "Give a table under the header id,cluster, or one number a line in node order."


def read_assignment(path: Path, ids: pa.Array) -> NDArray[np.int32]:
    """The cluster of each of `ids`, numbered from 0 in the order of the user's values, none empty.

    Raises:
        UserError: for any bad input.
    """
    table = Table(path, "nodes")
    column = next(filter(None, map(table.find, CLUSTER_COLUMNS)), None)
    named = column is not None
    if len(table.named if named else table.types) == 1 and not table.find("id"):
        table = table if named else Table(path, "bare")
        columns = [column] if column else list(table.types)
    else:
        columns = [column or table.require("cluster", _FORMS), table.require("id", _FORMS)]
    batches = list(table.scan(columns))
    if not batches:
        raise UserError(f"{path} has no rows for the {len(ids):,} nodes. {_FORMS}")
    clusters = _numbered([batch[0] for batch in batches], named)
    if len(columns) == 2:
        clusters = clusters[_rows([batch[1] for batch in batches], ids, path)]
    elif len(clusters) != len(ids):
        raise UserError(f"{path} has {len(clusters):,} rows for {len(ids):,} nodes. {_FORMS}")
    order = "" if len(columns) == 2 else ", in node order"
    progress.say(f"Clusters: {clusters.max() + 1:,}, from {columns[0]!r} of {path}{order}")
    return clusters


def _numbered(pieces: list[Cells], may_be_names: bool) -> NDArray[np.int32]:
    """Each row's rank among the distinct values. With no header, a word would be a stray title."""
    problem = "is not a cluster. Give every node a whole number, or every node a name."
    for cells in pieces:
        cells.refuse(cells.values.is_null(), problem)
        if pa.types.is_nested(cells.values.type) or "binary" in str(cells.values.type):
            raise cells.error(0, problem)
    column = Whole.of(pieces)
    coded = column.values.dictionary_encode()
    text = coded.dictionary.cast(TEXT)
    if (values := integers(text)) is None:
        if may_be_names and matches(text, f"{NUMBER}|{MISSING}").mean() < 0.5:
            values, bad = text, matches(text, MISSING)
            if len(pc.utf8_lower(pc.utf8_normalize(text, "NFKD")).unique()) < len(text):
                progress.say("Some clusters differ only in case or Unicode form; they are separate")
        else:
            # Such as `007`, or `1.0e+01` as NumPy's savetxt writes it.
            plain = matches(text, r"[-+]?\d+(\.\d*)?(e[-+]?\d+)?")
            values = pc.if_else(plain, text, "nan").cast(pa.float64()).to_numpy()
            bad = ~(np.abs(values) < 2**53) | (values != np.floor(values))
        column.refuse(bad[coded.indices], problem)
    ranks = pc.rank(pa.array(values), tiebreaker="dense").to_numpy()
    return (ranks - 1).astype(np.int32)[coded.indices]


def _rows(pieces: list[Cells], ids: pa.Array, path: Path) -> NDArray[np.intp]:
    """The row that names each node."""
    given = [keys_of(cells) for cells in pieces]
    found = Index(as_keys(ids, path), path).find(given)

    def refuse(bad: NDArray[np.bool_], among: pa.Array, what: str, way_out: str) -> None:
        if bad.any():
            example = among[int(bad.argmax())].as_py()
            raise UserError(
                f"{path} {what}, such as {example!r:.80} (in all: {bad.sum():,}). {way_out}"
            )

    refuse(found < 0, joined(given), "has ids that are not nodes", "Remove their rows.")
    counts = np.bincount(found, minlength=len(ids))
    refuse(counts > 1, ids, "lists nodes more than once", "Keep one row a node.")
    refuse(counts == 0, ids, "leaves out nodes", "Give every node a cluster.")
    rows = np.empty(len(ids), np.intp)
    rows[found] = np.arange(len(ids))
    return rows
