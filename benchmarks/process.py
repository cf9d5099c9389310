"""Runs a measurement in a fresh process, in its system's environment."""

import dataclasses
import json
import os
import select
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

import psutil

from benchmarks import environments
from benchmarks.workloads import OURS, Job

KEPT_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
"""glibc then reuses the pages of freed tensors, as the allocators that the peers advise do."""


def _stop(server: psutil.Popen) -> None:
    with suppress(psutil.NoSuchProcess):
        for process in [*server.children(), server]:
            process.kill()


class Runner(ExitStack):
    """Keeps a `measure` process for each system and heap. `memory` is in bytes."""

    def __init__(self, peers: Path, memory: float) -> None:
        super().__init__()
        self._peers, self._memory = peers, memory
        self._servers: dict[tuple[str, str | None], tuple[psutil.Popen, IO[str]]] = {}

    def run(self, job: Job) -> dict[str, Any]:
        """The figures; or a `status` and the `reason` why there are none."""
        ours = job.system == OURS
        python = Path(sys.executable) if ours else environments.python(self._peers, job.system)
        if not python.exists():
            reason = "build it with python -m benchmarks.environments"
            return {"status": "missing", "reason": reason}
        key = job.system, job.setting.get("heap")
        server, log = self._servers.pop(key, None) or self._start(python, job)
        server.stdin.write(json.dumps(dataclasses.asdict(job)) + "\n")
        server.stdin.flush()
        while not select.select([server.stdout], [], [], 0.2)[0]:
            with suppress(psutil.NoSuchProcess):
                if any(child.memory_info().rss > self._memory for child in server.children()):
                    _stop(server)
                    return {"status": "failed", "reason": f"needs over {self._memory / 1e9:g} GB"}
        if line := server.stdout.readline():
            self._servers[key] = server, log
            return json.loads(line)
        log.seek(0)
        errors = log.read().strip() or f"exit status {server.wait()}"
        reason = errors.splitlines()[-1][:200]
        return {"status": "failed", "reason": reason, "stderr": errors[-3000:]}

    def _start(self, python: Path, job: Job) -> tuple[psutil.Popen, IO[str]]:
        variables = dict(os.environ)
        if job.system != OURS:
            variables.update(DGLBACKEND="pytorch", OMP_NUM_THREADS=str(job.threads), PYTHONPATH="")
            variables.update(KEPT_HEAP if job.setting["heap"] == "kept" else {})
        log = self.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "text": True}
        command = [python, "-m", "benchmarks.measure", job.system]
        server = psutil.Popen(command, cwd=environments.ROOT, env=variables, **pipes)
        self.callback(_stop, self.enter_context(server))
        return server, log
