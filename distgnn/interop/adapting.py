"""Chooses the adapter for a module, and finds out how many hops the module reads."""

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
from distgnn.interop.adapter import Adapter
from distgnn.interop.factory import Factory
from distgnn.nn.architecture import Architecture
from distgnn.options import flag


def adapt(module: nn.Module, inputs: int, form: str | None = None) -> Adapter:
    """A DGL or PyG `module` as a model of our blocks. It shares the module's weights.

    Stock GCN layers then use the degrees of the whole graph, not those of the sample.
    """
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
                ours.depths(0)
        except AttributeError:
            return "dgl"
        except Exception:
            pass
    return "blocks"


def build(factory: Factory, shape: Architecture) -> Adapter:
    """With every weight in place, those of lazy layers too."""
    with _blamed(factory):
        model = _made(factory, shape)
        with torch.no_grad(), model.mode(training=False):
            model.call(*model.trial(shape.layers))
    return model


def examined(factory: Factory, shape: Architecture, given: set[str]) -> Architecture:
    """`shape`, with the factory's arguments and its model's form and depth.

    `given` are the options that the user chose.
    """
    roles = factory.parameters(given)
    if unused := given - roles.keys() - {"layers"}:
        raise UserError(f"{factory.name} has no parameter for {flag(min(unused))}. Leave that out.")
    shape = replace(shape, arguments={role: getattr(shape, role) for role in roles})
    with _blamed(factory), torch.random.fork_rng([]), torch.no_grad():
        model = _made(factory, shape).eval()
        depths = model.depths(shape.outputs)
        if not any(weights.requires_grad for weights in model.parameters()):
            raise UserError("it has no weights to train")
    if shape.layers not in depths:
        if "layers" in given:
            raise UserError(
                f"The model {factory.name} reads {depths[0]} hops, but --fanout or --layers says "
                f"{shape.layers}. Give --fanout one number for each hop."
            )
        shape = replace(shape, layers=depths[0])
    form = {"blocks": "our blocks", "dgl": "DGL blocks", "pyg": "PyG's x and edge_index"}[
        model.form
    ]
    made = ", ".join(f"{roles[role]}={value}" for role, value in shape.arguments.items())
    progress.say(f"Model: {factory.name}({made}), on {form}, {shape.layers} hops")
    if model.caveat:
        progress.say(model.caveat)
    return replace(shape, form=model.form)


def _made(factory: Factory, shape: Architecture) -> Adapter:
    values, roles = vars(shape) | shape.arguments, factory.parameters(shape.arguments)
    module = factory.resolve()(**{name: values[role] for role, name in roles.items()})
    if not isinstance(module, nn.Module):
        raise UserError(f"it makes a {type(module).__name__}, not a torch.nn.Module")
    return adapt(module, shape.inputs, shape.form or None)


@contextmanager
def _blamed(factory: Factory) -> Iterator[None]:
    """Report a failure in the user's code as one message, with the last line of theirs."""
    try:
        yield
    except UserError as error:
        if factory.name in str(error):
            raise
        raise UserError(f"The model {factory.name} does not fit: {error}.") from None
    except Exception as error:
        frames = reversed(traceback.extract_tb(error.__traceback__))
        theirs = (f for f in frames if not re.search(r"site-packages|/interop/|^<", f.filename))
        place = next((f" ({f.filename}, line {f.lineno})" for f in theirs), "")
        raise UserError(
            f"The model {factory.name} fails on a small trial graph{place}: "
            f"{type(error).__name__}: {error}. Its forward must take (blocks, x), as in DGL, or "
            "(x, edge_index), as in PyG."
        ) from error
