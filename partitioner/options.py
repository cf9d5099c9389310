"""The options of `partition` and `generate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from distgnn.options import option, seed_option


@dataclass(frozen=True)
class PartitionOptions:
    nodes: Path | None = option(None, "the node table: id, label, split and features")
    label: str | None = option(None, "the label column (default: label)")
    features: tuple[str, ...] | None = option(
        None, "the feature columns (default: every other numeric or vector column)"
    )
    directed: bool = option(False, "pass messages from src to dst only")
    shards: int | None = option(
        None, "files in each table (default: one for each 256 MB, at least 4)", ge=1, lt=100_000
    )
    clusters: int | None = option(
        None, "clusters over all shards (default: one for each 160 nodes)", ge=1
    )
    balance: Literal["both", "nodes"] = option(
        "both", "even out both nodes and training nodes, or nodes only, which cuts fewer edges"
    )
    seed: int = seed_option()
    overwrite: bool = option(False, "replace the store that is at --out")


@dataclass(frozen=True)
class GenerateOptions:
    scale: float = option(1.0, "the size, relative to ogbn-products", gt=0)
    seed: int = seed_option()
