"""A Ray cluster that is already running.

It is joined from a child process, which leaves any Ray of the caller's own as it was.
"""

import logging
import os
import socket
from urllib.parse import urlsplit

from distgnn.child import Child
from distgnn.errors import UserError
from distgnn.launch.embedded import GRACE, QUIET
from distgnn.launch.job import Job, Result
from distgnn.training import devices

CONNECT_TIMEOUT = 5.0


def run(job: Job, address: str) -> Result:
    _check_reachable(os.environ.get("RAY_ADDRESS", address) if address == "auto" else address)
    with Child("Ray", QUIET, GRACE) as child:
        return child.call(_drive, job, address)


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        if "://" in address or not parts.port:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), CONNECT_TIMEOUT).close()
    except ValueError:
        raise UserError(
            f"Give the head's HOST:PORT, or auto, as --address on one of the cluster's nodes, not "
            f"{address}. From elsewhere, use `distgnn submit --address URL -- ...`."
        ) from None
    except OSError as error:
        raise UserError(f"No Ray cluster answers at {address}: {error}.") from None


def _drive(job: Job, address: str) -> Result:
    import ray
    from ray.exceptions import AuthenticationError

    from distgnn.launch import actors

    hardware = job.hardware
    try:
        ray.init(address=address, logging_level=logging.ERROR)
    except AuthenticationError:
        raise UserError(
            f"The cluster at {address} wants its own token. Set RAY_AUTH_MODE=token, and "
            "RAY_AUTH_TOKEN to that token."
        ) from None
    except (ConnectionError, RuntimeError) as error:
        raise UserError(f"The Ray cluster at {address} cannot be joined: {error}") from None
    try:
        # GPUs that are asked for by name are waited for, since the cluster may still be growing.
        wanted = hardware.device
        device = (
            devices.choose(wanted, hardware.workers, actors.gpus()) if wanted == "auto" else wanted
        )
        return actors.run(job, device, hardware.threads or 1)
    finally:
        ray.shutdown()
