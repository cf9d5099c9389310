"""Refuses a graph that is too large for this machine, before time is spent on it."""

from rich.filesize import decimal

from distgnn.errors import UserError
from distgnn.store import budget

BASE, NODE, EDGE = 500_000_000, 100, 20
"""Bytes at the peak: for any graph, for each node, and for each edge given."""
PLAIN_EDGE = 150
"""For each edge, if METIS gets the whole graph."""
WEIGHT, STRUCTURE = 12, 400
"""More for each edge that has a weight, and for each node of a `bare` graph, with no features."""
PAIR, MEANS, INDUCTIVE = 70, 45, 10
"""More for each edge: to sort it and draw its split, if edges are examples; to find the rows that
a stored edge stands for, if edges have features; and for the seen subgraph."""


def edge_data(width: int, pairs: bool) -> int:
    """More for each edge that has `width` features, or is among the `pairs`."""
    return 4 * width + max(MEANS * bool(width), PAIR * pairs)


def check(
    nodes: int,
    edges: int,
    plain: bool = False,
    weighted: bool = False,
    bare: bool = False,
    more: int = 0,
) -> None:
    """The counts may be of the part that has been read so far. Each edge takes `more` bytes."""
    needed = BASE + NODE * nodes + (PLAIN_EDGE if plain else EDGE) * edges
    needed += WEIGHT * edges * weighted + STRUCTURE * nodes * bare
    if (total := needed + more * edges) > (limit := budget.limit()):
        way_out = "Run `partition` on a larger one."
        if plain:
            way_out = "Leave out --plain-metis."
        elif needed + INDUCTIVE * edges <= limit:
            way_out = "Give the edges fewer features or labels, or use a larger machine."
        counts = {"nodes": nodes, "edges": edges}
        graph = " and ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        raise UserError(
            f"Partitioning {graph} needs about {decimal(total)} or more, and this machine "
            f"allows {decimal(limit)}. {way_out}"
        )
