"""From the options of `train` to a recipe, with the defaults that depend on the store."""

import math
from dataclasses import dataclass, replace

from distgnn import progress
from distgnn.errors import UserError
from distgnn.nn.architecture import Architecture
from distgnn.options import flag
from distgnn.store.format import Manifest, Store
from distgnn.tasks.goal import PAIRED, Goal, edge_draws
from distgnn.training.options import (
    BATCH,
    DROPOUT,
    HEADS,
    HELD_OUT,
    HIDDEN,
    LAYER_CHOICES,
    TASK_CHOICES,
    Sampling,
    TrainOptions,
)

SAMPLED = ("neighbor", "labor")
FANOUTS = (15, 10, 5)
FEW_LABELS = 1000
"""With fewer training nodes than this, the defaults are a smaller model and weight decay."""
MAX_CLASSES = 100_000
"""The last layer has an output for each class."""
_LABELS = {
    "node": "Give a node table with a `label` column, or name one with --label",
    "edge": "Name their column with --edge-label",
    "graph": "Partition a TU or OGB folder, or give --graphs with a `label` column",
}


@dataclass(frozen=True)
class Recipe:
    """Everything that decides the trained model, with no default left open.

    Attributes:
        fanout: from the seeds outward; None takes every neighbour.
        batch: the examples, or for the cluster sampler the clusters, in a step.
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
    goal: Goal = Goal()


def depth(options: Sampling, examples: int) -> int:
    return len(options.fanout or ()) or options.layers or (2 if examples < FEW_LABELS else 3)


def batching(
    options: Sampling, manifest: Manifest, examples: int, layers: int, task: str = "node"
) -> tuple[list[int | None], int]:
    """A recipe's `fanout` and `batch`. A step takes at most `examples`."""
    clusters, sampled = len(manifest.cluster_sizes), options.sampler in SAMPLED
    whole = task == "graph" or not sampled
    usual = (-1,) * layers if whole else (FANOUTS + FANOUTS[-1:] * layers)[:layers]
    batch = min(options.batch_size or BATCH[task == "graph"], examples) if sampled else examples
    if options.sampler == "cluster":
        batch = min(options.clusters_per_batch or min(32, math.ceil(clusters / 2)), clusters)
    return [None if count == -1 else count for count in options.fanout or usual], batch


def recipe(options: TrainOptions, store: Store) -> Recipe:
    manifest = store.manifest
    goal, examples, outputs = _goal(options, store)
    most, layers = examples, depth(options, FEW_LABELS if goal.task == "graph" else examples)
    if goal.task in PAIRED:
        examples, most = edge_draws(manifest.seen[1], manifest.directed, options.sampler in SAMPLED)
        layers = depth(options, 0)
    if options.model is None:
        # Weights of its own for a node's row pay once there are labels enough to fit them.
        many = goal.task in ("node", "edge") and examples >= FEW_LABELS
        options = replace(options, model="sage" if many else "gcn")
    architecture = _architecture(options, manifest, goal, outputs, layers)
    fanout, batch = batching(options, manifest, most, architecture.layers, goal.task)
    items = len(manifest.cluster_sizes) if options.sampler == "cluster" else examples
    steps = min(math.ceil(items / batch), examples)
    epochs = None if options.max_steps else max(20, math.ceil(500 / steps))
    few = goal.task == "node" and examples < FEW_LABELS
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
        goal=goal,
    )


def _goal(options: TrainOptions, store: Store) -> tuple[Goal, int, int]:
    """Also the labelled training examples, and the outputs for each."""
    manifest, inductive = store.manifest, store.manifest.cluster_seen is not None
    levels = [level for level in ("node", "graph", "edge") if manifest.labelled(level)[0]]
    task: str = options.task or (levels[0] if levels else "node")
    if not options.task and task != "node":
        progress.say(f"The labels are those of {task}s, so this is --task {task}")
    for name, tasks in TASK_CHOICES.items():
        if task not in tasks and getattr(options, name) not in (None, False):
            raise UserError(f"{flag(name)} is for --task {' or '.join(tasks)}, not {task}.")
    if not manifest.features:
        raise UserError(f"The store {store.folder} has no features. Run `distgnn update`.")
    if options.inductive and not inductive:
        raise UserError(
            f"The clusters and the scaling of {store.folder} depend on every node. "
            "Partition the graph with --inductive."
        )
    if options.folds and inductive:
        raise UserError("An inductive store is made for one split. Leave out --folds.")
    if task in PAIRED:
        return _paired(options, store, Goal(task, None, inductive=inductive)), 0, 1
    labelling, splits = manifest.labelled(task)
    again = "`distgnn update`" if task == "node" else "`distgnn partition`"
    if labelling is None:
        raise UserError(
            f"The store {store.folder} has no labels for {task}s. {_LABELS[task]}, and run "
            f"{again}. Or learn from the edges, with --task link or unsupervised."
        )
    target, outputs = labelling.kind, labelling.outputs
    if options.target == "number" and target == "class":
        target, outputs = "number", 1
    amounts = target in ("number", "numbers")
    if options.target and amounts != (options.target == "number"):
        raise UserError(f"The labels are of the kind `{target}`. Leave out --target.")
    if amounts and options.class_weights:
        raise UserError("Numbers have no classes. Leave out --class-weights.")
    if outputs > MAX_CLASSES:
        raise UserError(
            f"The store {store.folder} has {outputs:,} distinct labels, past the limit of "
            f"{MAX_CLASSES:,}. Use --target number, or name a column of classes and run {again}."
        )
    folds, examples = options.folds, splits["train"]
    if folds:
        examples = max(1, sum(splits.values()) * (folds - 2) // folds)
    if not examples or not outputs:
        raise UserError(
            f"The store {store.folder} has no labelled {task} in the split `train`. "
            f"Mark some in the `split` column, and run {again}."
        )
    fold = folds and (options.fold or 0)
    return Goal(task, target, options.class_weights, inductive, folds, fold), examples, outputs


def _paired(options: TrainOptions, store: Store, goal: Goal) -> Goal:
    if not store.manifest.edges:
        raise UserError(f"--task {goal.task} learns from edges, and {store.folder} has none.")
    table = store.manifest.examples.get("edge")
    given = goal.task == "link" and table is not None and not table.drawn
    valid, test = options.held_out or (HELD_OUT[0], HELD_OUT[1] * (goal.task == "link"))
    return replace(
        goal,
        negatives=options.negatives or 1,
        held_out=None if given and not options.held_out else (valid, test),
        show_targets=options.show_targets,
        walk_length=(options.walk_length or 1) if goal.task == "unsupervised" else None,
    )


def _head(options: TrainOptions, manifest: Manifest, task: str) -> str | None:
    if task == "link" and (options.score or ("mlp" if manifest.directed else "dot")) == "mlp":
        return "directed mlp" if manifest.directed else "mlp"
    return {"node": None, "edge": "edge", "graph": options.readout or "mean"}.get(task, "dot")


def _architecture(
    options: TrainOptions, manifest: Manifest, goal: Goal, outputs: int, layers: int
) -> Architecture:
    factory, head = options.factory, _head(options, manifest, goal.task)
    hidden, described = options.hidden or HIDDEN[goal.task == "graph"], manifest.edge_features
    reads_edges = options.model == "mpnn" or goal.task == "edge"
    if described and not reads_edges:
        progress.say("The features of edges are not used. --model mpnn reads them")
    dropout = DROPOUT[goal.task]
    if options.residual and layers > 3:
        # Dropout also thins what the links carry, so all layers share as much as two would have.
        dropout = round(1 - (1 - dropout) ** (2 / (layers - 1)), 3)
    shape = Architecture(
        kind=factory.name if factory else options.model,
        inputs=manifest.inputs,
        outputs=hidden if head else outputs,
        layers=layers,
        hidden=hidden,
        heads=options.heads or HEADS if factory or options.model == "gat" else 1,
        dropout=dropout if options.dropout is None else options.dropout,
        edge_inputs=described.inputs if described and reads_edges else None,
        head=head,
        answers=outputs if head else None,
        **{name: getattr(options, name) for name in LAYER_CHOICES},
    )
    if goal.task == "graph" and shape.kind == "mpnn":
        # In a small graph a count of neighbours is worth knowing, and cannot grow out of hand.
        shape = replace(shape, aggregator=options.aggregator or "sum")
    if shape.aggregator == "sum":
        nodes, edges = manifest.seen
        shape = replace(shape, sum_scale=0.5 ** math.floor(math.log2(max(edges / nodes, 1))))
    if head == "dot":
        # Over about the length of a row of features, to which a whole bag of words adds 1.
        bag = len(manifest.scaling.bag)
        shape = replace(shape, dot_scale=(manifest.inputs - bag + bool(bag)) ** -0.5)
    if manifest.entries is not None and shape.aggregator == "max" and shape.in_place:
        raise UserError("These features are too wide for --aggregator max. Add --learned before.")
    if factory is None:
        return shape
    from distgnn.interop.adapting import examined

    given = {name for name in ("hidden", "heads", "dropout") if getattr(options, name) is not None}
    given |= {name for name in (*LAYER_CHOICES, "layers", "fanout") if getattr(options, name)}
    return examined(factory, shape, given, manifest.nodes)
