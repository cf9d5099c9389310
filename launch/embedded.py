"""A private Ray on this machine, which listens on loopback only and calls no outside address.

Ray reads these settings when it is imported, so it runs in a child process. That also leaves the
caller's environment, and any Ray of the caller's own, as they were.
"""

import logging
import secrets
import tempfile
from unittest import mock

from distgnn import progress
from distgnn.child import Child
from distgnn.errors import UserError
from distgnn.launch.job import Job, Result
from distgnn.ops import threads

QUIET = {
    "RAY_COLOR_PREFIX": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Workers on the CPU are to see no GPU, and this keeps Ray from warning about it.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
SETTINGS = {
    **QUIET,
    # Despite its name, this is what makes the node's address 127.0.0.1.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
}
OBJECT_STORE = 80 << 20
"""Near the least that Ray accepts. Only small messages pass through it."""
LONGEST_TEMPORARY = 20
"""Ray's sockets lie deep in its folder, and a socket's path may have 103 bytes."""
GRACE = 20.0


def check_workers(workers: int) -> None:
    """A few more workers than cores are allowed, for trying a job out."""
    cores = threads.available()
    if workers > (most := max(8, 2 * cores)):
        raise UserError(
            f"--workers {workers} is too many: a machine with {cores} cores runs at most {most}. "
            "Choose fewer, or join a cluster with --address."
        )


def run(job: Job, device: str) -> Result:
    progress.say(f"Starting Ray, with {job.hardware.workers} workers")
    with Child("Ray", {**SETTINGS, "RAY_AUTH_TOKEN": secrets.token_hex(32)}, GRACE) as child:
        return child.call(_drive, job, device)


def _drive(job: Job, device: str) -> Result:
    import ray

    from distgnn.launch import actors

    short = len(tempfile.gettempdir()) <= LONGEST_TEMPORARY
    with tempfile.TemporaryDirectory(
        prefix="ray", dir=None if short else "/tmp", ignore_cleanup_errors=True
    ) as folder:
        try:
            # Even with no dashboard, Ray would start a process that asks cloud metadata services.
            with mock.patch("ray._private.services.start_api_server", return_value=(None, None)):
                ray.init(
                    address="local",
                    include_dashboard=False,
                    num_cpus=max(job.hardware.workers, threads.available()),
                    num_gpus=job.hardware.workers if device == "cuda" else 0,
                    object_store_memory=OBJECT_STORE,
                    logging_level=logging.ERROR,
                    _temp_dir=folder,
                )
            return actors.run(job, device, 1)
        finally:
            ray.shutdown(wait_for_processes=True)
