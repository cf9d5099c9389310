"""Test accuracy with the default settings, as the mean over seeds, through the command line.

distgnn partition cora --out store
python benchmarks/accuracy.py store
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile


def accuracy(store: str, **options: object) -> float:
    with tempfile.TemporaryDirectory() as run:
        flags = [f"--{name}={value}" for name, value in options.items()]
        command = [sys.executable, "-m", "distgnn", "train", store, "--out", run, "--json", *flags]
        result = json.loads(subprocess.check_output(command))
    return 100 * result["metrics"]["test"]["accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store")
    parser.add_argument("--models", default="gcn,gat")
    parser.add_argument("--samplers", default="neighbor,cluster")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    for model, sampler in itertools.product(args.models.split(","), args.samplers.split(",")):
        scores = [
            accuracy(args.store, model=model, sampler=sampler, seed=seed, workers=args.workers)
            for seed in range(args.seeds)
        ]
        each = ", ".join(f"{score:.1f}" for score in scores)
        print(f"{model:5} {sampler:9} {statistics.fmean(scores):.1f}  ({each})", flush=True)


if __name__ == "__main__":
    main()
