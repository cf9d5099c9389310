"""Times each command, and its Python twin in a process that has called it before.

python -m benchmarks.commands SOURCE --task link
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

import distgnn
from benchmarks import results
from distgnn import progress
from distgnn.options import flag
from distgnn.store.format import open_store


def _seconds(call: Callable[[], Any]) -> str:
    started = time.perf_counter()
    call()
    return f"{time.perf_counter() - started:.2f}"


def _row(verb: str, given: Path, note: str = "", **options: Any) -> dict[str, str]:
    """The command comes second, so that it too finds the store decoded and the kernels compiled."""
    flags = [
        flag(name) if value is True else f"{flag(name)}={value}" for name, value in options.items()
    ]
    command = [sys.executable, "-m", "distgnn", verb, given, *flags]
    twin = partial(getattr(distgnn, verb), given, **options)
    with progress.redirect(lambda _: None):
        first, again = _seconds(twin), _seconds(twin)
    typed = _seconds(partial(subprocess.run, command, check=True, capture_output=True))
    row = {"Command": f"`{verb}`{note}", "Typed": typed, "Python": again, "First call": first}
    print(*row.values(), file=sys.stderr, flush=True)
    return row


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("--task", default="node")
    parser.add_argument("--steps", type=int, default=50, help="of `train`")
    args = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        store, run, labels, out = (
            Path(folder, n) for n in ("store", "run", "l.parquet", "o.parquet")
        )
        row = partial(_row, overwrite=True)
        rows = [row("partition", args.source, out=store), _row("inspect", store)]
        ids = open_store(store).ids()
        pq.write_table(pa.table({"id": ids, "label": [k % 2 for k in range(len(ids))]}), labels)
        some = ",".join(map(str, ids[:100].to_pylist()))
        rows += [
            row("update", store, nodes=labels, out=Path(folder, "updated")),
            row(
                "train",
                store,
                f", {args.steps} steps",
                out=run,
                task=args.task,
                max_steps=args.steps,
            ),
            row("predict", run, " `--embeddings`", out=out, embeddings=True),
            row("predict", run, " of 100 `--ids`", out=out, ids=some),
            row("communities", run, " `--count 20`", out=out, count=20),
            _row("report", run),
        ]
    print(results.table(rows))


if __name__ == "__main__":
    main()
