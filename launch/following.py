"""Watching a submitted job until it ends, and reading its result."""

import json
import re
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from distgnn import progress
from distgnn.child import Child
from distgnn.errors import RunError
from distgnn.launch import jobs_api
from distgnn.launch.api import Result

PATIENCE = 60.0
"""Seconds to wait for a cluster that has fallen silent, or for a job to stop."""
STOPPED = 143
"""The exit status of a stopped job, as a shell reports SIGTERM. Ray records none."""


@contextmanager
def leaving(name: str, address: str, fate: str) -> Iterator[None]:
    """A job outlives this process, so say how to get back to it."""
    try:
        yield
    except (KeyboardInterrupt, RunError):
        ending = shlex.join([name, "--address", address])
        progress.say(
            f"The job {fate}. To follow it or to stop it:\n"
            f"  distgnn job follow {ending}\n  distgnn job stop {ending}"
        )
        raise


def follow(client: Child, name: str, address: str) -> Result:
    with leaving(name, address, "was not stopped"):
        progress.say(f"Following the job {name}.")
        shown = 0
        for state in _states(client, name):
            end = len(state.log) if state.ended else state.log.rfind("\n") + 1
            # A last line of JSON is the result, which the caller prints in the form asked for.
            result = re.search(r"^\{.*\n?\Z", state.log[shown:end], re.MULTILINE)
            if result and (state.status == "succeeded" or not state.ended):
                end = shown + result.start()
            if end > shown:
                progress.say(state.log[shown:end].removesuffix("\n"))
                shown = end
    return summary(name, state)


def stop(client: Child, name: str) -> Result:
    client.call(jobs_api.stop, name)
    deadline = time.monotonic() + PATIENCE
    while not (state := client.call(jobs_api.state, name)).ended:
        if time.monotonic() > deadline:
            raise RunError(f"The job {name} was told to stop, but is still {state.status}.")
        time.sleep(0.25)
    return summary(name, state)


def _states(client: Child, name: str) -> Iterator[jobs_api.State]:
    """Ray's own stream of the log ends with the first broken connection, and asking does not."""
    began = heard = time.monotonic()
    while True:
        try:
            state = client.call(jobs_api.state, name)
        except RunError:
            if time.monotonic() - heard > PATIENCE:
                raise
        else:
            heard = time.monotonic()
            yield state
            if state.ended:
                return
        # Each answer holds the whole log, so a long job is asked less often.
        time.sleep(min(0.25 + (time.monotonic() - began) / 100, 10))


def _printed(log: str) -> Result:
    """The command's own result. Ray mixes stdout with stderr, so it is the last JSON object."""
    for line in reversed(log.split("\n")):
        with suppress(ValueError):
            if line.startswith("{"):
                return json.loads(line)
    return {}


def summary(name: str, state: jobs_api.State) -> Result:
    known: Result = {"job": name, "status": state.status}
    if not state.ended:
        return known
    if state.status == "succeeded":
        return {**known, "exit_code": 0, **_printed(state.log)}
    code, message = state.exit_code, jobs_api.last_line(state.message).removeprefix("distgnn: ")
    if state.status == "stopped":
        code, message = STOPPED, "It was stopped."
    elif code == 127:
        message = "The cluster has no `distgnn` on its PATH. Install it on every host."
    elif code and code < 0:
        code, message = 128 - code, f"It was killed by signal {-code}."
    return {**known, "exit_code": code or 1, "message": message}
