"""Train graph neural networks on partitioned graphs."""

import pkgutil
from typing import TYPE_CHECKING, Any

from distgnn.errors import RunError, UserError
from distgnn.launch.api import (
    communities,
    demo,
    generate,
    inspect,
    load,
    partition,
    predict,
    report,
    train,
    update,
)
from distgnn.launch.submit import JobError, job, submit

if TYPE_CHECKING:
    from distgnn.interop.adapting import adapt
    from distgnn.training.loader import Loader

__all__ = [
    "JobError",
    "Loader",
    "RunError",
    "UserError",
    "adapt",
    "communities",
    "demo",
    "generate",
    "inspect",
    "job",
    "load",
    "partition",
    "predict",
    "report",
    "submit",
    "train",
    "update",
]
_NEED_TORCH = {"adapt": "interop.adapting", "Loader": "training.loader"}


def __getattr__(name: str) -> Any:
    if name not in _NEED_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{_NEED_TORCH[name]}:{name}")
