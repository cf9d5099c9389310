"""Finds the function or class that makes the user's model, and the arguments that it takes."""

import copy
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from distgnn.errors import UserError

NAME = re.compile(r"\w[\w.]*:\w[\w.]*")
_SIZE, _COUNT = "(channels|feats?|features|size|dim)", "(num_|n_?)"
ROLES = {
    "inputs": rf"inputs?|in(put)?_?{_SIZE}|{_COUNT}(node_)?(feats?|features)",
    "outputs": rf"outputs?|out(put)?_?{_SIZE}|{_COUNT}?class(es)?",
    "hidden": rf"{_COUNT}?hid(den)?(_?{_SIZE})?|h_feats",
    "layers": rf"{_COUNT}?layers",
    "heads": rf"{_COUNT}?heads",
    "dropout": r"dropout(_rate)?",
    "nodes": rf"{_COUNT}nodes",
}
"""What parameters are called in the examples of DGL and PyG."""


@dataclass(frozen=True)
class Factory:
    """`name` is `module:name`. `code` stands in for it where the user gave a Python object.

    `folder` is searched for modules too, as `python -m` would.
    """

    name: str
    code: Callable[..., Any] | bytes | None = None
    folder: str = field(default_factory=lambda: str(Path.cwd()))

    @classmethod
    def of(cls, given: Any) -> Self:
        if isinstance(given, str):
            return cls(given)
        if hasattr(given, "state_dict") and not isinstance(given, type):
            return cls(f"<{type(given).__qualname__}>", lambda: copy.deepcopy(given))
        name = getattr(given, "__qualname__", f"<{type(given).__qualname__}>")
        return cls(f"{getattr(given, '__module__', '')}:{name}", given)

    def __reduce__(self) -> tuple[Any, ...]:
        """Workers get lambdas and a script's own classes too. Only they unpack the code."""
        import cloudpickle

        code = cloudpickle.dumps(self.code) if callable(self.code) else self.code
        return type(self), (self.name, code, self.folder)

    def resolve(self) -> Callable[..., Any]:
        import cloudpickle
        import torch

        # PyG 2.8 calls this when it is imported, and torch 2.16 lacks it.
        vars(torch.jit).setdefault("script", lambda function: function)
        if self.folder not in sys.path:
            sys.path.insert(0, self.folder)
        if callable(self.code):
            return self.code
        if ".py:" in self.name:
            raise UserError(f"--model names a module, not a file. Leave .py out of {self.name}.")
        if self.code is None and not NAME.fullmatch(self.name):
            raise UserError(
                f"The model {self.name} has no name by which to import it. Give it again, as "
                "`model=` in Python or as --model module:factory."
            )
        try:
            found = cloudpickle.loads(self.code) if self.code else pkgutil.resolve_name(self.name)
        except (ImportError, AttributeError) as error:
            raise UserError(
                f"The model {self.name} cannot be imported: {error}. Run this in the folder of "
                "its module, or put that on PYTHONPATH. If it has moved, or for `submit` to ship "
                "it, name it with --model."
            ) from None
        if not callable(found):
            raise UserError(f"{self.name} must be a function or class that makes a model.")
        return Factory.of(found).resolve()

    def parameters(self, given: Collection[str]) -> dict[str, str]:
        """The parameter for each role that is to be passed. A default yields only to `given`."""
        parameters = inspect.signature(self.resolve()).parameters.values()
        roles: dict[str, str] = {}
        unknown = []
        for each in parameters:
            role = next((role for role in ROLES if re.fullmatch(ROLES[role], each.name)), None)
            required = each.default is each.empty and each.kind != each.VAR_POSITIONAL
            if role and (required or role in {"inputs", "outputs", "nodes", *given}):
                roles[role] = each.name
            elif required and each.kind != each.VAR_KEYWORD:
                unknown.append(each.name)
        for role, place in (("inputs", 0), ("outputs", -1)):
            if role not in roles and unknown:
                roles[role] = unknown.pop(place)
        if unknown:
            raise UserError(
                f"{self.name} needs the argument {unknown[0]!r}. Give it a default, or write a "
                "function of `(inputs, outputs)` that makes the model, and name that."
            )
        return roles
