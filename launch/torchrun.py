"""Workers that torchrun has started. Each runs the whole command, and the first one speaks."""

import atexit
import ipaddress
import os
import socket
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from distgnn import progress
from distgnn.errors import UserError
from distgnn.launch import network
from distgnn.launch.job import Job, Result
from distgnn.training import devices
from distgnn.training.options import Hardware


def run(hardware: Hardware, prepared: AbstractContextManager[Job | Result]) -> Result:
    """Only the first worker enters `prepared`, so only it takes the lock."""
    from distgnn import group

    workers, neighbours = int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_WORLD_SIZE"])
    if hardware.address or hardware.workers not in (1, workers):
        raise UserError(
            f"torchrun has started {workers} workers. Leave out --workers and --address."
        )
    device = _join(devices.choose(hardware.device, neighbours))
    with ExitStack() as stack:
        job: Any = None
        if group.rank():
            stack.enter_context(progress.redirect(lambda _: None))
        else:
            try:
                job = stack.enter_context(prepared)
            except UserError as error:
                job = error
        job = group.from_first(job)
        if isinstance(job, UserError):
            raise job
        if not isinstance(job, Job):
            return job
        device = "cpu" if job.hardware.device == "cpu" else device
        result = job.work_in_group(job.seat(os.environ["GROUP_RANK"], neighbours, device))
    # The others return once the first has written everything, and has let go of the lock.
    return group.from_first(result)


def _taken(choices: list[str]) -> str:
    """This worker's device. It is a GPU only if every worker has one."""
    import torch

    if "cpu" in choices:
        return "cpu"
    torch.cuda.set_device(device := f"cuda:{os.environ['LOCAL_RANK']}")
    return device


def _join(choice: str) -> str:
    """Start the process group, unless the user's script, or an earlier verb in it, has.

    Returns the device that the workers agree on.
    """
    from torch import distributed

    from distgnn import group

    if distributed.is_initialized():
        if "cpu:" not in distributed.get_backend_config():
            raise UserError(
                "The script's process group cannot send CPU tensors. Leave it to distgnn to "
                f'start one, or give it the backend "{network.backend("cuda")}".'
            )
        return _taken(group.from_all(choice))
    store, number, workers = next(distributed.rendezvous("env://"))
    # torchrun keeps its store when it restarts the workers.
    store = distributed.PrefixStore(f"distgnn{os.environ['TORCHELASTIC_RESTART_COUNT']}", store)
    # On its own host, the master's name may stand for loopback. The other hosts know better.
    store.set(f"master{number}", socket.gethostbyname(os.environ["MASTER_ADDR"]))
    seen = [store.get(f"master{other}").decode() for other in (number, *range(workers))]
    master = min(seen, key=lambda address: ipaddress.ip_address(address).is_loopback)
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((master, int(os.environ["MASTER_PORT"])))  # picks a route and sends nothing
        network.use_interface_of(probe.getsockname()[0])
    store.set(f"device{number}", choice)
    device = _taken([store.get(f"device{other}").decode() for other in range(workers)])
    distributed.init_process_group(
        network.backend(device), store=store, rank=number, world_size=workers
    )
    atexit.register(
        lambda: distributed.destroy_process_group() if distributed.is_initialized() else None
    )
    return device
