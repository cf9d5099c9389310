"""An output folder: records that accumulate as JSON, and the means to show them."""

import argparse
import datetime
import json
import platform
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from benchmarks.environments import ROOT
from distgnn.ops import threads

Record = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, help="the folder that gathers results")
    parser.add_argument(
        "--label", help="the graph's name; say so if it is synthetic (default: the store's)"
    )


def circumstances() -> Record:
    """This machine, the date, and the commit."""
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    processor = names[0] if names else platform.machine()
    memory = psutil.virtual_memory().total / 1e9
    commit = subprocess.getoutput(f"git -C '{ROOT}' describe --always --dirty 2>/dev/null")
    return {
        "hardware": f"{processor}, {threads.available()} cores, {memory:.0f} GB",
        "date": datetime.date.today().isoformat(),
        "commit": commit,
    }


class Results:
    """`NAME.json` in a folder. A new record replaces the one that has the same `key` fields."""

    def __init__(self, folder: Path, name: str, key: Sequence[str]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path, self._key = folder / f"{name}.json", key
        self.records: list[Record] = json.loads(self.path.read_text()) if self.path.exists() else []

    def add(self, record: Record) -> None:
        latest = {tuple(each[name] for name in self._key): each for each in [*self.records, record]}
        self.records = list(latest.values())
        self.save()

    def save(self) -> None:
        staged = self.path.with_suffix(".new")
        staged.write_text(json.dumps(self.records, indent=1))
        staged.replace(self.path)

    def grouped(self, *fields: str) -> dict[tuple[Any, ...], list[Record]]:
        return grouped(self.records, *fields)

    def write_page(self, paragraphs: Iterable[str]) -> None:
        self.path.with_suffix(".md").write_text("\n\n".join(paragraphs) + "\n")

    @contextmanager
    def figure(self, title: str, size: tuple[float, float]) -> Iterator[Any]:
        from matplotlib.figure import Figure

        figure = Figure(size, layout="constrained")
        figure.suptitle(title)
        yield figure
        name = re.sub(r"\W+", "-", title.splitlines()[0].lower()).strip("-")
        figure.savefig(self.path.with_name(f"{self.path.stem}-{name}.png"), dpi=120)


def grouped(records: Iterable[Record], *fields: str) -> dict[tuple[Any, ...], list[Record]]:
    groups: dict[tuple[Any, ...], list[Record]] = {}
    for record in records:
        groups.setdefault(tuple(record[name] for name in fields), []).append(record)
    return groups


def table(rows: Sequence[dict[str, Any]]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["---"] * len(names), *([row.get(n, "") for n in names] for row in rows)]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
