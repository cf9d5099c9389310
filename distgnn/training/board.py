"""A run's metrics as an event file for TensorBoard.

Each start writes a new file from the checkpoint's history and removes the others, so nothing is
left of steps that were lost or of a run that was replaced. The library's own writer is not used,
since it cannot reach our object stores, and keeps a thread and a queue that a kill would cut short.
"""

import struct
import time
from collections.abc import Iterator
from typing import Any

from tensorboardX.proto import event_pb2
from tensorboardX.record_writer import masked_crc32c

from distgnn.folders import append, entries, write
from distgnn.objects import ObjectPath, Place

EVENTS = "events.out.tfevents."
SUFFIX = ".distgnn"
ON_DISK, IN_BUCKET = 1.0, 30.0
"""The fewest seconds between writes. To append to an object is to write all of it again."""


class Board:
    def __init__(self, folder: Place) -> None:
        for path in entries(folder):
            if path.name.startswith(EVENTS) and path.name.endswith(SUFFIX):
                path.unlink(missing_ok=True)
        # A server that is running reads a name only once, and names in their order.
        self._path = folder / f"{EVENTS}{time.time():.6f}{SUFFIX}"
        self._interval = IN_BUCKET if isinstance(folder, ObjectPath) else ON_DISK
        self._lines, self._step, self._written = 0, 0, time.monotonic()
        start = _record(time.time(), session_log={"status": "START"})
        write(self._path, _record(time.time(), file_version="brain.Event:2") + start)

    def is_due(self) -> bool:
        return time.monotonic() - self._written >= self._interval

    def show(self, history: list[dict[str, Any]], losses: list[tuple[int, float, float]]) -> None:
        """Add what is new of those, which are as in a `Position`."""
        records, when = [], time.time()
        for line in reversed(history[self._lines :]):
            # A running server drops only the points from a new one's step on. At step 0, a test
            # score therefore always replaces the one before.
            records.append(_scalars(when, 0 if "test" in line else line["epoch"], _tagged(line)))
            when -= line.get("seconds", 0) + line.get("time", {}).get("evaluation", 0)
        records.reverse()
        for step, loss, when in losses:
            if step > self._step:
                records.append(_scalars(when, step, iter([("train/step_loss", loss)])))
                self._step = step
        self._lines = len(history)
        if records:
            append(self._path, b"".join(records))
        self._written = time.monotonic()


def _tagged(line: dict[str, Any]) -> Iterator[tuple[str, float]]:
    if "test" in line:
        yield "test/epoch", line["epoch"]
        yield from ((f"test/{name}", value) for name, value in line["test"].items())
        return
    yield "train/loss", line["loss"]
    yield "time/steps", line["seconds"]
    for kind in ("valid", "time"):
        yield from ((f"{kind}/{name}", value) for name, value in line.get(kind, {}).items())
    for number, value in enumerate(line.get("smoothness", ()), 1):
        yield f"smoothness/layer_{number}", value


def _scalars(when: float, step: int, tagged: Iterator[tuple[str, float]]) -> bytes:
    values = [{"tag": tag, "simple_value": value} for tag, value in tagged]
    return _record(when, step=step, summary={"value": values})


def _record(when: float, **fields: Any) -> bytes:
    """An event as a TFRecord: its length and its bytes, each with a checksum."""
    data = event_pb2.Event(wall_time=when, **fields).SerializeToString()
    parts = struct.pack("<Q", len(data)), data
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
