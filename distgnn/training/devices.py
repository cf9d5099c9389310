"""What a worker runs on."""

from typing import NamedTuple

from distgnn.errors import UserError
from distgnn.training.options import Device


class Seat(NamedTuple):
    """`host` names the worker's host, `memory` is that host's budget, and `device` is torch's."""

    host: str
    threads: int
    memory: int | None
    device: str
    gpu_memory: int | None = None


def choose(wanted: Device, workers: int, gpus: int | None = None) -> str:
    """`cpu`, or `cuda` with a GPU for each worker. `gpus` are a cluster's, or else this host's."""
    if wanted == "cpu":
        return "cpu"
    holder = "torch sees" if gpus is None else "the cluster has"
    if gpus is None:
        import torch  # A launcher needs it for nothing else.

        gpus = torch.cuda.device_count()
    if wanted == "cuda" and gpus < workers:
        raise UserError(
            f"--device cuda needs a GPU for each worker, and {holder} {gpus}, not {workers}. "
            f"Use --device cpu{', or fewer workers' if gpus else ''}."
        )
    return "cuda" if gpus >= workers else "cpu"
