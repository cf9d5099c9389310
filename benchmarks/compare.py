"""Times distgnn, DGL, GraphBolt and PyG in turn on one store.

python -m benchmarks.compare store standard bf16 --out results
python -m benchmarks.compare inputs all-layers all-tasks --fix heap=kept --out results
"""

import argparse
import dataclasses
import functools
import json
import math
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import distgnn
from benchmarks import compare_report, environments, process, results, workloads
from benchmarks.results import Record, Results
from benchmarks.systems import ours
from benchmarks.workloads import (
    GROUPS,
    MODELS,
    OURS,
    PEERS,
    SETTINGS,
    WARM_UP,
    WORKLOADS,
    Job,
    Setting,
    Work,
)
from distgnn.ops import threads
from distgnn.store.format import is_store

OVERRIDES = ("batch_size", "clusters", "hidden", "layers")
KEY = ("graph", "threads", "hardware", "workload", "model", "system")


def _speed(trial: Record) -> float:
    return trial.get("step_ms", math.inf)


class Comparison:
    """Takes each measurement on one store once, however many workloads ask for it."""

    def __init__(
        self, args: argparse.Namespace, store: Path, arrays: Path, runner: process.Runner
    ) -> None:
        self._args, self._store, self._arrays, self._runner = args, str(store), arrays, runner
        self._trials: dict[str, Record] = {}
        described, sizes = distgnn.inspect(store), ("nodes", "edges", "features", "fingerprint")
        self.store = {name: described[name] for name in sizes}

    @functools.cached_property
    def _sparse(self) -> bool:
        """Reading this exports the graph."""
        return ours.export_graph(self._store, self._arrays)

    def records(self, workload: str, work: Work) -> Iterator[Record]:
        precision = "bf16" if workload == "bf16" else "fp32"
        systems = self._args.systems or (OURS, *WORKLOADS[workload].peers)
        rivals = [peer for peer in PEERS if peer in systems]
        if OURS in systems:
            yield {"system": OURS, **self._trial(OURS, work, {"precision": precision})}
        if work.sampler == "labor":
            plain = dataclasses.replace(work, sampler="neighbor")
            yield {"system": "neighbor", **self._trial(OURS, plain, {"precision": precision})}
        elif rivals:
            ours.export_steps(self._store, work, WARM_UP + self._args.steps, self._arrays)
            for peer in rivals:
                yield {"system": peer, **self._best(peer, work, sorted({precision, "fp32"}))}

    def _best(self, peer: str, work: Work, precisions: list[str]) -> Record:
        """In each precision, change one setting at a time, and keep a change if it is faster."""
        if reason := workloads.lacks(peer, work):
            return {"status": "n/a", "reason": reason}
        choices, trials = workloads.choices(peer, work, self._sparse), []
        fixed = (item.split("=") for item in self._args.fix)
        choices |= {name: (value,) for name, value in fixed if name in choices}
        for precision in precisions:
            setting = {"precision": precision} | {name: each[0] for name, each in choices.items()}
            tried = [self._trial(peer, work, setting)]
            if tried[0]["status"] == "missing":
                return tried[0]
            for name, values in choices.items():
                setting = min(tried, key=_speed)["setting"]
                tried += [self._trial(peer, work, setting | {name: value}) for value in values[1:]]
            trials += tried
        return {**min(trials, key=_speed), "trials": trials}

    def _trial(self, system: str, work: Work, setting: Setting) -> Record:
        args, arrays = self._args, str(self._arrays)
        job = Job(
            system, work, setting, self._store, arrays, args.threads, args.steps, args.seconds
        )
        if (key := json.dumps(dataclasses.asdict(job))) not in self._trials:
            trial = self._runner.run(job)
            self._trials[key] = {"work": dataclasses.asdict(work), "setting": setting, **trial}
            outcome = f"{trial['step_ms']:,.1f} ms" if "step_ms" in trial else trial["reason"]
            words = " ".join([work.model, work.sampler, system, *setting.values()])
            print(f"  {words}: {trial['status']}, {outcome}", flush=True)
        return self._trials[key]


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("store", type=Path, help="a store, or a folder of them from benchmarks.inputs")
    add("workloads", nargs="+", choices=[*WORKLOADS, *GROUPS])
    results.add_arguments(parser)
    add("--models", nargs="+", choices=MODELS, help="for the workloads that name none")
    add("--systems", nargs="+", choices=(OURS, *PEERS), help="in place of the workload's")
    settings = [f"{name}={value}" for name, values in SETTINGS.items() for value in values]
    add("--fix", nargs="+", choices=settings, default=[], help="settings that peers do not tune")
    add("--peers", type=Path, default=environments.DEFAULT, help="the peers' environments")
    add("--threads", type=_positive, default=threads.available())
    add("--steps", type=_positive, default=20, help="the most timed steps of a measurement")
    add("--seconds", type=_positive, default=20, help="after which no further step is timed")
    add("--memory-gb", type=float, default=20, help="a process that takes more is stopped")
    for name in OVERRIDES:
        add("--" + name.replace("_", "-"), type=_positive, help="in place of the workload's")
    add("--dropout", type=float, help="in place of the workload's")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(arguments)
    given = {name: getattr(args, name) for name in (*OVERRIDES, "dropout")}
    overrides = {name: value for name, value in given.items() if value is not None}
    suffix = "".join(f" {name}={value}" for name, value in overrides.items())
    shared = {
        "graph": args.label or args.store.absolute().name,
        "threads": args.threads,
        **results.circumstances(),
    }
    found, failed = Results(args.out, "compare", KEY), False
    names = [name for given in args.workloads for name in GROUPS.get(given, [given])]
    several = not is_store(args.store) and is_store(args.store / "nodes")
    stores = {name: (args.store / (WORKLOADS[name].store * several)).resolve() for name in names}
    runner = process.Runner(args.peers, args.memory_gb * 1e9)
    with tempfile.TemporaryDirectory() as scratch, runner:
        try:
            comparisons = {
                store: Comparison(args, store, Path(tempfile.mkdtemp(dir=scratch)), runner)
                for store in set(stores.values())
            }
            for name, store in stores.items():
                print(name + suffix, flush=True)
                shared |= {"store": comparisons[store].store, "workload": name + suffix}
                for work in WORKLOADS[name].works(args.models, overrides):
                    for record in comparisons[store].records(name, work):
                        found.add({**shared, "model": work.model, **record})
                        found.write_page(compare_report.page(found))
                        failed |= record["status"] == "failed"
        except distgnn.UserError as error:
            parser.error(str(error))
    compare_report.plots(found)
    print(f"The table is in {found.path.with_suffix('.md')}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
