"""A model's first weights, and those that a run has kept."""

from itertools import pairwise

import safetensors.torch
import torch
from rich.filesize import decimal
from torch import Tensor, nn

from distgnn import group
from distgnn.errors import UserError
from distgnn.interop.adapting import build
from distgnn.interop.factory import Factory
from distgnn.nn.architecture import Architecture
from distgnn.nn.heads import Headed
from distgnn.nn.model import Model
from distgnn.objects import Place
from distgnn.store import budget
from distgnn.training.run import MODEL


def new_model(architecture: Architecture, seed: int, factory: Factory | None = None) -> nn.Module:
    """`factory` makes the user's own model. Without it, that is imported by its name."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if architecture.form:
            body: nn.Module = build(factory or Factory(architecture.kind), architecture)
        else:
            body = Model(architecture)
        return Headed(body, architecture) if architecture.head else body


def check_room(shape: Architecture) -> None:
    """By the least that a model of ours has. Training holds five numbers for each weight."""
    needed = 0 if shape.form else 5 * 4 * sum(a * b for a, b in pairwise(shape.widths))
    if needed > (limit := budget.limit()):
        raise UserError(
            f"Training these weights needs {decimal(needed)} or more, and this machine allows "
            f"{decimal(limit)}. Lower --hidden or --layers."
        )


def copied(model: nn.Module) -> dict[str, Tensor]:
    """Its state, as safetensors takes it: contiguous, with no memory shared."""
    layout = torch.contiguous_format
    state = model.state_dict().items()
    return {name: value.to("cpu", copy=True, memory_format=layout) for name, value in state}


def read_weights(folder: Place) -> dict[str, Tensor]:
    if not (folder / MODEL).exists():
        raise UserError(f"The run {folder} has saved no model. Let it train, or train it again.")
    try:
        return safetensors.torch.load((folder / MODEL).read_bytes())
    except safetensors.SafetensorError:
        raise UserError(f"{folder / MODEL} is damaged. Copy it again, or train again.") from None


def fill(model: nn.Module, weights: dict[str, Tensor], folder: Place) -> None:
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise UserError(
            f"The weights in {folder} do not fit the model: {str(error).splitlines()[1].strip()} "
            "Use the model's code as it was in training, or train again."
        ) from None


def load_model(
    folder: Place, shape: Architecture, factory: Factory | None = None, together: bool = False
) -> nn.Module:
    """If all workers call this `together`, one reads, since a job may be improving the weights."""
    weights = {} if together and group.rank() else read_weights(folder)
    weights = group.from_first(weights) if together else weights
    fill(model := new_model(shape, 0, factory), weights, folder)
    return model.eval()
