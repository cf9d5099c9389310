"""Chooses the columns of an edge table."""

import shlex

import pyarrow as pa

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.options import Columns
from distgnn.partitioner.sources import weights
from distgnn.partitioner.sources.tables import Table, listing

_PAIRS = (("src", "dst"), ("source", "target"), ("from", "to"))
_ENDINGS = ("", "_id", "id", " id", "_node", "_node_id", "nodeid")


def choose(table: Table, columns: Columns) -> list[str]:
    """The two ends, then the weight if there is one."""
    named = [
        None if name is None else table.require(name, f"Correct --{option}.")
        for option, name in (("src", columns.src), ("dst", columns.dst))
    ]
    weight = None
    if columns.weight is not None and weights.is_wanted(columns):
        weight = table.require(columns.weight, "Correct --weight, or give --weight none.")
    usual = table.find("weight")
    chosen = _ends(table, named, {weight, usual})
    if columns.weight is None and usual not in chosen:
        weight = usual
    chosen += [weight] if weight else []
    if len(set(chosen)) < len(chosen):
        raise UserError(
            f"{table.path}: the column {max(chosen, key=chosen.count)!r} is given two roles. "
            "Name a different one with each of --src, --dst and --weight."
        )
    return chosen


def report(table: Table, columns: Columns, chosen: list[str]) -> None:
    weighted = f", weighted by {chosen[2]!r}" if chosen[2:] else ""
    progress.say(f"Edges: from {chosen[0]!r} to {chosen[1]!r} of {table.path}{weighted}")
    if left_out := [name for name in table.named if name not in chosen]:
        progress.say(f"Edge columns left out: {listing(left_out)}")
    single = [name for name in left_out if not pa.types.is_nested(table.types[name])]
    if single and columns.weight is None and not weighted:
        first = single[0] if table.has_header else str([*table.types].index(single[0]) + 1)
        progress.say(f"If one of them holds weights, name it, as in --weight {shlex.quote(first)}")


def _ends(table: Table, named: list[str | None], weights: set[str | None]) -> list[str]:
    if None not in named:
        return [*filter(None, named)]
    found = (
        [column for name in pair if (column := table.find(name + ending))]
        for ending in _ENDINGS
        for pair in _PAIRS
    )
    free = [name for name in table.named if name not in weights]
    usual = next((pair for pair in found if len(pair) == 2), free[:2])
    ends = usual
    if given := named[0] or named[1]:
        is_dst = named[0] is None
        # The other end is the usual one, or else the first column that is left.
        options = [table.find("src" if is_dst else "dst"), *usual[:: 1 if is_dst else -1]]
        options = options if given in usual or usual != free[:2] else [options[0], *free]
        other = next((name for name in options if name not in (None, given)), None)
        ends = [name for name in ([other, given] if is_dst else [given, other]) if name]
    guessed = [name for name in ends if name != given]
    if len(free) > 2 and guessed[0].lower() in ("id", "edge_id"):
        raise UserError(
            f"{table.path}: cannot tell whether the column {guessed[0]!r} numbers the edges or "
            "is one of their ends. Name the two ends with --src and --dst."
        )
    if len(ends) < 2 or (
        not given
        and any(
            table.find(name) not in (None, end) for name, end in zip(_PAIRS[0], ends, strict=True)
        )
    ):
        raise UserError(
            f"{table.path} has the columns {listing([*map(repr, table.types)])}, and an edge needs "
            "two ends. Name them with --src and --dst; in CSV, put a comma or tab between them."
        )
    return ends
