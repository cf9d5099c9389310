"""Measures strong and weak scaling. Any other option goes to `distgnn train`.

python -m benchmarks.scaling store --workers 1,2,4 --out results --epochs 3
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import distgnn
from benchmarks import hosts, results, scaling_report
from benchmarks.results import Record, Results
from distgnn.launch import cli
from distgnn.meter import TIMES
from distgnn.objects import locate
from distgnn.options import parse, read_config
from distgnn.store.format import open_store
from distgnn.training.options import TrainOptions
from distgnn.training.recipe import recipe

KEY = (*scaling_report.SERIES, "mode", "workers")


def _times(run: Path, step_ms: float, steps: int) -> Record:
    """Of training. The first epoch loads kernels and pages, so it counts only if it is alone."""
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    first, *later = [line for line in lines if "seconds" in line]
    taken = later[-1]["steps"] - first["steps"] if later else first["steps"]
    breakdown = {
        name: 1000 * sum(line["time"][name] for line in later or [first]) / taken for name in TIMES
    }
    # --max-steps may have cut the last epoch short.
    whole = later if taken >= len(later) * first["steps"] else later[:-1]
    seconds = [line["seconds"] for line in whole] or [steps * step_ms / 1000]
    return {
        "epoch_seconds": statistics.median(seconds),
        "estimated": not whole,
        "breakdown_ms": breakdown,
    }


def _measure(args: argparse.Namespace, options: dict[str, Any], workers: int, steps: int) -> Record:
    (runs := args.runs or args.out).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=runs) as folder:
        run, config = Path(folder, "run").absolute(), Path(folder, "options.json")
        if args.own_shards:
            hosts.train(workers, {**options, "store": args.store, "out": run})
        else:
            config.write_text(json.dumps({**options, "workers": workers}))
            command = ["distgnn", "train", args.store, "--out", run, "--config", config, "--json"]
            done = subprocess.run([sys.executable, "-m", *command], stdout=subprocess.DEVNULL)
            if done.returncode:
                sys.exit(done.returncode)
        result = distgnn.inspect(run)
        return {**_times(run, result["step_ms"], steps), "result": result}


def _counts(text: str) -> list[int]:
    counts = sorted({int(count) for count in text.split(",")})
    if counts[0] < 1:
        raise argparse.ArgumentTypeError("each count must be at least 1")
    return counts


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    add = parser.add_argument
    add("store")
    results.add_arguments(parser)
    add("--workers", type=_counts, default=[1, 2], help="worker counts (default: 1,2)")
    add("--modes", nargs="+", choices=["strong", "weak"], default=["strong", "weak"])
    add("--own-shards", action="store_true", help="make each worker a host with only its shards")
    add("--runs", type=Path, help="a folder that all hosts share, for the runs (default: --out)")
    return parser


def _train_options(words: list[str]) -> dict[str, Any]:
    typed = cli.read(["train", "store", "--out", "run", *words])
    config = read_config(Path(typed["config"])) if typed.get("config") else {}
    others = ("verb", "store", "out", "config", "json")
    options = config | {name: value for name, value in typed.items() if name not in others}
    options.pop("workers", None)
    # By default local workers share the cores, and one worker would have them all.
    return options if options.get("address") else {"threads": 1, **options}


def benchmark(args: argparse.Namespace, words: list[str]) -> None:
    options, store = _train_options(words), open_store(locate(args.store))
    if args.own_shards and options.get("address"):
        raise distgnn.UserError("--own-shards runs on this machine. On a cluster, use --memory.")
    plan, manifest = recipe(parse(TrainOptions, options), store), store.manifest
    by_clusters = plan.sampler == "cluster"
    items = len(manifest.cluster_sizes) if by_clusters else manifest.splits["train"]
    if "weak" in args.modes and plan.batch * args.workers[-1] > items:
        raise distgnn.UserError(
            f"A batch of {plan.batch:,} for each of {args.workers[-1]} workers is more than the "
            f"store's {items:,}. Lower the batch, or pass --modes strong."
        )
    where = "a Ray cluster" if options.get("address") else "one host"
    shared = {
        "graph": args.label or Path(args.store).absolute().name,
        "where": "hosts on loopback with their own shards" if args.own_shards else where,
        "options": " ".join(f"{name}={value}" for name, value in sorted(options.items())),
        **results.circumstances(),
    }
    found, measured = Results(args.out, "scaling", KEY), {}
    for mode in args.modes:
        for workers in args.workers:
            batch = plan.batch * (workers if mode == "weak" else 1)
            if (workers, batch) not in measured:
                print(f"{mode} scaling, workers: {workers}", flush=True)
                sized = options | {"clusters_per_batch" if by_clusters else "batch_size": batch}
                measured[workers, batch] = _measure(args, sized, workers, math.ceil(items / batch))
            found.add(
                {**shared, "mode": mode, "workers": workers, "batch": batch}
                | measured[workers, batch]
            )
            scaling_report.add_speed_ups(found)
            found.save()
            found.write_page(scaling_report.page(found))
    scaling_report.plots(found)
    print(f"The table is in {found.path.with_suffix('.md')}")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    try:
        benchmark(*parser.parse_known_args(arguments))
    except distgnn.UserError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
