"""A result, laid out for a person."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from distgnn.reporting.wording import flattened, text


def show(result: dict[str, Any]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    rows = list(flattened(result))
    width = max(len(name) for name, _ in rows)
    for name, value in rows:
        console.print(f"{name:{width}}  {value}", soft_wrap=True)
    if shards := result.get("by_shard"):
        columns = (Column(name, justify="right") for name in ("shard", *shards[0]))
        table = Table(*columns, box=box.SIMPLE_HEAD)
        for number, shard in enumerate(shards):
            table.add_row(*map(text, (number, *shard.values())))
        console.print(table)
