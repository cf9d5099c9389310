"""Options are declared once, as fields of a frozen dataclass: flag, help and config key in one."""

import dataclasses
import difflib
import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distgnn.errors import UserError


def option(default: Any, help: str, **limits: float) -> Any:
    """A field. `limits` are pydantic's: `ge`, `gt`, `le`, `lt`, `min_length`."""
    return dataclasses.field(default=default, metadata={"description": help, **limits})


def seed_option() -> Any:
    return option(0, "fixes every random choice", ge=0, lt=2**31)


@dataclasses.dataclass(frozen=True)
class IdColumn:
    id: str | None = option(None, "the node table's id column (default: id)")


@dataclasses.dataclass(frozen=True)
class EdgeColumns:
    src: str | None = option(None, "the column of each edge's start (default: src, or the first)")
    dst: str | None = option(None, "the column of each edge's end (default: dst, or the second)")
    weight: str | None = option(
        None, "the column of edge weights, or none (default: weight, if there is one)"
    )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_config(path: Path) -> dict[str, Any]:
    """The options in a TOML, JSON or YAML file."""
    import yaml

    readers: dict[str, Any] = {".toml": tomllib.loads, ".json": json.loads}
    try:
        values = readers.get(path.suffix.lower(), yaml.safe_load)(path.read_text("utf-8-sig"))
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UserError(f"The config {path} cannot be read: {error}") from None
    if not isinstance(values, dict | None):
        raise UserError(f"The config {path} must map option names to values, as in `epochs: 5`.")
    return {str(name).replace("-", "_"): value for name, value in (values or {}).items()}


def parse[Options](kind: type[Options], values: Mapping[str, Any]) -> Options:
    """Check `values` and convert them. A list may be given as text with commas."""
    import pydantic  # Slow to import, and `--help` does not need it.

    fields = {field.name: field for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    given = dict(values)
    for name, value in values.items():
        if name not in fields:
            close = difflib.get_close_matches(name, fields, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(fields)}."
            raise UserError(f"There is no option {name!r}. {hint}")
        if "tuple" in str(fields[name].type) and isinstance(value, str | int):
            given[name] = [item.strip() for item in str(value).split(",")]
        elif fields[name].type == str | None and type(value) is int:
            given[name] = str(value)  # A column's number.
    try:
        return pydantic.TypeAdapter(kind).validate_python(given)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        if isinstance(cause := first.get("ctx", {}).get("error"), UserError):
            raise cause from None
        problem = first["msg"].removeprefix("Input ")
        name = flag(str(first["loc"][0]))
        raise UserError(f"{name} {problem}; it is {first['input']!r}.") from None
