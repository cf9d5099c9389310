"""A model's first weights, and those that a run has kept."""

import safetensors.torch
import torch

from distgnn.errors import UserError
from distgnn.nn.architecture import Architecture
from distgnn.nn.model import Model
from distgnn.objects import Place
from distgnn.training.run import MODEL


def new_model(architecture: Architecture, seed: int) -> Model:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Model(architecture)


def load_model(folder: Place, architecture: Architecture) -> Model:
    if not (folder / MODEL).exists():
        raise UserError(f"The run {folder} has saved no model. Let it train, or train it again.")
    model = new_model(architecture, 0)
    try:
        model.load_state_dict(safetensors.torch.load((folder / MODEL).read_bytes()))
    except (safetensors.SafetensorError, RuntimeError):
        raise UserError(f"{folder / MODEL} is damaged. Copy it again, or train again.") from None
    return model
