"""Runs a measurement in a fresh process, in its system's environment."""

import dataclasses
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks import environments
from benchmarks.workloads import OURS, Job

KEPT_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
"""glibc then reuses the pages of freed tensors, as the allocators that the peers advise do."""


def run(job: Job, peers: Path, memory: float) -> dict[str, Any]:
    """The figures; or a `status` and the `reason` why there are none. `memory` is in bytes."""
    python, variables = Path(sys.executable), dict(os.environ)
    if job.system != OURS:
        python = environments.python(peers, job.system)
        variables.update(DGLBACKEND="pytorch", OMP_NUM_THREADS=str(job.threads), PYTHONPATH="")
        variables.update(KEPT_HEAP if job.setting["heap"] == "kept" else {})
    if not python.exists():
        return {"status": "missing", "reason": "build it with python -m benchmarks.environments"}
    command = [python, "-m", "benchmarks.measure", json.dumps(dataclasses.asdict(job))]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen(command, cwd=environments.ROOT, env=variables, **pipes) as child:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    output, errors = child.communicate(timeout=0.2)
                    break
                if child.memory_info().rss > memory:
                    return {"status": "failed", "reason": f"needs over {memory / 1e9:g} GB"}
        finally:
            with suppress(psutil.NoSuchProcess):
                child.kill()
    if child.returncode:
        last = errors.strip().splitlines()[-1:] if child.returncode > 0 else []
        reason = "".join(last)[:200] or f"exit status {child.returncode}"
        return {"status": "failed", "reason": reason, "stderr": errors[-3000:]}
    return {"status": "ok", **json.loads(output.splitlines()[-1])}
