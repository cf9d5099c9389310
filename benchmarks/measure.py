"""Takes one system's measurements: for each line of a job as JSON, one of its figures.

Each job runs in a fork of this process, which has done nothing but import the system.
"""

import importlib
import json
import os
import resource
import statistics
import sys
import time
import traceback
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, SupportsFloat

from benchmarks.workloads import OURS, WARM_UP, Job, Work

Step = tuple[SupportsFloat | None, int, int]
"""The loss, if it trains; then the rows computed and the edges read, over all layers."""

MODULES = {OURS: "ours", "dgl": "with_dgl", "graphbolt": "with_graphbolt", "pyg": "with_pyg"}
PACKAGES = {OURS, "dgl", "numba", "numpy", "pyg_lib", "torch", "torch_geometric", "torch_sparse"}


def peak_bytes() -> int:
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage would start from the parent's peak.
    return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])


def timed(steps: Iterator[Step], count: int, seconds: float) -> tuple[list[float], list[Step]]:
    """Up to `count` steps. No step starts after `seconds`."""
    times, found = [], []
    while len(times) < count and (not times or sum(times) < seconds):
        started = time.perf_counter()
        found.append(next(steps))
        times.append(time.perf_counter() - started)
    return times, found


def measure(system: Any, job: Job) -> dict[str, Any]:
    with system.prepared(job) as steps:
        times, found = timed(steps, WARM_UP, job.seconds / 4)
        # A peer's layer-wise pass may take minutes, and keeps nothing that would speed up the next.
        if times[0] < job.seconds or job.setting.get("rows") != "pieces":
            times, later = timed(steps, job.steps, job.seconds)
            found += later
    versions = {each.name.lower().replace("-", "_"): each.version for each in distributions()}
    return {
        "step_ms": 1000 * statistics.median(times),
        "times_ms": [1000 * each for each in times],
        "peak_bytes": peak_bytes(),
        # The cap ends systems at different steps, but all take the first.
        "rows": found[0][1],
        "edges": found[0][2],
        "losses": [float(loss) for loss, _, _ in found if loss is not None],
        "versions": {
            name: versions[name] for name in sorted(PACKAGES & {*versions} & {*sys.modules})
        },
    }


def _outcome(system: Any, line: str) -> dict[str, Any]:
    fields = json.loads(line)
    try:
        return {"status": "ok", **measure(system, Job(**fields | {"work": Work(**fields["work"])}))}
    except Exception as error:
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        return {"status": "failed", "reason": reason, "stderr": traceback.format_exc()[-3000:]}


def serve(name: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The libraries print too.
    system = importlib.import_module(f"benchmarks.systems.{MODULES[name]}")
    for line in sys.stdin:
        reading, writing = os.pipe()
        if not (child := os.fork()):
            with os.fdopen(writing, "w") as pipe:
                json.dump(_outcome(system, line), pipe)
            os._exit(0)
        os.close(writing)
        with os.fdopen(reading) as pipe:
            outcome = pipe.read()
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            outcome = json.dumps({"status": "failed", "reason": f"exit status {status}"})
        print(outcome, file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
