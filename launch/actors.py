"""Runs a job on the Ray that this process has joined, and rebuilds its workers when one is lost."""

import itertools
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util import placement_group, placement_group_table, remove_placement_group
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from distgnn import progress
from distgnn.errors import RunError, UserError
from distgnn.launch.job import Job, Lost, Result
from distgnn.launch.worker import Worker
from distgnn.training import devices

POLL_INTERVAL = 0.25
CAUSE_TIMEOUT = 3.0
"""Seconds for which the other workers may save a checkpoint, or name the cause of a failure."""
NOTICE_TIMEOUT = 120.0
"""Seconds within which Ray notices that a host has gone silent."""
LEAST_WAIT = 5.0
"""Seconds that Ray may take to hand out resources that are free."""


def run(job: Job, device: str, cpus: int) -> Result:
    """Return the first worker's result. Each worker reserves so many `cpus`."""
    for restarts in itertools.count():
        try:
            with _placed(job, device, cpus, again=restarts > 0) as placement:
                return {**_attempt(job, placement), "restarts": restarts}
        except Lost as error:
            if restarts == job.hardware.max_restarts:
                raise RunError(
                    f"{error} The job has used its {restarts} restarts (--max-restarts). "
                    "Run the same command to go on."
                ) from None
            progress.say(f"{error} Restart {restarts + 1} of {job.hardware.max_restarts}")
    raise AssertionError


def _nodes() -> dict[str, dict[str, float]]:
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def _room(bundle: dict[str, float]) -> int:
    """How many workers the cluster could hold if it were idle."""
    return sum(
        int(min(node.get(name, 0) // amount for name, amount in bundle.items()))
        for node in _nodes().values()
    )


def gpus() -> int:
    return _room({"GPU": 1})


@contextmanager
def _placed(job: Job, device: str, cpus: int, again: bool) -> Iterator[PlacementGroup]:
    """Room for the workers. If a host was lost and none takes its place, fewer workers do."""
    bundle = {"CPU": float(cpus), **({"GPU": 1.0} if device == "cuda" else {})}
    count, deadline = job.hardware.workers, time.monotonic() + max(job.hardware.wait, LEAST_WAIT)
    # Spreading gives the job the memory of as many hosts as possible.
    placement = placement_group([bundle] * count, "SPREAD")
    try:
        with progress.bar("Waiting for room on the cluster"):
            while not placement.wait(1):
                if time.monotonic() < deadline:
                    continue
                if not again or time.monotonic() > deadline + NOTICE_TIMEOUT:
                    raise _no_room(count, bundle)
                if 0 < (room := _room(bundle)) < count:
                    progress.say(f"Going on with {room} of {job.hardware.workers} workers")
                    remove_placement_group(placement)
                    count, placement = room, placement_group([bundle] * room, "SPREAD")
        yield placement
    finally:
        remove_placement_group(placement)


def _no_room(count: int, bundle: dict[str, float]) -> Exception:
    if "GPU" in bundle:
        devices.choose("cuda", count, gpus())
    each = " and ".join(f"{amount:g} {name}" for name, amount in bundle.items())
    if (room := _room(bundle)) < count:
        return UserError(
            f"The cluster has room for {room} workers of {each}, not {count}. "
            "Lower --workers or --threads, or raise --wait if the cluster is still growing."
        )
    return RunError(
        f"The cluster is too busy for {count} workers of {each}. Try later, or raise --wait."
    )


def _attempt(job: Job, placement: PlacementGroup) -> Result:
    progress.say(f"Starting the workers ({placement.bundle_count})")
    actor: Any = ray.remote(Worker)
    bundle, results = placement.bundle_specs[0], list[Any]()
    workers = [
        actor.options(
            num_cpus=bundle["CPU"],
            num_gpus=bundle.get("GPU", 0),
            max_concurrency=2,
            scheduling_strategy=PlacementGroupSchedulingStrategy(placement, number),
        ).remote()
        for number in range(placement.bundle_count)
    ]
    with ExitStack() as stack:
        show = stack.enter_context(progress.relayed())
        for worker in workers:
            stack.callback(ray.kill, worker)
        try:
            found = _when_started([worker.whereabouts.remote() for worker in workers], placement)
            # A host's ranks are consecutive, and in the same order each time, for its cache's sake.
            order = sorted(range(len(workers)), key=lambda number: found[number][:2])
            team, workers = [found[k] for k in order], [workers[k] for k in order]
            meeting = ray.get(workers[0].open_meeting.remote(team[0].node == team[-1].node))
            nodes = _nodes()
            for rank, (worker, at) in enumerate(zip(workers, team, strict=True)):
                cores = nodes.get(at.node, {}).get("CPU", 1)
                results.append(worker.work.remote(job, rank, team, meeting, cores))
            pending = results
            while pending:
                done, pending = ray.wait(pending, timeout=POLL_INTERVAL)
                for event in ray.get(workers[0].events.remote()):
                    show(event)
                ray.get(done)
        except RayError as error:
            raise _first_cause(results, error) from None
        return ray.get(results[0])


def _when_started(answers: list[Any], placement: PlacementGroup) -> list[Any]:
    """An actor whose host dies before it starts would wait for another host for ever."""
    while ray.wait(answers, num_returns=len(answers), timeout=1)[1]:
        if placement_group_table(placement)["state"] != "CREATED":
            raise Lost("A host was lost while the workers started.")
    return ray.get(answers)


def _first_cause(results: list[Any], seen: RayError) -> BaseException:
    """When a worker dies its peers fail too, and may be heard first."""
    if isinstance(seen, RayTaskError) and not isinstance(seen.cause, Lost | RayError):
        return seen.cause
    done = ray.wait(results, num_returns=len(results), timeout=CAUSE_TIMEOUT)[0] if results else []
    cause: BaseException = Lost("A worker died while it started.")
    for rank, result in enumerate(results):
        try:
            ray.get([result] if result in done else [])
        except RayTaskError as error:
            cause = error.cause
        except RayError:
            return Lost(f"Worker {rank} died. It may have been killed, or run out of memory.")
    return cause
