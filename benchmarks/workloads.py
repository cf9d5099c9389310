"""What is measured, and the settings that each system may choose among."""

from dataclasses import dataclass
from typing import Any

OURS = "distgnn"
PEERS = ("dgl", "graphbolt", "pyg")
MODELS = ("gcn", "gat", "sage")
PAIRED = ("link", "unsupervised")
WARM_UP = 3

Setting = dict[str, str]


@dataclass(frozen=True)
class Work:
    """The standard recipe. `sampler` is one of distgnn's, or `inference`.

    All fields but `clusters` are options of `train`.
    """

    model: str
    sampler: str = "neighbor"
    batch_size: int = 1024
    clusters: int = 32
    layers: int = 3
    hidden: int = 256
    heads: int = 4
    dropout: float = 0.5
    lr: float = 0.003
    aggregator: str | None = None
    self_weight: str | None = None
    learned: str | None = None
    attention: str | None = None
    residual: bool = False
    layer_norm: bool = False
    batch_norm: bool = False
    jumping: str | None = None
    task: str = "node"
    target: str | None = None
    score: str | None = None
    walk_length: int | None = None
    readout: str | None = None

    @property
    def fanout(self) -> list[int]:
        """From the seeds outward."""
        if self.sampler in ("neighbor", "labor") and self.task != "graph":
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


class Workload:
    """Some `changes` to the standard recipe, for `models` unless they name one.

    `peers` are those that can be the fastest at it, and `store` is its name in `inputs`' folder.
    """

    def __init__(
        self,
        peers: tuple[str, ...] = PEERS,
        store: str = "nodes",
        models: tuple[str, ...] = MODELS,
        **changes: Any,
    ) -> None:
        self.peers, self.store, self._models, self._changes = peers, store, models, changes

    def works(self, models: list[str] | None, overrides: dict[str, Any]) -> list[Work]:
        each = [self._changes["model"]] if "model" in self._changes else models or self._models
        return [Work(**{"model": model, **self._changes, **overrides}) for model in each]


DGL, BOTH, SAGE = ("dgl",), ("dgl", "pyg"), ("sage",)
# Links and graphs have no dropout, and a step takes 32 graphs, as by default in `train`.
GRAPHS = {"task": "graph", "batch_size": 32, "dropout": 0.0}
LAYERS = {
    "sum": Workload(DGL, model="sage", aggregator="sum"),
    "max": Workload(BOTH, model="sage", aggregator="max"),
    "shared-mean": Workload(DGL, model="sage", self_weight="shared"),
    "gin": Workload(DGL, model="gin"),
    "learned-both": Workload(DGL, model="sage", learned="both"),
    "dot": Workload(DGL, model="gat", attention="dot"),
    "bilinear": Workload(DGL, model="gat", attention="bilinear"),
    "gatv2": Workload(BOTH, model="gat", attention="mlp"),
    "mpnn": Workload(BOTH, "edge-features", model="mpnn"),
    "residual-layer-norm": Workload(DGL, models=SAGE, residual=True, layer_norm=True),
    "batch-norm": Workload(DGL, models=SAGE, batch_norm=True),
    "jumping": Workload(DGL, models=SAGE, jumping="concat"),
}
TASKS = {
    "link-dot": Workload(models=SAGE, task="link", score="dot", dropout=0.0),
    "link-mlp": Workload(DGL, models=SAGE, task="link", score="mlp", dropout=0.0),
    "walks": Workload(DGL, models=SAGE, task="unsupervised", walk_length=5, dropout=0.0),
    "edge-class": Workload(DGL, "edges", SAGE, task="edge"),
    "edge-number": Workload(DGL, "edges", SAGE, task="edge", target="number"),
    "graph-sum": Workload(BOTH, "graphs", model="gin", readout="sum", **GRAPHS),
    "graph-mean": Workload(BOTH, "graphs", model="gin", readout="mean", **GRAPHS),
    "graph-attention": Workload(BOTH, "graphs", model="gin", readout="attention", **GRAPHS),
    "graph-mpnn": Workload(BOTH, "molecules", model="mpnn", readout="mean", **GRAPHS),
    "multi-label": Workload(DGL, "multi-label", SAGE),
    "regression": Workload(DGL, models=SAGE, target="number"),
    "inductive": Workload(DGL, "inductive", SAGE),
}
WORKLOADS = {
    "standard": Workload(),
    "bf16": Workload(),
    "cluster": Workload(sampler="cluster"),
    "labor": Workload(sampler="labor"),
    "inference": Workload(sampler="inference"),
    "full": Workload(sampler="full"),
    "batch-64": Workload(batch_size=64),
    "batch-8192": Workload(batch_size=8192),
    "width-64": Workload(hidden=64),
    "width-512": Workload(hidden=512),
    "layers-2": Workload(layers=2),
    "layers-4": Workload(layers=4),
    **LAYERS,
    **TASKS,
}
GROUPS = {"all-layers": LAYERS, "all-tasks": TASKS}
SETTINGS = {
    "features": ("sparse", "dense"),
    "ids": ("int64", "int32"),
    "adjacency": ("torch_sparse", "csr"),
    "heap": ("default", "kept"),
}
"""Those that the user may fix."""


def lacks(peer: str, work: Work) -> str | None:
    """Why a peer is not measured on this work."""
    whole = work.sampler != "neighbor" or work.task == "graph"
    if peer == "graphbolt" and (whole or work.model == "mpnn"):
        return "only its neighbour sampler differs from DGL, and it is given no edge features"
    if peer == "pyg" and (work.attention in ("dot", "bilinear") or work.self_weight):
        return "it has no such layer"
    return None


def choices(peer: str, work: Work, sparse: bool) -> dict[str, tuple[str, ...]]:
    """The settings to try for a peer. It starts from the first value of each."""
    found = {}
    if sparse and work.aggregator != "max":
        found["features"] = SETTINGS["features"]
    if work.sampler in ("cluster", "full"):
        found["rows"] = ("trimmed", "whole")
    if work.sampler == "inference":
        found["rows"] = ("pieces", "whole")
    if peer != "pyg":
        found["ids"] = SETTINGS["ids"]
    elif work.model not in ("gat", "mpnn"):
        found["adjacency"] = SETTINGS["adjacency"]
    return found | {"heap": SETTINGS["heap"]}
