"""Where a worker's time goes, and what it fetches."""

import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from distgnn import group

TIMES = ("sampling", "fetching", "waiting", "compute", "all_reduce")
TRAFFIC = ("remote_rows", "remote_lists", "remote_bytes", "cache_hits")


class Meter:
    """Sums of `TIMES`, in seconds, and of `TRAFFIC`. Any thread may add to them."""

    def __init__(self) -> None:
        self._sums = dict.fromkeys(TIMES + TRAFFIC, 0.0)
        self._lock, self._thread = threading.Lock(), threading.local()

    def add(self, name: str, amount: float) -> None:
        with self._lock:
            self._sums[name] += amount

    def spend(self, name: str, seconds: float) -> None:
        """Add time, and leave it out of the `timed` block around this call."""
        self.add(name, seconds)
        self._thread.spent = self._spent() + seconds

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        before = time.perf_counter() - self._spent()
        yield
        self.spend(name, time.perf_counter() - self._spent() - before)

    def take(self) -> dict[str, float]:
        """The sums since the last call."""
        with self._lock:
            sums, self._sums = self._sums, dict.fromkeys(self._sums, 0.0)
        return sums

    def _spent(self) -> float:
        return getattr(self._thread, "spent", 0.0)


def of_all(sums: dict[str, float]) -> list[dict[str, float]]:
    """Every worker's `sums`, by rank. Each fills its own row, so one all-reduce is enough."""
    values = [0.0] * len(sums) * group.size()
    values[group.share(len(values))] = sums.values()
    rows = itertools.batched(group.total(values), len(sums), strict=True)
    return [dict(zip(sums, row, strict=True)) for row in rows]
