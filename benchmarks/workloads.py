"""What is measured, and the settings that each system may choose among."""

from dataclasses import dataclass
from typing import Any

OURS = "distgnn"
PEERS = ("dgl", "graphbolt", "pyg")
MODELS = ("gcn", "gat", "sage")
WARM_UP = 3

Setting = dict[str, str]


@dataclass(frozen=True)
class Work:
    """The standard recipe. `sampler` is one of distgnn's, or `inference`."""

    model: str
    sampler: str = "neighbor"
    batch_size: int = 1024
    clusters: int = 32
    layers: int = 3
    hidden: int = 256
    heads: int = 4
    dropout: float = 0.5
    lr: float = 0.003

    @property
    def fanout(self) -> list[int]:
        """From the seeds outward."""
        if self.sampler in ("neighbor", "labor"):
            return [15, 10, *[5] * self.layers][: self.layers]
        return [-1] * self.layers


@dataclass(frozen=True)
class Job:
    """One measurement. `arrays` is the folder of what is exported for the peers."""

    system: str
    work: Work
    setting: Setting
    store: str
    arrays: str
    threads: int
    steps: int
    seconds: float


WORKLOADS: dict[str, dict[str, Any]] = {
    "standard": {},
    "bf16": {},
    "cluster": {"sampler": "cluster"},
    "labor": {"sampler": "labor"},
    "inference": {"sampler": "inference"},
    "full": {"sampler": "full"},
    "batch-64": {"batch_size": 64},
    "batch-8192": {"batch_size": 8192},
    "width-64": {"hidden": 64},
    "width-512": {"hidden": 512},
    "layers-2": {"layers": 2},
    "layers-4": {"layers": 4},
}


def choices(peer: str, work: Work, sparse: bool) -> dict[str, tuple[str, ...]]:
    """The settings to try for a peer. It starts from the first value of each."""
    found = {}
    if sparse:
        found["features"] = ("sparse", "dense")
    if work.sampler in ("cluster", "full"):
        found["rows"] = ("trimmed", "whole")
    if work.sampler == "inference":
        found["rows"] = ("pieces", "whole")
    if peer != "pyg":
        found["ids"] = ("int64", "int32")
    elif work.model != "gat":
        found["adjacency"] = ("torch_sparse", "csr")
    return found | {"heap": ("default", "kept")}
