import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from distgnn import progress
from distgnn.partitioner.options import Columns
from distgnn.partitioner.sources import features, files, lines, read, tables


@pytest.fixture
def write(tmp_path):
    """Write text, bytes, or a dict of columns as Parquet, and return the path."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path)
        else:
            raw = content.encode() if isinstance(content, str) else content
            path.write_bytes(gzip.compress(raw) if path.suffix == ".gz" else raw)
        return path

    return write


@pytest.fixture
def read_nodes(write):
    """Read a node table, given as CSV text or as Parquet columns, with no edges."""

    def read_nodes(content, **options):
        nodes = write("n.parquet" if isinstance(content, dict) else "n.csv", content)
        return read(write("e.csv", "src,dst\n"), nodes, Columns(**options))

    return read_nodes


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(tables, "BATCH_ROWS", 3)
    monkeypatch.setattr(files, "CSV_BLOCK_BYTES", 256)
    monkeypatch.setattr(lines, "BLOCK_CHARACTERS", 8)
    monkeypatch.setattr(features, "PIECE_BYTES", 64)
    monkeypatch.setattr(features, "SAMPLE_ROWS", 4)


@pytest.fixture
def contents():
    """All that a source holds, as lists. Edges are tuples of the user's ids and any weight."""

    def contents(source):
        ids, (src, dst, weights) = source.ids.to_pylist(), source.edges
        parts = [[ids[n] for n in src], [ids[n] for n in dst]]
        pieces = source.features.stream() if source.features.width else ()
        rows = [piece if isinstance(piece, np.ndarray) else piece.toarray() for piece in pieces]
        return {
            "ids": ids,
            "edges": list(zip(*parts, *[] if weights is None else [weights.tolist()], strict=True)),
            "labels": source.labels and source.labels.to_pylist(),
            "split": None if source.split is None else source.split.tolist(),
            "features": np.concatenate(rows).tobytes() if rows else None,
        }

    return contents


@pytest.fixture
def said():
    """Everything that has been printed, as one text."""
    events = []
    with progress.redirect(events.append):
        yield lambda: "\n".join(event.text for event in events if event.kind == "say")
