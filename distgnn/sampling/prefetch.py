"""Fetching the next batch while this one is computed."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from distgnn.meter import Meter

Item = TypeVar("Item")


def ahead(items: Iterator[Item], meter: Meter) -> Iterator[Item]:
    """The `items`, none of which is None. Another thread makes each while the last is in use."""
    pool = ThreadPoolExecutor(1)
    try:
        coming = pool.submit(next, items, None)
        while True:
            with meter.timed("waiting"):
                item = coming.result()
            if item is None:
                return
            coming = pool.submit(next, items, None)
            yield item
    finally:
        pool.shutdown(wait=False)
