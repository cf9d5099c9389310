"""The options of `report`."""

from dataclasses import dataclass
from pathlib import Path

from distgnn.options import option


@dataclass(frozen=True)
class ReportOptions:
    store: str | Path | None = option(None, "where the run's store is, if it has moved")
    overwrite: bool = option(False, "replace the file that is at --out")
