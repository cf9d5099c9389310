"""Runs a job on Ray actors, one for each rank of a torch process group."""

import os
import socket
import traceback
from typing import Any

import psutil
import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from distgnn import progress
from distgnn.errors import RunError, UserError
from distgnn.launch.job import Job

PLACEMENT_TIMEOUT = 60.0
POLL_INTERVAL = 0.25
CAUSE_TIMEOUT = 3.0
"""Seconds to wait for the cause, when a worker reports only that it lost a peer."""


class Worker:
    def __init__(self) -> None:
        self._events: list[progress.Event] = []
        self._address = ray.util.get_node_ip_address()
        self._listener: int | None = None

    def listen(self) -> tuple[str, int]:
        """Open the socket at which the ranks meet. Torch's own would listen on every interface."""
        listener = socket.create_server((self._address, 0), backlog=socket.SOMAXCONN)
        port = listener.getsockname()[1]
        self._listener = listener.detach()
        return self._address, port

    def events(self) -> list[progress.Event]:
        """The progress made since the last call."""
        return [self._events.pop(0) for _ in range(len(self._events))]

    def gpu(self) -> str:
        return str(ray.get_gpu_ids()[0])

    def work(
        self, job: Job, rank: int, meeting: tuple[str, int], gpus: list[str]
    ) -> dict[str, Any]:
        # gloo would use whatever address the host's name resolves to.
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = next(
            name
            for name, addresses in psutil.net_if_addrs().items()
            if any(entry.address == self._address for entry in addresses)
        )
        if gpus:
            # Ray shows an actor its own GPU only, and NCCL must see all of the job's.
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        import torch
        from torch import distributed

        if gpus:
            torch.cuda.set_device(rank)
        store = distributed.TCPStore(
            *meeting, job.workers, is_master=rank == 0, master_listen_fd=self._listener
        )
        backend = "cpu:gloo,cuda:nccl" if gpus else "gloo"
        distributed.init_process_group(backend, store=store, rank=rank, world_size=job.workers)
        with progress.redirect(self._events.append if rank == 0 else lambda _: None):
            try:
                return job.work()
            except (UserError, RunError, OSError):
                raise
            except Exception as error:
                cause = f"{type(error).__name__}: {error}\n{traceback.format_exc()}"
                raise RunError(f"Worker {rank} failed: {cause}") from None


def train(job: Job) -> dict[str, Any]:
    """Run `job` on the Ray that this process has joined, and return the first worker's result."""
    gpus = int(job.device == "cuda")
    placement = placement_group([{"CPU": 1, "GPU": gpus}] * job.workers, strategy="STRICT_PACK")
    try:
        ray.get(placement.ready(), timeout=PLACEMENT_TIMEOUT)
    except GetTimeoutError:
        raise RunError(
            f"Ray found no room for {job.workers} workers. Free: {ray.available_resources()}."
        ) from None
    actor: Any = ray.remote(Worker).options(
        num_cpus=1,
        num_gpus=gpus,
        max_concurrency=2,
        scheduling_strategy=PlacementGroupSchedulingStrategy(placement),
    )
    workers = [actor.remote() for _ in range(job.workers)]
    meeting = ray.get(workers[0].listen.remote())
    cards = ray.get([worker.gpu.remote() for worker in workers]) if gpus else []
    results = [worker.work.remote(job, rank, meeting, cards) for rank, worker in enumerate(workers)]
    pending = results
    try:
        while pending:
            done, pending = ray.wait(pending, timeout=POLL_INTERVAL)
            for event in ray.get(workers[0].events.remote()):
                progress.show(event)
            ray.get(done)
    except RayError as error:
        raise _first_cause(results, error) from None
    return ray.get(results[0])


def _first_cause(results: list[Any], seen: RayError) -> Exception:
    """When a worker dies its peers fail too, and may be heard first."""
    done, _ = ray.wait(results, num_returns=len(results), timeout=CAUSE_TIMEOUT)
    causes: list[Exception] = []
    for rank, result in enumerate(results):
        try:
            ray.get([result] if result in done else [])
        except RayTaskError as error:
            causes.append(error.cause)
        except RayError:
            return RunError(f"Worker {rank} died. It may have been killed, or run out of memory.")
    return min(causes, key=lambda cause: "gloo" in str(cause).lower(), default=RunError(str(seen)))
