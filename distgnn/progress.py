"""Messages and progress bars, on stderr.

A process with no terminal of its own, such as a Ray worker, sends its events to one that has:
`redirect` on one side, `show` on the other.
"""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

LOG_INTERVAL = 10.0
"""Seconds between the lines that stand in for a bar when stderr is not a terminal."""


class Event(NamedTuple):
    kind: Literal["say", "open", "advance", "close"]
    bar: int = 0
    text: str = ""
    amount: float | None = None


class _Display:
    def __init__(self) -> None:
        # Messages quote the user's text, which must not be read as markup.
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=self.console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self.open: dict[int, TaskID] = {}
        self.last_line = time.monotonic()

    def say(self, text: str) -> None:
        self.console.print(text, soft_wrap=True)
        self.last_line = time.monotonic()

    def show(self, event: Event) -> None:
        if event.kind == "say":
            self.say(event.text)
        elif event.kind == "open":
            self.open[event.bar] = self.bars.add_task(event.text, total=event.amount)
            if self.console.is_terminal:
                self.bars.start()
        elif event.kind == "advance":
            self.bars.advance(self.open[event.bar], event.amount or 0)
            if not self.console.is_terminal and time.monotonic() - self.last_line > LOG_INTERVAL:
                task = next(task for task in self.bars.tasks if task.id == self.open[event.bar])
                self.say(task.description + (f": {task.percentage:.0f}%" if task.total else ""))
        elif event.bar in self.open:  # After Ctrl-C, a relayed bar may be closed twice.
            self.bars.remove_task(self.open.pop(event.bar))
            if not self.open and self.console.is_terminal:
                self.bars.stop()


_display = _Display()
_sinks: list[Callable[[Event], None]] = [_display.show]
_bar_numbers = itertools.count(1)


def show(event: Event) -> None:
    """Pass an event to the terminal, or to where `redirect` points."""
    _sinks[-1](event)


@contextmanager
def redirect(sink: Callable[[Event], None]) -> Iterator[None]:
    """Send this process's events to `sink`."""
    _sinks.append(sink)
    try:
        yield
    finally:
        _sinks.pop()


@contextmanager
def relayed() -> Iterator[Callable[[Event], None]]:
    """Yield a `show` for another process's events. If it dies, its bars are closed for it."""
    numbers: dict[int, int] = {}

    def relay(event: Event) -> None:
        if event.kind == "open":
            numbers[event.bar] = next(_bar_numbers)
        show(event._replace(bar=numbers.get(event.bar, 0)))
        if event.kind == "close":
            del numbers[event.bar]

    try:
        yield relay
    finally:
        for number in numbers.values():
            show(Event("close", number))


def say(text: str) -> None:
    """Print a line."""
    show(Event("say", text=text))


@contextmanager
def bar(text: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Show a bar, and yield the function that advances it. With no `total` it only pulses."""
    number = next(_bar_numbers)
    show(Event("open", number, text, total))
    try:
        yield lambda amount: show(Event("advance", number, amount=amount))
    finally:
        show(Event("close", number))


def track[Item](text: str, items: Sequence[Item]) -> Iterator[Item]:
    """The `items`, under a bar."""
    with bar(text, len(items)) as advance:
        for item in items:
            yield item
            advance(1)
