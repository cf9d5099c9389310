"""What a worker runs on."""

import re
from itertools import takewhile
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


def usable() -> int:
    """This host's GPUs, up to the first that is too old for torch's build."""
    import torch  # A launcher needs it for nothing else.

    # `device_count` also counts cards whose driver is too old.
    if not torch.cuda.is_available():
        return 0
    built = re.findall(r"sm_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    oldest = min(((int(major), int(minor)) for major, minor in built), default=(0, 0))
    cards = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    return len(list(takewhile(lambda card: card >= oldest, cards)))


def choose(wanted: Device, workers: int, gpus: int | None = None) -> str:
    """`cpu`, or `cuda` with a GPU for each worker. `gpus` are a cluster's, or else this host's."""
    if wanted == "cpu":
        return "cpu"
    holder, gpus = ("torch can use", usable()) if gpus is None else ("the cluster has", gpus)
    if wanted == "cuda" and gpus < workers:
        raise UserError(
            f"--device cuda needs a GPU for each worker, and {holder} {gpus}, not {workers}. "
            f"Use --device cpu{', or fewer workers' if gpus else ''}."
        )
    return "cuda" if gpus >= workers else "cpu"
