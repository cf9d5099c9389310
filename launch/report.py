"""A result, laid out for a person."""

from collections.abc import Iterator
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:,.0f}"
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value))
    return "none" if value is None else str(value)


def _rows(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        if isinstance(value, dict):
            plain = name in ("metrics", "recipe")
            yield from _rows(value, prefix if plain else f"{prefix}{name} ")
        elif not name.startswith("by_"):
            yield (prefix + name).replace("_", " "), _text(value)


def show(result: dict[str, Any]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    rows = list(_rows(result))
    width = max(len(name) for name, _ in rows)
    for name, value in rows:
        console.print(f"{name:{width}}  {value}", soft_wrap=True)
    if shards := result.get("by_shard"):
        columns = (Column(name, justify="right") for name in ("shard", *shards[0]))
        table = Table(*columns, box=box.SIMPLE_HEAD)
        for number, shard in enumerate(shards):
            table.add_row(*map(_text, (number, *shard.values())))
        console.print(table)
