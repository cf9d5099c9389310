"""Values as text, for the terminal and the page alike."""

from collections.abc import Iterator
from typing import Any


def text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:,.0f}"
    if isinstance(value, list | tuple):
        return ", ".join(map(text, value))
    return "none" if value is None else str(value)


def flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        if isinstance(value, dict):
            plain = name in ("metrics", "recipe")
            yield from flattened(value, prefix if plain else f"{prefix}{name} ")
        elif not name.startswith("by_"):
            yield (prefix + name).replace("_", " "), text(value)
