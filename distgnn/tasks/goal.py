"""What a run learns, and what it is asked for later."""

from dataclasses import dataclass
from typing import Any

PAIRED = ("link", "unsupervised")
"""The tasks that learn from the edges themselves."""
MOST_EDGES = 1 << 20
"""An epoch of those draws no more."""


@dataclass(frozen=True)
class Goal:
    """The fields are the options of `train`, or None where they do not apply.

    `target` is the kind of `Labelling` as which the labels are learnt.
    """

    task: str = "node"
    target: str | None = "class"
    class_weights: str | dict[str, float] | None = None
    inductive: bool = False
    folds: int | None = None
    fold: int | None = None
    negatives: int | None = None
    held_out: tuple[float, float] | None = None
    show_targets: bool | None = None
    walk_length: int | None = None


@dataclass(frozen=True)
class Asked:
    """
    Attributes:
        about: `nodes`, `pairs`, `proposals` or `graphs`: by default all that the store has.
        hides: whether the edges that training held out stay hidden.
        around: the arguments of `arrivals.attach`, if only some nodes are wanted.
        pairs: arrays, as in `Pairs`.
        nodes, top: the stored ids that get so many proposals each.
    """

    about: str
    hides: bool = False
    around: dict[str, Any] | None = None
    pairs: tuple[Any, Any, Any] | None = None
    nodes: Any = None
    top: int = 0


def edge_draws(entries: int, directed: bool, sampled: bool) -> tuple[int, int]:
    """The edges that an epoch draws of so many stored `entries`, and the most for one step.

    A step's own edges are hidden from it, so it takes no more than a quarter of them. Unless it is
    `sampled` it takes all that are drawn in its clusters, so an epoch draws only that many.
    """
    edges = max(1, entries if directed else entries // 2)
    most = min(max(1, edges // 4), MOST_EDGES)
    return min(edges, MOST_EDGES) if sampled else most, most
