"""Making the ranks of a process group find each other."""

import os


def torchrun_rank() -> int | None:
    """None if torchrun did not start this process."""
    return int(os.environ["RANK"]) if "TORCHELASTIC_RUN_ID" in os.environ else None


def use_interface_of(address: str) -> None:
    """gloo would take the address of the host's name, which is often 127.0.1.1.

    The user's own choice stands, except in a job that keeps to loopback.
    """
    import psutil

    names = (
        name
        for name, entries in psutil.net_if_addrs().items()
        if any(entry.address == address for entry in entries)
    )
    if name := next(names, None):
        for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            if variable not in os.environ or address == "127.0.0.1":
                os.environ[variable] = name


def backend(device: str) -> str:
    """Gradients on GPUs go by NCCL, and the graph's data always by gloo."""
    return "gloo" if device == "cpu" else "cpu:gloo,cuda:nccl"
