"""What a model is built from. It is saved with the weights."""

from dataclasses import dataclass, field

KINDS = ("gcn", "gat", "sage", "gin", "mpnn")
USUAL: dict[str, dict[str, str | int]] = {
    "gcn": {"aggregator": "symmetric", "self_weight": "shared", "learned": "none"},
    "sage": {"aggregator": "mean", "self_weight": "separate", "learned": "none"},
    "gin": {"aggregator": "sum", "self_weight": "shared", "learned": "after"},
    "gat": {"attention": "additive"},
    "mpnn": {"aggregator": "mean", "edge_hidden": 64},
}
"""The choices that each kind has, with its own. The first three kinds are one layer."""
READOUTS = ("sum", "mean", "attention")


@dataclass(frozen=True)
class Architecture:
    """`hidden` is the whole width, which GAT shares among its `heads`.

    The fields that are named like options of `train` are those, or None where they do not apply.

    Attributes:
        kind: one of `KINDS`, or the name of the user's factory.
        outputs: the width of a node's row after the last layer.
        arguments: what the factory is passed, by the names of these fields.
        form: what the user's model takes: `blocks`, `dgl` or `pyg`. Empty for one of ours.
        traits: what else than its hops that model depends on: `chance`, `ids` or the `batch`.
        digest: of its printed form, by which a change to its layers is noticed.
        sum_scale: a constant factor of a `sum` over neighbours, which keeps it near the size of 1.
        dot_scale: one of the `dot` head, whose first scores would else silence the ReLUs.
        edge_inputs: the features of an edge, if its layers or its head read any.
        head: what turns nodes' rows into `answers` numbers for an example that is not one node.
            `dot`, `mlp` and `directed mlp` score links, `edge` also reads the edge's features, and
            the `READOUTS` pool a graph.
    """

    kind: str
    inputs: int
    outputs: int
    layers: int
    hidden: int
    heads: int = 1
    dropout: float = 0.0
    residual: bool = False
    layer_norm: bool = False
    arguments: dict[str, int | float] = field(default_factory=dict)
    form: str = ""
    traits: list[str] = field(default_factory=list)
    digest: str = ""
    aggregator: str | None = None
    self_weight: str | None = None
    learned: str | None = None
    attention: str | None = None
    edge_hidden: int | None = None
    input_dropout: float | None = None
    batch_norm: bool = False
    jumping: str | None = None
    sum_scale: float | None = None
    dot_scale: float | None = None
    edge_inputs: int | None = None
    head: str | None = None
    answers: int | None = None

    def __post_init__(self) -> None:
        for name, value in USUAL.get(self.kind, {}).items():
            object.__setattr__(self, name, getattr(self, name) or value)

    @property
    def widths(self) -> list[int]:
        """Of the input, and of each layer's output."""
        last = self.hidden if self.jumping else self.outputs
        return [self.inputs, *[self.hidden] * (self.layers - 1), last]

    @property
    def in_place(self) -> bool:
        """Whether a layer can read a whole table, as none can that first multiplies every row."""
        multiplies = self.attention == "mlp" or self.learned in ("before", "both")
        return not (self.form or multiplies or self.kind == "mpnn")

    @property
    def takes_padding(self) -> bool:
        """Whether all of its ops on a GPU are kernels, which pass over a block's padding."""
        plain = self.aggregator != "max" and self.attention in (None, "additive")
        in_torch = self.input_dropout or self.batch_norm or self.jumping or self.head
        return self.in_place and plain and not in_torch
