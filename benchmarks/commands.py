"""Times each command, and its Python twin in a process that has called it before.

python -m benchmarks.commands SOURCE --task link
"""

import argparse
import shutil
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
from distgnn.partitioner import synthetic
from distgnn.store.format import open_store


def _row(verb: str, given: Any = None, note: str = "", **options: Any) -> dict[str, str]:
    """The command comes second, so that it too finds the store decoded and the kernels compiled."""

    def seconds(call: Callable[[], Any]) -> str:
        if verb == "generate":  # It has no --overwrite.
            shutil.rmtree(options["out"], ignore_errors=True)
        started = time.perf_counter()
        call()
        return f"{time.perf_counter() - started:.2f}"

    flags = [
        flag(name) if value is True else f"{flag(name)}={value}" for name, value in options.items()
    ]
    words = ["--", *given] if isinstance(given, list) else [given] if given else []
    command = [sys.executable, "-m", "distgnn", verb, *flags, *words]
    twin = partial(getattr(distgnn, verb), *[given] if given else [], **options)
    with progress.redirect(lambda _: None):
        first, again = seconds(twin), seconds(twin)
    typed = seconds(partial(subprocess.run, command, check=True, capture_output=True))
    row = {"Command": f"`{verb}`{note}", "Typed": typed, "Python": again, "First call": first}
    print(*row.values(), file=sys.stderr, flush=True)
    return row


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("--task", default="node")
    parser.add_argument("--steps", type=int, default=50, help="of `train`")
    parser.add_argument("--address", help="of a Jobs API on this machine, to time `submit` too")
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
            _row("generate", out=Path(folder, "graph"), scale=len(ids) / synthetic.NODES),
            _row("demo"),
        ]
        if args.address:
            rows.append(_row("submit", ["inspect", store], " of `inspect`", address=args.address))
    print(results.table(rows))


if __name__ == "__main__":
    main()
