"""Runs `distgnn train` on this machine as hosts that each hold only their own shards."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import distributed

import distgnn
from distgnn import group
from distgnn.folders import cache_folder
from distgnn.store import budget
from distgnn.store.format import open_store
from distgnn.store.peers import Peers


@contextmanager
def _joined(rank: int, count: int, folder: Path) -> Iterator[None]:
    """Make this process a host with a cache of its own, as torchrun would present it."""
    cache, kernels = folder / str(rank), cache_folder() / "kernels"
    cache.mkdir()
    kernels.mkdir(exist_ok=True)
    (cache / "kernels").symlink_to(kernels)
    os.environ.update(
        TORCHELASTIC_RUN_ID="benchmark",
        RANK=str(rank),
        GROUP_RANK=str(rank),
        WORLD_SIZE=str(count),
        LOCAL_WORLD_SIZE="1",
        DISTGNN_CACHE=str(cache),
        GLOO_SOCKET_IFNAME="lo" if Path("/proc").exists() else "lo0",
    )
    # Meeting through a file opens no port, and gloo keeps to loopback.
    distributed.init_process_group("gloo", f"file://{folder}/meeting", world_size=count, rank=rank)
    yield
    distributed.destroy_process_group()


def _host(rank: int, count: int, folder: Path, options: dict[str, Any]) -> None:
    with _joined(rank, count, folder):
        manifest = open_store(Path(options["store"])).manifest
        share = budget.needed(manifest, Peers(str(rank), manifest.shard_starts).owned)
        distgnn.train(**{"device": "cpu", "memory": max(group.from_all(share)), **options})


def train(count: int, options: dict[str, Any]) -> None:
    """`options` are those of `distgnn.train`. A `memory` among them leaves room for caches."""
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_host, (count, Path(folder), options), count)
