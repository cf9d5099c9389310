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


def check(
    nodes: int, edges: int, plain: bool = False, weighted: bool = False, bare: bool = False
) -> None:
    """The counts may be of the part that has been read so far."""
    needed = BASE + NODE * nodes + (PLAIN_EDGE if plain else EDGE) * edges
    needed += WEIGHT * edges * weighted + STRUCTURE * nodes * bare
    if needed > (limit := budget.limit()):
        raise UserError(
            f"Partitioning {edges:,} edges needs about {decimal(needed)} or more, and this machine "
            f"allows {decimal(limit)}. "
            + ("Leave out --plain-metis." if plain else "Run `partition` on a larger one.")
        )
