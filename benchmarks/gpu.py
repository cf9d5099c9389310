"""Checks the GPU path against the CPU path, and times it beside PyG's layers on the same card.

python -m benchmarks.gpu --out results
"""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

import distgnn
from benchmarks import gpu_check, results
from benchmarks.measure import Step
from benchmarks.results import Record, Results
from benchmarks.systems import on_gpu, ours
from benchmarks.workloads import MODELS, Job, Work
from distgnn.ops import threads
from distgnn.sampling import chances
from distgnn.store.format import open_store
from distgnn.store.graph import Graph
from distgnn.store.offload import offload
from distgnn.training import cores, devices

CARD = torch.device("cuda", 0)
SAMPLERS = ("neighbor", "labor", "cluster")
TRIAL = 20
"""The steps that warm a system up, and those on which a setting of the baseline is tried."""


def timed(steps: Iterator[Step], count: int) -> tuple[float, Step]:
    """The seconds until the card has finished `count` steps, and the last of those."""
    torch.cuda.synchronize()
    started = time.perf_counter()
    *_, last = itertools.islice(steps, count)
    torch.cuda.synchronize()
    return time.perf_counter() - started, last


def epochs(steps: Iterator[Step], length: int, count: int) -> Record:
    timed(steps, TRIAL)
    seconds, lasts = zip(*(timed(steps, length) for _ in range(count)), strict=True)
    return {"epoch_s": statistics.median(seconds), "epochs_s": seconds, "loss": float(lasts[-1][0])}


class Suite:
    def __init__(self, store: Path, arrays: Path, epochs: int) -> None:
        self._store, self._arrays, self._epochs = str(store), arrays, epochs
        self._graph = offload(Graph.open(open_store(store)), CARD, None, chances.in_inference)
        ours.export_graph(self._store, arrays)

    def records(self, model: str) -> Iterator[Record]:
        for sampler in SAMPLERS:
            work = Work(model, sampler)
            pair = (
                ours.trainer(self._store, work, graph=self._graph),
                ours.trainer(self._store, work),
            )
            yield {"kind": "check", "work": sampler, **gpu_check.training(*pair)}
        yield {"kind": "check", "work": "inference", **gpu_check.inference(*pair)}
        passes = ours.inference(pair[0])
        seconds = [timed(passes, 1)[0] for _ in range(3)]
        yield {"kind": "time", "work": "inference", "epoch_s": statistics.median(seconds)}
        for sampler, precision in [("neighbor", "bf16"), *((each, "fp32") for each in SAMPLERS)]:
            work = Work(model, sampler)
            trainer = ours.trainer(self._store, work, precision, self._graph)
            steps = len(trainer.feed.steps(1))
            record = {"steps": steps, **epochs(ours.training(trainer), steps, self._epochs)}
            if sampler == "neighbor":
                record["baseline"] = self._baseline(work, precision, steps)
            yield {"kind": "time", "work": f"{sampler} {precision}", **record}

    def _baseline(self, work: Work, precision: str, length: int) -> Record:
        """The fastest of every installed sampler and setting."""
        ours.export_steps(self._store, work, 3 * TRIAL + self._epochs * length, self._arrays)
        forms = ["edge_index"] if work.model == "gat" else ["edge_index", "csr"]
        trials, best = [], None
        for kind, form, order in itertools.product(on_gpu.installed(), forms, ["turns", "overlap"]):
            setting = {
                "device": str(CARD),
                "precision": precision,
                "adjacency": form,
                "order": order,
            }
            job = Job("", work, setting, self._store, str(self._arrays), threads.available(), 0, 0)
            trial: Record = {"sampler": kind.NAME, "setting": setting}
            try:
                with kind.prepared(job) as steps:
                    _, (_, trial["rows"], trial["edges"]) = timed(steps, TRIAL)
                    trial["step_ms"] = 1000 * timed(steps, TRIAL)[0] / TRIAL
            except Exception as error:  # A build of DGL without CUDA, for one.
                trial["failed"] = repr(error)[:300]
            else:
                if best is None or trial["step_ms"] < best[0]["step_ms"]:
                    best = trial, steps
            trials.append(trial)
        if best is None:
            raise RuntimeError(f"No setting of the baseline ran: {trials}")
        return {**best[0], **epochs(best[1], length, self._epochs), "trials": trials}


def _row(record: Record) -> Record:
    row = {"Model": record["model"], "Work": record["work"]}
    if record["kind"] == "check":
        row["Same edges"] = record.get("same_edges", "")
        row |= {
            n.title(): f"{record[n]:.1e}" for n in ("loss", "gradient", "output") if n in record
        }
        return row | {"Passed": record["passed"]}
    row["Epoch, s"] = f"{record['epoch_s']:.3f}"
    if "steps" in record:
        row["Step, ms"] = f"{1000 * record['epoch_s'] / record['steps']:.2f}"
    if baseline := record.get("baseline"):
        setting = baseline["setting"]
        row["Baseline, s"] = f"{baseline['epoch_s']:.3f}"
        row["Ratio"] = f"{baseline['epoch_s'] / record['epoch_s']:.1f}x"
        row["Its sampler"] = f"{baseline['sampler']} ({setting['adjacency']}, {setting['order']})"
    return row


def page(found: Results) -> Iterator[str]:
    titles = {"check": "Against the CPU path", "time": "Beside PyG's layers"}
    for (graph, card, kind), records in found.grouped("graph", "card", "kind").items():
        yield f"## {titles[kind]}: {graph}, {card}"
        yield results.table([_row(record) for record in records])


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", type=Path, nargs="?", help="default: a full-size synthetic one")
    results.add_arguments(parser)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--epochs", type=int, default=3, choices=range(1, 100), metavar="EPOCHS")
    args = parser.parse_args(arguments)
    if not devices.usable():
        parser.error("torch can use no GPU")
    found, passed = Results(args.out, "gpu", ("graph", "card", "kind", "model", "work")), True
    shared = {
        "graph": args.label or (args.store.absolute().name if args.store else "synthetic products"),
        "card": torch.cuda.get_device_name(CARD),
        "torch": torch.__version__,
        **results.circumstances(),
    }
    with tempfile.TemporaryDirectory() as scratch, cores.computing(threads.available()):
        store = args.store or Path(scratch, "store")
        if not args.store:
            distgnn.generate(Path(scratch, "graph"))
            distgnn.partition(Path(scratch, "graph"), store)
        suite = Suite(store, Path(scratch), args.epochs)
        for model in args.models:
            for record in suite.records(model):
                found.add(record := {**shared, "model": model, **record})
                found.write_page(page(found))
                print(_row(record), flush=True)
                passed &= record.get("passed", True)
    print(f"The tables are in {found.path.with_suffix('.md')}")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
