"""Choosing between CPUs and GPUs."""

from distgnn.errors import UserError
from distgnn.training.options import Device


def choose(wanted: Device, workers: int) -> str:
    """`cpu`, or `cuda` with a GPU for each of this host's workers."""
    if wanted == "cpu":
        return "cpu"
    import torch  # A launcher needs it for nothing else.

    gpus = torch.cuda.device_count()
    if wanted == "cuda" and gpus < workers:
        raise UserError(
            f"--device cuda needs a GPU for each worker, so {workers}, but torch sees {gpus}. "
            "Use --device cpu, or fewer workers."
        )
    return "cuda" if gpus >= workers else "cpu"
