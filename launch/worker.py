"""The Ray actor: one rank of a torch process group."""

import os
import socket
import tempfile
from typing import NamedTuple

import ray

from distgnn import progress
from distgnn.launch import network
from distgnn.launch.job import Job, Lost, Result
from distgnn.training import devices

Meeting = str | tuple[str, int]
"""A file's path, or an address and a port."""


class Whereabouts(NamedTuple):
    """`node` tells hosts apart, since several Ray nodes may share an address."""

    address: str
    node: str
    gpu: str | None


class Worker:
    def __init__(self) -> None:
        self._events: list[progress.Event] = []
        self._address = ray.util.get_node_ip_address()
        self._listener: int | None = None

    def whereabouts(self) -> Whereabouts:
        gpus = [str(gpu) for gpu in ray.get_gpu_ids()]
        node = ray.get_runtime_context().get_node_id()
        return Whereabouts(self._address, node, gpus[0] if gpus else None)

    def open_meeting(self, one_host: bool) -> Meeting:
        """Make the place at which the ranks find each other."""
        if one_host:
            # Torch's TCP client would ask DNS for the name of even a loopback address.
            with tempfile.TemporaryFile() as file:
                return f"/proc/{os.getpid()}/fd/{os.dup(file.fileno())}"
        # Torch's own socket would listen on every interface.
        listener = socket.create_server((self._address, 0), backlog=socket.SOMAXCONN)
        port = listener.getsockname()[1]
        self._listener = listener.detach()
        return self._address, port

    def events(self) -> list[progress.Event]:
        """The progress made since the last call."""
        return [self._events.pop(0) for _ in range(len(self._events))]

    def work(
        self, job: Job, rank: int, team: list[Whereabouts], meeting: Meeting, cores: float
    ) -> Result:
        """`team` is in the order of ranks, and `cores` are the CPUs of this worker's node."""
        me, device = team[rank], "cpu"
        neighbours = [other for other in team if other.node == me.node]
        network.use_interface_of(self._address)
        # Torch warns of every address that has no name.
        os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
        if me.gpu is not None:
            # Ray shows an actor its own GPU only, and NCCL must see all of the job's on this host.
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(str(other.gpu) for other in neighbours)
            device = f"cuda:{neighbours.index(me)}"
        import torch
        from torch import distributed

        if me.gpu is not None:
            devices.choose("cuda", len(neighbours))  # Ray counts cards that torch may not take.
            torch.cuda.set_device(device)
        try:
            store = (
                distributed.FileStore(meeting, len(team))
                if isinstance(meeting, str)
                else distributed.TCPStore(
                    *meeting, len(team), is_master=rank == 0, master_listen_fd=self._listener
                )
            )
            distributed.init_process_group(
                network.backend(device), store=store, rank=rank, world_size=len(team)
            )
        except RuntimeError as error:
            raise Lost(f"Worker {rank} could not reach the others: {error}") from None
        with progress.redirect(self._events.append if rank == 0 else lambda _: None):
            return job.work_in_group(job.seat(me.node, len(neighbours), device, cores))
