"""The options of `partition` and `generate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from distgnn.errors import UserError
from distgnn.options import EdgeColumns, IdColumn, option, seed_option

NONE = "none"
"""Turns off a column that would be taken by default."""


def is_none(value: str | None) -> bool:
    return (value or "").strip().lower() == NONE


def named_columns(options: object, *roles: str) -> dict[str, str]:
    """For the manifest: the column of each role that `options` name one for."""
    named = {role: getattr(options, role) for role in roles}
    return {role: name for role, name in named.items() if name and not is_none(name)}


@dataclass(frozen=True)
class NodeColumns(IdColumn):
    label: str | None = option(None, "the label column, several as a,b,c, or none (default: label)")
    unknown_label: str | None = option(
        None, "the label that means unknown, or none (default: -1, unless it is plainly a value)"
    )
    split: str | None = option(None, "the split column (default: split, or train_mask etc.)")
    features: tuple[str, ...] | None = option(
        None, "the feature columns, or none (default: every other numeric or vector column)"
    )
    add_features: tuple[str, ...] = option((), "further ones, such as dates and categories")
    categories: tuple[str, ...] = option((), "further ones whose numbers are only codes")

    def __post_init__(self) -> None:
        if self.features == ("none",):
            object.__setattr__(self, "features", ())


@dataclass(frozen=True)
class Columns(EdgeColumns, NodeColumns):
    """Of all tables."""

    edge_label: str | None = option(None, "as --label, for the edge table (default: label)")
    edge_split: str | None = option(None, "the edges' split column, or none (default: split)")
    edge_features: tuple[str, ...] | None = option(
        None, "the edges' feature columns, or none (default: the column called features)"
    )
    edge_categories: tuple[str, ...] = option((), "further ones whose numbers are only codes")
    graph: str | None = option(
        None, "the column that tells many graphs apart, or none (with --graphs: graph_id or graph)"
    )
    graphs: Path | None = option(None, "the graph table: id, label and split")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.edge_features and len(self.edge_features) == 1 and is_none(self.edge_features[0]):
            object.__setattr__(self, "edge_features", ())


@dataclass(frozen=True)
class PartitionOptions(Columns):
    nodes: Path | None = option(None, "the node table: id, label, split and features")
    directed: bool = option(False, "pass messages from src to dst only")
    inductive: bool = option(
        False, "keep validation and test nodes, and their edges, from all that training depends on"
    )
    shards: int | None = option(
        None, "files in each table (default: one for each 256 MB, at least 4)", ge=1, lt=100_000
    )
    clusters: int | None = option(
        None, "clusters over all shards (default: one for each 160 nodes)", ge=1
    )
    balance: Literal["both", "nodes"] = option(
        "both", "even out both nodes and training nodes, or nodes only, which cuts fewer edges"
    )
    plain_metis: bool = option(
        False, "give METIS a large graph whole, which takes several times the time and memory"
    )
    assignment: Path | None = option(None, "each node's cluster, computed elsewhere")
    seed: int = seed_option()
    overwrite: bool = option(False, "replace the store that is at --out")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.assignment and (self.clusters or self.plain_metis):
            raise UserError(
                "--assignment decides the clusters. Leave out --clusters and --plain-metis."
            )


@dataclass(frozen=True)
class UpdateOptions(NodeColumns):
    nodes: Path | None = option(None, "a table with ids, and new features, labels or a split")
    seed: int = seed_option()
    overwrite: bool = option(False, "replace the store that is at --out, which may be STORE")


@dataclass(frozen=True)
class GenerateOptions:
    scale: float = option(1.0, "the size, relative to ogbn-products", gt=0)
    seed: int = seed_option()
