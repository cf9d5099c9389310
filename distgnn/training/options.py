"""The options of `train` and `predict`, and the defaults that depend on the graph."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from distgnn.errors import UserError
from distgnn.nn.architecture import Architecture, Kind
from distgnn.options import option, seed_option

if TYPE_CHECKING:  # `--help` imports this module, and should not wait for NumPy.
    from distgnn.store.format import Store

Device = Literal["auto", "cpu", "cuda"]
FANOUTS = (15, 10, 5)
FEW_LABELS = 1000
"""With fewer training nodes than this, the defaults are a shallower model and weight decay."""
MAX_CLASSES = 100_000
"""The last layer has an output for each class."""


@dataclass(frozen=True)
class Hardware:
    """Where a job runs. None of this changes its result."""

    workers: int = option(1, "processes; more than one starts Ray", ge=1)
    threads: int | None = option(
        None, "threads for each worker (default: an equal share of the cores)", ge=1, le=1024
    )
    device: Device = option("auto", "where the model runs; auto takes GPUs if there are enough")
    memory: int | str | None = option(
        None, "what a host may spend on graph data, such as 8GB (default: half of its memory)"
    )
    gpu_memory: int | str | None = option(
        None, "what a GPU may spend on graph data (default: half of its free memory)"
    )
    address: str | None = option(
        None, "a running Ray cluster to join, as HOST:PORT or auto (default: this machine)"
    )
    wait: float = option(10, "seconds to wait for room on the cluster", ge=0, lt=math.inf)
    max_restarts: int = option(3, "how often the workers are rebuilt after one is lost", ge=0)

    def __post_init__(self) -> None:
        self.budget("memory")
        self.budget("gpu_memory")

    def budget(self, name: str) -> int | None:
        """That option, in bytes."""
        import pydantic

        if (size := getattr(self, name)) is None:
            return None
        # Kubernetes writes 8Gi for 8GiB.
        text = re.sub(r"(?i)i$", "iB", str(size).strip())
        with suppress(pydantic.ValidationError):
            if re.fullmatch(r"[\d.]+ ?[A-Za-z]*", text):
                return max(1, pydantic.TypeAdapter(pydantic.ByteSize).validate_python(text))
        flag = "--" + name.replace("_", "-")
        raise UserError(f"{flag} should be a size such as 8GB or 512MiB; it is {size!r}.")


@dataclass(frozen=True)
class TrainOptions(Hardware):
    task: Literal["node"] = option("node", "what to learn: a class for each node")
    model: Kind = option("gcn", "the kind of layer")
    layers: int | None = option(
        None,
        "layers (default: as many as --fanout has, else 3, or 2 with few labels)",
        ge=1,
        le=256,
    )
    hidden: int = option(256, "the whole hidden width, shared among the heads", ge=1, le=65_536)
    heads: int = option(4, "attention heads of GAT", ge=1, le=1024)
    dropout: float = option(0.5, "the share of hidden values dropped", ge=0, lt=1)
    residual: bool = option(False, "add each hidden layer's input to its output")
    layer_norm: bool = option(False, "apply LayerNorm in each hidden layer")
    sampler: Literal["neighbor", "labor", "cluster", "full"] = option(
        "neighbor", "how a step's subgraph is chosen"
    )
    fanout: tuple[int, ...] | None = option(
        None,
        "neighbours for each layer, from the seeds outward; -1 takes all "
        "(default: 15,10,5,5... as far as --layers, or all inside a cluster batch)",
        min_length=1,
    )
    batch_size: int = option(1024, "seeds in a step of neighbor or labor, over all workers", ge=1)
    clusters_per_batch: int | None = option(
        None, "clusters in a step, over all workers (default: 32, or half of a small store's)", ge=1
    )
    lr: float = option(0.003, "Adam's learning rate", gt=0, lt=math.inf)
    weight_decay: float | None = option(
        None, "L2 penalty (default: 0, or 0.0005 with few labels)", ge=0, lt=math.inf
    )
    epochs: int | None = option(
        None, "the most epochs (default: 20, or enough for 500 steps or for --max-steps)", ge=1
    )
    max_steps: int | None = option(None, "stop after this many steps", ge=1)
    patience: int | None = option(
        None,
        "stop after this many epochs with no better validation score; 0 never does "
        "(default: 5, or enough for 100 steps)",
        ge=0,
    )
    no_eval: bool = option(False, "skip validation and testing, and keep the last model")
    seed: int = seed_option()
    precision: Literal["fp32", "bf16"] = option("fp32", "the type of activations in training")
    checkpoint_seconds: float = option(60, "the most time between checkpoints", ge=0)
    overwrite: bool = option(False, "start afresh, in place of the run that is at --out")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model == "gat" and self.hidden % self.heads:
            raise UserError(
                f"--hidden {self.hidden} is shared among the heads, so it must be a multiple of "
                f"--heads {self.heads}."
            )
        if self.clusters_per_batch and self.sampler != "cluster":
            raise UserError("--clusters-per-batch has no effect without --sampler cluster. Add it.")
        if self.fanout is None:
            return
        if not all(count == -1 or 0 < count < 2**31 for count in self.fanout):
            raise UserError("Each number of --fanout must be a count from 1, or -1 for all.")
        if self.layers not in (None, len(self.fanout)):
            raise UserError(
                f"--fanout has {len(self.fanout)} numbers, but --layers is {self.layers}. "
                "Give one for each layer."
            )
        if self.sampler == "full" and set(self.fanout) != {-1}:
            raise UserError("--sampler full takes every neighbour. Leave --fanout out.")


@dataclass(frozen=True)
class PredictOptions(Hardware):
    embeddings: bool = option(False, "add each node's last hidden layer as `embedding`")
    store: str | Path | None = option(None, "where the run's store is, if it has moved")
    overwrite: bool = option(False, "replace the file that is at --out")


@dataclass(frozen=True)
class Recipe:
    """Everything that decides the trained model, with no default left open.

    Attributes:
        fanout: from the seeds outward; None takes every neighbour.
        batch: the seeds, or for the cluster sampler the clusters, in a step.
        epochs: None leaves the end to `max_steps`.
    """

    architecture: Architecture
    sampler: str
    fanout: list[int | None]
    batch: int
    lr: float
    weight_decay: float
    epochs: int | None
    max_steps: int | None
    patience: int
    evaluate: bool
    seed: int
    precision: str = "fp32"


def recipe(options: TrainOptions, store: "Store") -> Recipe:
    _check_trainable(store)
    manifest = store.manifest
    train, clusters = manifest.splits["train"], len(manifest.cluster_sizes)
    few = train < FEW_LABELS
    layers = len(options.fanout or ()) or options.layers or (2 if few else 3)
    sampled = options.sampler in ("neighbor", "labor")
    usual = (FANOUTS + FANOUTS[-1:] * layers)[:layers] if sampled else (-1,) * layers
    if options.sampler == "cluster":
        items, batch = clusters, options.clusters_per_batch or min(32, math.ceil(clusters / 2))
    else:
        items, batch = train, options.batch_size if sampled else train
    steps = min(math.ceil(items / batch), train)
    epochs = None if options.max_steps else max(20, math.ceil(500 / steps))
    return Recipe(
        architecture=Architecture(
            kind=options.model,
            inputs=manifest.inputs,
            outputs=manifest.classes,
            layers=layers,
            hidden=options.hidden,
            heads=options.heads if options.model == "gat" else 1,
            dropout=options.dropout,
            residual=options.residual,
            layer_norm=options.layer_norm,
        ),
        sampler=options.sampler,
        fanout=[None if count == -1 else count for count in options.fanout or usual],
        batch=min(batch, items),
        lr=options.lr,
        weight_decay=5e-4 * few if options.weight_decay is None else options.weight_decay,
        epochs=options.epochs or epochs,
        max_steps=options.max_steps,
        patience=max(5, math.ceil(100 / steps)) if options.patience is None else options.patience,
        evaluate=not options.no_eval,
        seed=options.seed,
        precision=options.precision,
    )


def _check_trainable(store: "Store") -> None:
    manifest = store.manifest
    faults = {
        "has no labels. Give a node table with a `label` column, or name one with --label": (
            not manifest.classes
        ),
        "has no features, not even structural ones": not manifest.features,
        "has no labelled node in the split `train`. Mark some in the `split` column": (
            not manifest.splits["train"]
        ),
        f"has {manifest.classes:,} distinct labels, past the limit of {MAX_CLASSES:,}. "
        "Name a column of classes with --label": manifest.classes > MAX_CLASSES,
    }
    for fault, present in faults.items():
        if present:
            raise UserError(f"The store {store.folder} {fault}, and partition again.")
