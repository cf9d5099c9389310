"""How many bytes of graph data a host may hold, and how many it must."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from distgnn.store.format import Manifest

NODE_BYTES = 25
"""Every host holds these for every node: its degree, norm, label, split, and two places."""
DEFAULT_SHARE = 0.5
"""Of a host's memory. The rest is for batches, models and the processes themselves."""
_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


class Room(NamedTuple):
    """A host's budget, and the bytes of it that the graph leaves `spare`."""

    memory: int = 2**63
    spare: int = 0


UNLIMITED = Room()


def default() -> int:
    return int(DEFAULT_SHARE * limit())


def limit() -> int:
    """This host's memory, or its container's."""
    return min([psutil.virtual_memory().total, *_limits()])


def peak() -> int:
    """The most that this process has had in memory. `getrusage` would count its parent's too."""
    fields = Path("/proc/self/status").read_bytes().split()
    return 1024 * int(fields[fields.index(b"VmHWM:") + 1])


def _limits() -> list[int]:
    """Those of this process's control group and the ones above it, in version 1 or 2."""
    files = [_CGROUPS / "memory.max", _CGROUPS / "memory/memory.limit_in_bytes"]
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    limits = []
    for _, controller, name in (line.split(":", 2) for line in lines):
        if controller in ("", "memory"):
            top, own = files[bool(controller)], Path(name.lstrip("/"))
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):
                    limits.append(int((top.parent / folder / top.name).read_text()))
    return limits


def needed(manifest: Manifest, nodes: range, edges: int | None = None) -> int:
    """For owning `nodes`. Without `edges`, those of a part of a shard are estimated."""
    if edges is None:
        ends = np.cumsum([0, *(shard.edges.rows for shard in manifest.shards)])
        edges = int(np.ptp(np.interp([nodes.start, nodes.stop], manifest.shard_starts, ends)))
    features = 4 * manifest.inputs * len(nodes)
    if manifest.entries is not None:
        features = 8 * (manifest.entries + manifest.nodes)
    return NODE_BYTES * manifest.nodes + manifest.edge_bytes * edges + features
