"""The model that a run keeps, in memory and on disk."""

import math
import time
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from distgnn.errors import UserError
from distgnn.folders import replacing
from distgnn.nn.architecture import Architecture
from distgnn.nn.model import Model
from distgnn.training import group
from distgnn.training.run import MODEL

SAVE_INTERVAL = 2.0
"""Seconds between writes, which would otherwise take longer than a small graph's epochs."""


def new_model(architecture: Architecture, seed: int) -> Model:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Model(architecture)


def load_model(folder: Path, architecture: Architecture) -> Model:
    if not (folder / MODEL).exists():
        raise UserError(f"The run {folder} has saved no model. Let it train, or train it again.")
    model = new_model(architecture, 0)
    try:
        model.load_state_dict(safetensors.torch.load((folder / MODEL).read_bytes()))
    except (safetensors.SafetensorError, RuntimeError):
        raise UserError(f"{folder / MODEL} is damaged. Copy it again, or train again.") from None
    return model


class Kept:
    """The weights to end with, from the end of `epoch`. Only the first worker writes them."""

    def __init__(self, folder: Path) -> None:
        self.state: dict[str, Tensor] = {}
        self.epoch = 0
        self._path, self._written, self._changed = folder / MODEL, -math.inf, False

    def keep(self, model: Model, epoch: int) -> None:
        self.state = {
            name: value.to("cpu", copy=True) for name, value in model.state_dict().items()
        }
        self.epoch, self._changed = epoch, group.rank() == 0

    def save(self, interval: float = 0) -> None:
        """Write what has changed, unless the last write was within `interval` seconds."""
        if self._changed and time.monotonic() - self._written >= interval:
            with replacing(self._path) as path:
                path.write_bytes(safetensors.torch.save(self.state, {"epoch": str(self.epoch)}))
            self._written, self._changed = time.monotonic(), False
