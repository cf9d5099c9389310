"""Chooses the columns of an edge table."""

import shlex
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from distgnn import progress
from distgnn.errors import UserError
from distgnn.partitioner.options import Columns, is_none
from distgnn.partitioner.sources.labels import label_columns
from distgnn.partitioner.sources.tables import Table, listing

_PAIRS = (("src", "dst"), ("source", "target"), ("from", "to"))
_ENDINGS = ("", "_id", "id", " id", "_node", "_node_id", "nodeid")


class Roles(NamedTuple):
    """`chosen` are the two ends, then the weight if there is one. `codes` are features too."""

    chosen: list[str]
    label: list[str]
    split: list[str]
    features: list[str]
    codes: list[str]
    graph: list[str]


def roles(table: Table, columns: Columns) -> Roles:
    """A column with a usual name, such as `weight`, has that role unless it is given another."""

    def named(option: str, *names: str | None, way_out: str = "") -> list[str]:
        asked = (name for name in names if name is not None and not is_none(name))
        return [table.require(name, f"Correct --{option}{way_out}.") for name in asked]

    ends = [
        None if name is None else table.require(name, f"Correct --{option}.")
        for option, name in (("src", columns.src), ("dst", columns.dst))
    ]
    weight = named("weight", columns.weight, way_out=", or give --weight none")
    label = []
    if columns.edge_label is not None and not is_none(columns.edge_label):
        label = label_columns(table, columns.edge_label, "Correct --edge-label.")
    split = named("edge-split", columns.edge_split)
    features = named("edge-features", *columns.edge_features or ())
    codes = named("edge-categories", *columns.edge_categories)
    graph, usual = named("graph", columns.graph), table.find("weight")
    chosen = _ends(table, ends, {usual, *weight, *label, *split, *features, *codes, *graph})
    if columns.weight is None and usual and usual not in (*chosen, *label, *split):
        weight = [usual]
    inputs = [*features, *(name for name in codes if name not in features)]
    # A weight may be a feature as well.
    for taken in ([*chosen, *graph, *label, *split, *others] for others in (weight, inputs)):
        if len(set(taken)) < len(taken):
            raise UserError(
                f"{table.path}: the column {max(taken, key=taken.count)!r} is given two roles. "
                "Name different ones as the ends (--src, --dst), the graph, the label, the "
                "split, and the weight or the features."
            )

    def by_default(name: str, given: object) -> list[str]:
        with suppress(UserError):  # Several columns have the name, in other letter cases.
            found = table.find(name) if given is None else None
            if found and found not in (*chosen, *weight, *graph, *label, *split, *inputs):
                return [found]
        return []

    return Roles(
        chosen + weight,
        label or by_default("label", columns.edge_label),
        split or by_default("split", columns.edge_split),
        features or by_default("features", columns.edge_features),
        codes,
        graph,
    )


def report(table: Table, columns: Columns) -> list[str]:
    """Print the choice, and return the ends and any weight."""
    found = roles(table, columns)
    chosen, used = found.chosen, {name for role in found for name in role}
    weighted = f", weighted by {chosen[2]!r}" if chosen[2:] else ""
    progress.say(f"Edges: from {chosen[0]!r} to {chosen[1]!r} of {table.path}{weighted}")
    if left_out := [name for name in table.named if name not in used]:
        progress.say(f"Edge columns left out: {listing(left_out)}")
    single = [name for name in left_out if not pa.types.is_nested(table.types[name])]
    if single and columns.weight is None and not weighted:
        first = single[0] if table.has_header else str([*table.types].index(single[0]) + 1)
        progress.say(
            f"If one of them holds weights, name it, as in --weight {shlex.quote(first)}. "
            "--edge-label and --edge-features take labels and features"
        )
    return chosen


def _ends(table: Table, named: list[str | None], others: set[str | None]) -> list[str]:
    if None not in named:
        return [*filter(None, named)]
    found = (
        [column for name in pair if (column := table.find(name + ending))]
        for ending in _ENDINGS
        for pair in _PAIRS
    )
    free = [name for name in table.named if name not in others]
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
