"""What a model is built from. It is saved with the weights."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["gcn", "gat", "sage"]


@dataclass(frozen=True)
class Architecture:
    """`hidden` is the whole width, which GAT shares among its `heads`."""

    kind: Kind
    inputs: int
    outputs: int
    layers: int
    hidden: int
    heads: int = 1
    dropout: float = 0.0
    residual: bool = False
    layer_norm: bool = False
