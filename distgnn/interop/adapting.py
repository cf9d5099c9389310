"""Chooses the adapter for a module, and finds out how many hops the module reads."""

import hashlib
import inspect
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import nn

from distgnn import progress
from distgnn.errors import UserError
from distgnn.interop.adapter import DEEPEST, Adapter
from distgnn.interop.factory import Factory
from distgnn.nn.architecture import Architecture
from distgnn.options import flag

TRAITS = {
    "chance": "It draws random numbers in evaluation too. Is `training=self.training` missing?",
    "ids": "It reads stored ids, so it can predict only the nodes of this store",
    "batch": (
        "Its output depends on the whole batch, as when it counts degrees or normalises over "
        "nodes. Training sees batches, and evaluation and `predict` take the whole graph"
    ),
}


def adapt(module: nn.Module, inputs: int) -> Adapter:
    """A DGL or PyG `module` as a model of our blocks. It shares the module's weights.

    Stock GCN layers then use the degrees of the whole graph, not those of the sample.
    """
    if not isinstance(module, nn.Module):
        raise UserError(f"`adapt` takes a torch.nn.Module, not a {type(module).__name__}.")
    with _blamed(type(module).__name__), torch.no_grad():
        model = _adapter(module, inputs)
        with model.mode(training=False):
            model.hops = model.depths(None)
    return model


def _adapter(module: nn.Module, inputs: int, form: str | None = None) -> Adapter:
    match form or _form(module, inputs):
        case "dgl":
            from distgnn.interop.with_dgl import DGLAdapter

            return DGLAdapter(module, inputs)
        case "pyg":
            from distgnn.interop.with_pyg import PyGAdapter

            return PyGAdapter(module, inputs)
    return Adapter(module, inputs)


def _form(module: nn.Module, inputs: int) -> str:
    names = list(inspect.signature(module.forward).parameters)
    kinds = {kind.__module__ for part in module.modules() for kind in type(part).__mro__}
    if "edge_index" in names or "torch_geometric.nn.conv.message_passing" in kinds:
        return "pyg"
    if any(kind.startswith("dgl.") for kind in kinds):
        return "dgl"
    if "dgl" in sys.modules:
        # Layers that are written with `update_all` show only when they run.
        ours = Adapter(module, inputs)
        try:
            with torch.no_grad(), ours.mode(training=False):
                ours.depths(None)
        except AttributeError:
            return "dgl"
        except Exception:
            pass
    return "blocks"


def build(factory: Factory, shape: Architecture) -> Adapter:
    """With every weight in place, those of lazy layers too."""
    with _blamed(factory.name):
        model = _made(factory, shape)
        with torch.no_grad(), model.mode(training=False):
            model.call(*model.trial(shape.layers))
    if _digest(model) != shape.digest:
        progress.say(f"The layers of {factory.name} are not as they were in training")
    return model


def examined(factory: Factory, shape: Architecture, given: set[str], nodes: int) -> Architecture:
    """`shape`, with the factory's arguments and all that a trial shows of its model.

    `given` are the options that the user chose.
    """
    if shape.layers > DEEPEST:
        raise UserError(f"A model of your own may read at most {DEEPEST} hops. Lower --layers.")
    roles = factory.parameters(given | {"layers"} if "fanout" in given else given)
    if unused := given - roles.keys() - {"layers", "fanout"}:
        raise UserError(f"{factory.name} has no parameter for {flag(min(unused))}. Leave that out.")
    values = vars(shape) | {"nodes": nodes}
    shape = replace(shape, arguments={role: values[role] for role in roles})
    with _blamed(factory.name), torch.random.fork_rng([]), torch.no_grad():
        model = _made(factory, shape).eval()
        depths = model.depths(shape.outputs)
        if not any(weights.requires_grad for weights in model.parameters()):
            raise UserError("it has no weights to train")
        hops = shape.layers if shape.layers in depths else depths[0]
        traits = model.traits(hops)
    # A PyG model runs on any subgraph, and one of ten hops would be the whole graph.
    shallow = "fanout" in given and model.form == "pyg" and shape.layers < hops
    if hops != shape.layers and given & {"layers", "fanout"} and not shallow:
        raise UserError(
            f"The model {factory.name} reads {hops} hops, but --fanout or --layers says "
            f"{shape.layers}. Give --fanout one number for each hop."
        )
    form = {"blocks": "our blocks", "dgl": "DGL blocks", "pyg": "PyG's x and edge_index"}
    made = ", ".join(f"{roles[role]}={value}" for role, value in shape.arguments.items())
    progress.say(
        f"Model: {factory.name}({made}), on {form[model.form]}, {hops} hops"
        + f", of which training samples {shape.layers}" * shallow
    )
    for trait in traits:
        progress.say(TRAITS[trait])
    return replace(shape, layers=hops, form=model.form, traits=traits, digest=_digest(model))


def _digest(model: Adapter) -> str:
    return hashlib.sha256(re.sub(r"0x\w+", "", repr(model.module)).encode()).hexdigest()[:8]


def _made(factory: Factory, shape: Architecture) -> Adapter:
    values, roles = vars(shape) | shape.arguments, factory.parameters(shape.arguments)
    module = factory.resolve()(**{name: values[role] for role, name in roles.items()})
    if not isinstance(module, nn.Module):
        raise UserError(f"it makes a {type(module).__name__}, not a torch.nn.Module")
    return _adapter(module, shape.inputs, shape.form or None)


@contextmanager
def _blamed(name: str) -> Iterator[None]:
    """Report a failure in the user's code as one message, with the last line of theirs."""
    try:
        yield
    except UserError as error:
        if f"model {name}" in str(error):
            raise
        raise UserError(f"The model {name} does not fit: {error}.") from None
    except Exception as error:
        frames = reversed(traceback.extract_tb(error.__traceback__))
        theirs = (f for f in frames if not re.search(r"site-packages|/interop/|^<", f.filename))
        place = next((f" ({f.filename}, line {f.lineno})" for f in theirs), "")
        raise UserError(
            f"The model {name} fails on a small trial graph{place}: "
            f"{type(error).__name__}: {error}. It is called with (blocks, x) or, if it is PyG's, "
            "with (x, edge_index), and with a batch's rows only."
        ) from error
