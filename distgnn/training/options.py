"""The options of `train` and `predict`, and the defaults that depend on the graph."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from distgnn.errors import UserError
from distgnn.interop.factory import NAME, Factory
from distgnn.nn.architecture import KINDS, Architecture
from distgnn.options import EdgeColumns, IdColumn, option, seed_option

if TYPE_CHECKING:  # `--help` imports this module, and should not wait for NumPy.
    from distgnn.store.format import Manifest, Store

Device = Literal["auto", "cpu", "cuda"]
FANOUTS = (15, 10, 5)
HIDDEN, HEADS, DROPOUT = 256, 4, 0.5
FEW_LABELS = 1000
"""With fewer training nodes than this, the defaults are a shallower model and weight decay."""
MAX_CLASSES = 100_000
"""The last layer has an output for each class."""


@dataclass(frozen=True)
class Host:
    threads: int | None = option(
        None, "threads for each worker (default: an equal share of the cores)", ge=1, le=1024
    )
    memory: int | str | None = option(
        None, "what a host may spend on graph data, such as 8GB (default: half of its memory)"
    )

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
class Hardware(Host):
    """Where a job runs. None of this changes its result."""

    workers: int = option(1, "processes; more than one starts Ray", ge=1)
    device: Device = option("auto", "where the model runs; auto takes GPUs if there are enough")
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


@dataclass(frozen=True)
class Sampling:
    layers: int | None = option(
        None,
        "layers (default: as many as --fanout has, else 3, or 2 with few labels)",
        ge=1,
        le=256,
    )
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
    seed: int = seed_option()

    def __post_init__(self) -> None:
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
class LoaderOptions(Sampling, Host):
    split: Literal["train", "valid", "test", "all"] = option("train", "the seeds")
    form: Literal["blocks", "dgl", "pyg"] = option("blocks", "whose types a batch has")
    self_loops: bool = option(False, "give DGL blocks an edge from each destination to itself")
    gcn: bool = option(False, "give DGL blocks the weights of GCN as well")


@dataclass(frozen=True)
class TrainOptions(Sampling, Hardware):
    task: Literal["node"] = option("node", "what to learn: a class for each node")
    model: Any = option("gcn", "gcn, gat, sage, or your own as package.module:factory")
    hidden: int | None = option(
        None, f"the whole hidden width, shared among the heads (default: {HIDDEN})", ge=1, le=65_536
    )
    heads: int | None = option(None, f"attention heads of GAT (default: {HEADS})", ge=1, le=1024)
    dropout: float | None = option(
        None, f"the share of hidden values dropped (default: {DROPOUT})", ge=0, lt=1
    )
    residual: bool = option(False, "add each hidden layer's input to its output")
    layer_norm: bool = option(False, "apply LayerNorm in each hidden layer")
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
    precision: Literal["fp32", "bf16"] = option("fp32", "the type of activations in training")
    checkpoint_seconds: float = option(60, "the most time between checkpoints", ge=0)
    overwrite: bool = option(False, "start afresh, in place of the run that is at --out")

    def __post_init__(self) -> None:
        Hardware.__post_init__(self)
        Sampling.__post_init__(self)
        if self.model not in KINDS:
            object.__setattr__(self, "model", _factory(self.model, "gcn, gat, sage or "))
            if self.precision != "fp32":
                raise UserError("--precision bf16 is for the built-in models. Leave it out.")
        hidden, heads = self.hidden or HIDDEN, self.heads or HEADS
        if self.model == "gat" and hidden % heads:
            raise UserError(
                f"--hidden {hidden} is shared among the heads, so it must be a multiple of "
                f"--heads {heads}."
            )

    @property
    def factory(self) -> Factory | None:
        return None if self.model in KINDS else self.model


def _factory(model: Any, others: str = "") -> Factory:
    if isinstance(model, Factory):
        return model
    if not (callable(model) or (isinstance(model, str) and NAME.fullmatch(model))):
        raise UserError(
            f"--model should be {others}package.module:factory, such as models:Net for the class "
            f"Net in models.py; it is {model!r}."
        )
    return Factory.of(model)


@dataclass(frozen=True)
class PredictOptions(EdgeColumns, IdColumn, Hardware):
    embeddings: bool = option(False, "add each node's last hidden layer as `embedding`")
    store: str | Path | None = option(
        None, "another store with the same features, or the run's own if it has moved"
    )
    nodes: Path | None = option(None, "a table of new nodes, to predict only those")
    edges: Path | None = option(None, "a table of new edges, among new and stored nodes")
    ids: Any = option(None, "stored nodes to predict: ids with commas between, or a table")
    model: Any = option(None, "your own model's package.module:factory, if it has moved")
    overwrite: bool = option(False, "replace the file that is at --out")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model is not None:
            object.__setattr__(self, "model", _factory(self.model))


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


def _layers(options: Sampling, manifest: "Manifest") -> int:
    few = manifest.splits["train"] < FEW_LABELS
    return len(options.fanout or ()) or options.layers or (2 if few else 3)


def batching(
    options: Sampling, manifest: "Manifest", examples: int, layers: int = 0
) -> tuple[list[int | None], int]:
    """A recipe's `fanout` and `batch`."""
    layers, clusters = layers or _layers(options, manifest), len(manifest.cluster_sizes)
    sampled = options.sampler in ("neighbor", "labor")
    usual = (FANOUTS + FANOUTS[-1:] * layers)[:layers] if sampled else (-1,) * layers
    batch = min(options.batch_size, examples) if sampled else examples
    if options.sampler == "cluster":
        batch = min(options.clusters_per_batch or min(32, math.ceil(clusters / 2)), clusters)
    return [None if count == -1 else count for count in options.fanout or usual], batch


def _architecture(options: TrainOptions, manifest: "Manifest") -> Architecture:
    factory = options.factory
    shape = Architecture(
        kind=factory.name if factory else options.model,
        inputs=manifest.inputs,
        outputs=manifest.classes,
        layers=_layers(options, manifest),
        hidden=options.hidden or HIDDEN,
        heads=options.heads or HEADS if factory or options.model == "gat" else 1,
        dropout=DROPOUT if options.dropout is None else options.dropout,
        residual=options.residual,
        layer_norm=options.layer_norm,
    )
    if factory is None:
        return shape
    from distgnn.interop.adapting import examined

    given = {name for name in ("hidden", "heads", "dropout") if getattr(options, name) is not None}
    flags = ("residual", "layer_norm", "layers", "fanout")
    given |= {name for name in flags if getattr(options, name)}
    return examined(factory, shape, given, manifest.nodes)


def recipe(options: TrainOptions, store: "Store") -> Recipe:
    _check_trainable(store)
    manifest, train = store.manifest, store.manifest.splits["train"]
    architecture, few = _architecture(options, manifest), train < FEW_LABELS
    fanout, batch = batching(options, manifest, train, architecture.layers)
    items = len(manifest.cluster_sizes) if options.sampler == "cluster" else train
    steps = min(math.ceil(items / batch), train)
    epochs = None if options.max_steps else max(20, math.ceil(500 / steps))
    return Recipe(
        architecture=architecture,
        sampler=options.sampler,
        fanout=fanout,
        batch=batch,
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
            raise UserError(f"The store {store.folder} {fault}, and run `distgnn update`.")
