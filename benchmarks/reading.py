"""Times the reading of synthetic edge tables with text ids, to show how it grows with their size.

python -m benchmarks.reading --edges 6e6,60e6
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from benchmarks import results
from benchmarks.measure import peak_bytes
from distgnn import progress
from distgnn.child import Child
from distgnn.partitioner import sources

DEGREE = 25
PIECE = 1 << 20
WRITERS = {"csv": arrow_csv.CSVWriter, "parquet": pq.ParquetWriter}


def _names(nodes: np.ndarray) -> pa.Array:
    """Ids of 15 characters. An odd factor keeps them distinct, and hides the nodes' order."""
    digits = pa.array(nodes * 2654435761 % (1 << 32)).cast(pa.string())
    return pc.binary_join_element_wise("user", pc.utf8_lpad(digits, 10, "0"), "_")


def _write(folder: Path, form: str, edges: int) -> None:
    """Both ends are uniformly random, the worst case for the processor's caches."""
    nodes, random = max(1, edges // DEGREE), np.random.default_rng(0)
    schema = pa.schema({"src": pa.string(), "dst": pa.string()})
    with WRITERS[form](folder / f"edges.{form}", schema) as writer:
        for start in range(0, edges, PIECE):
            ends = random.integers(nodes, size=(2, min(PIECE, edges - start)))
            writer.write_table(pa.table([*map(_names, ends)], schema=schema))
    table = pa.table({"id": _names(np.arange(nodes))})
    with WRITERS[form](folder / f"nodes.{form}", table.schema) as writer:
        writer.write_table(table)


def _read(edges: Path, nodes: Path | None) -> tuple[float, int, int]:
    """The seconds, the peak bytes, and how many of those were taken before reading began."""
    with progress.redirect(lambda event: None):
        # Loading Numba takes the same at any size, and would flatter the ratio of two sizes.
        sources.read({"src": ["a"], "dst": ["b"]})
        before, started = peak_bytes(), time.perf_counter()
        sources.read(edges, nodes)
    return time.perf_counter() - started, peak_bytes(), before


def main(arguments: Sequence[str] | None = None) -> None:
    # A child process cannot import a function of `__main__`.
    from benchmarks.reading import _read

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--edges", default="6e6,60e6", help="the sizes, with commas between")
    parser.add_argument("--formats", default=",".join(WRITERS), help="csv, parquet or both")
    parser.add_argument("--scratch", type=Path, help="where the tables go: 36 bytes an edge")
    args = parser.parse_args(arguments)
    sizes, forms, rows = [int(float(n)) for n in args.edges.split(",")], args.formats.split(","), []
    if not set(forms) <= set(WRITERS):
        parser.error("--formats takes csv, parquet or both")
    for form, edges in itertools.product(forms, sizes):
        with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
            _write(Path(scratch), form, edges)
            for nodes in (None, Path(scratch, f"nodes.{form}")):
                with Child("reading") as child:
                    seconds, peak, before = child.call(_read, Path(scratch, f"edges.{form}"), nodes)
                rows.append(
                    {
                        "Format": form,
                        "Node table": "yes" if nodes else "no",
                        "Edges": f"{edges:,}",
                        "Seconds": f"{seconds:.3g}",
                        "Peak GB": f"{peak / 1e9:.3g}",
                        "ns an edge": f"{1e9 * seconds / edges:.0f}",
                        "Bytes an edge": f"{(peak - before) / edges:.0f}",
                    }
                )
    print(results.table(sorted(rows, key=lambda row: (row["Format"], row["Node table"]))))


if __name__ == "__main__":
    main()
