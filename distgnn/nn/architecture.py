"""What a model is built from. It is saved with the weights."""

from dataclasses import dataclass, field

KINDS = ("gcn", "gat", "sage")


@dataclass(frozen=True)
class Architecture:
    """`hidden` is the whole width, which GAT shares among its `heads`.

    Attributes:
        kind: one of `KINDS`, or the name of the user's factory.
        arguments: what that is passed, by the names of these fields.
        form: what the user's model takes: `blocks`, `dgl` or `pyg`. Empty for one of ours.
        traits: what else than its hops that model depends on: `chance`, `ids` or the `batch`.
        digest: of its printed form, by which a change to its layers is noticed.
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
