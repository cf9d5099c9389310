"""The options of `train` and `predict`."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from distgnn.errors import UserError
from distgnn.interop.factory import NAME, Factory
from distgnn.nn.architecture import KINDS, USUAL
from distgnn.options import EdgeColumns, IdColumn, flag, option, seed_option
from distgnn.tasks.goal import PAIRED

Device = Literal["auto", "cpu", "cuda"]
HEADS, TOP = 4, 10
BATCH, HIDDEN = (1024, 32), (256, 64)
"""Each for most tasks, and for that of graphs."""
DROPOUT = {"node": 0.5, "edge": 0.5, "graph": 0.0, "link": 0.0, "unsupervised": 0.0}
HELD_OUT = 0.05, 0.1
LABELLED = ("node", "edge", "graph")
TASK_CHOICES = {
    **dict.fromkeys(("target", "class_weights", "folds"), LABELLED),
    **dict.fromkeys(("negatives", "held_out", "show_targets"), PAIRED),
    "score": ("link",),
    "walk_length": ("unsupervised",),
    "readout": ("graph",),
}
"""The options that only some tasks have."""
MODEL_CHOICES = ("aggregator", "self_weight", "learned", "attention", "edge_hidden")
"""Those that only some models have."""
LAYER_CHOICES = (*MODEL_CHOICES, "input_dropout", "residual", "layer_norm", "batch_norm", "jumping")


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
        # Whoever types a bare 8 does not mean 8 bytes.
        bare = isinstance(size, str) and re.fullmatch(r"[1-9]\d{0,2}|\d+\.\d+", text)
        with suppress(pydantic.ValidationError):
            if re.fullmatch(r"[\d.]+ ?[A-Za-z]*", text) and not bare:
                return max(1, pydantic.TypeAdapter(pydantic.ByteSize).validate_python(text))
        raise UserError(f"{flag(name)} should be a size such as 8GB or 512MiB; it is {size!r}.")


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
        "layers (default: as many as --fanout has, else 3, or 2 with few or no labels)",
        ge=1,
        le=256,
    )
    sampler: Literal["neighbor", "labor", "cluster", "full"] = option(
        "neighbor", "how a step's subgraph is chosen"
    )
    fanout: tuple[int, ...] | None = option(
        None,
        "neighbours for each layer, from the seeds outward; -1 takes all "
        "(default: 15,10,5,5... as far as --layers, or all in a cluster batch or of graphs)",
        min_length=1,
        max_length=256,
    )
    batch_size: int | None = option(
        None,
        "examples in a step of neighbor or labor, over all workers "
        f"(default: {BATCH[0]}, or {BATCH[1]} graphs)",
        ge=1,
    )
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
    task: Literal["node", "link", "edge", "graph", "unsupervised"] | None = option(
        None, "what to learn (default: the labels of nodes, or else of graphs or edges)"
    )
    target: Literal["class", "number"] | None = option(
        None, "learn whole numbers as classes or as amounts (default: class)"
    )
    class_weights: Any = option(None, "balanced, or the weights of labels, as in fraud=10,fine=1")
    inductive: bool = option(False, "insist on a store from `partition --inductive`")
    folds: int | None = option(None, "deal the examples into so many folds, for --fold", ge=3)
    fold: int | None = option(None, "the fold to test on; the next validates (default: 0)", ge=0)
    score: Literal["dot", "mlp"] | None = option(
        None, "of a link, from its two ends (default: dot, or mlp if edges are directed)"
    )
    negatives: int | None = option(None, "random pairs for each edge (default: 1)", ge=1, le=1000)
    held_out: tuple[float, ...] | None = option(
        None, "the shares of edges for validation and test (default: their split, or 0.05,0.1)"
    )
    show_targets: bool = option(False, "leave the edges that a step predicts among its messages")
    walk_length: int | None = option(
        None, "pair nodes up to so many random steps apart (default: 1, the edges)", ge=1, le=100
    )
    readout: Literal["sum", "mean", "attention"] | None = option(
        None, "how a graph's nodes are pooled (default: mean)"
    )
    model: Any = option(
        None,
        f"{', '.join(KINDS)}, or your own as package.module:factory "
        "(default: sage for many labelled nodes or edges, else gcn)",
    )
    aggregator: Literal["sum", "mean", "max", "symmetric"] | None = option(
        None, "how neighbours are combined (default: the model's)"
    )
    self_weight: Literal["shared", "separate"] | None = option(
        None, "whether a node's own row has the weights of its neighbours (default: the model's)"
    )
    learned: Literal["none", "before", "after", "both"] | None = option(
        None, "where a perceptron surrounds the aggregator (default: none, or for gin after)"
    )
    attention: Literal["additive", "dot", "bilinear", "mlp"] | None = option(
        None, "the score of gat; mlp is GATv2 (default: additive)"
    )
    edge_hidden: int | None = option(
        None, "the width of the edges' and graphs' states in mpnn (default: 64)", ge=1, le=65_536
    )
    hidden: int | None = option(
        None,
        f"the width, shared among the heads (default: {HIDDEN[0]}, or for graphs {HIDDEN[1]})",
        ge=1,
        le=65_536,
    )
    heads: int | None = option(None, f"attention heads of GAT (default: {HEADS})", ge=1, le=1024)
    dropout: float | None = option(
        None,
        "the share of hidden values dropped (default: 0.5 for nodes and edges, else 0)",
        ge=0,
        lt=1,
    )
    input_dropout: float | None = option(None, "the share of features dropped", gt=0, lt=1)
    residual: bool = option(False, "add each hidden layer's input to its output")
    layer_norm: bool = option(False, "apply LayerNorm in each hidden layer")
    batch_norm: bool = option(False, "apply BatchNorm, over all workers, in each hidden layer")
    jumping: Literal["concat", "max"] | None = option(
        None, "answer from every layer's output, side by side or by their maximum"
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
    precision: Literal["fp32", "bf16"] = option("fp32", "the type of activations in training")
    checkpoint_seconds: float = option(60, "the most time between checkpoints", ge=0)
    overwrite: bool = option(False, "start afresh, in place of the run that is at --out")

    def __post_init__(self) -> None:
        Hardware.__post_init__(self)
        Sampling.__post_init__(self)
        if self.model not in (None, *KINDS):
            object.__setattr__(self, "model", _factory(self.model, f"{', '.join(KINDS)} or "))
            if self.precision != "fp32":
                raise UserError("--precision bf16 is for the built-in models. Leave it out.")
        self._check_model()
        object.__setattr__(self, "class_weights", _class_weights(self.class_weights))
        if self.fold is not None and self.fold >= (self.folds or 0):
            raise UserError(
                f"--fold counts from 0, so {self.fold} needs --folds of more than that."
            )
        shares = self.held_out or HELD_OUT
        if len(shares) != 2 or not (min(shares) >= 0 and sum(shares) <= 0.5):
            raise UserError("--held-out is two shares, such as 0.05,0.1, of at most 0.5 together.")

    def _check_model(self) -> None:
        for name in MODEL_CHOICES:
            kinds = [kind for kind, usual in USUAL.items() if name in usual]
            if getattr(self, name) and (self.model or "gcn") not in kinds:
                raise UserError(f"{flag(name)} is for --model {' or '.join(kinds)}. Leave it out.")
        if self.model == "mpnn" and self.aggregator == "max":
            raise UserError("--model mpnn adds up its messages. Choose another --aggregator.")
        if self.layer_norm and self.batch_norm:
            raise UserError("Choose one of --layer-norm and --batch-norm.")
        hidden, heads = self.hidden or HIDDEN[0], self.heads or HEADS
        if self.model == "gat" and hidden % heads:
            raise UserError(
                f"--hidden {hidden} is shared among the heads, so it must be a multiple of "
                f"--heads {heads}."
            )

    @property
    def factory(self) -> Factory | None:
        return self.model if isinstance(self.model, Factory) else None


def _class_weights(given: Any) -> str | dict[str, float] | None:
    if given is None or given == "balanced":
        return given
    with suppress(ValueError, TypeError):
        pairs = [item.rsplit("=", 1) for item in str(given).split(",")]
        named = given.items() if isinstance(given, dict) else pairs
        weights = {str(label).strip(): float(weight) for label, weight in named}
        if 0 < len(weights) == len(named) and all(
            0 <= weight < math.inf for weight in weights.values()
        ):
            return weights
    raise UserError(
        "--class-weights should be `balanced`, or labels with weights from 0, each once, as in "
        f"fraud=10,fine=1; it is {given!r}."
    )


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
    embeddings: bool = option(False, "write the `embedding` of each node, or of each graph")
    store: str | Path | None = option(
        None, "another store with the same features, or the run's own if it has moved"
    )
    nodes: Path | None = option(None, "a table of new nodes, to predict only those")
    edges: Path | None = option(None, "a table of new edges, among new and stored nodes")
    ids: Any = option(None, "stored nodes to predict: ids with commas between, or a table")
    pairs: Path | None = option(None, "a table of pairs, for a run of --task link or edge")
    top: int | None = option(
        None, f"the missing edges to propose for each node (default: {TOP})", ge=1, le=10_000
    )
    all_edges: bool = option(False, "pass messages over the edges that training held out too")
    model: Any = option(None, "your own model's package.module:factory, if it has moved")
    overwrite: bool = option(False, "replace the file that is at --out")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model is not None:
            object.__setattr__(self, "model", _factory(self.model))


@dataclass(frozen=True)
class CommunityOptions(Host):
    count: int | None = option(None, "the communities to make of a run's rows", ge=1, le=10_000)
    store: str | Path | None = option(None, "as for predict")
    seed: int = seed_option()
    overwrite: bool = option(False, "replace the file that is at --out")
