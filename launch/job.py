"""What each worker is told."""

import socket
import traceback
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from distgnn.errors import RunError, UserError
from distgnn.interop.factory import Factory
from distgnn.objects import Place
from distgnn.ops import threads
from distgnn.store.format import Store, is_store
from distgnn.tasks.goal import Asked
from distgnn.training.devices import Seat
from distgnn.training.options import Hardware
from distgnn.training.run import Run

Result = dict[str, Any]


class Lost(RunError):
    """A worker or its host is gone. Unlike a mistake, this is worth another try."""


@dataclass(frozen=True)
class Job:
    """`lock` is the launcher's lock on the output, and `folder` is the run's."""

    hardware: Hardware
    store: Store
    folder: Place
    lock: Place

    def work(self, seat: Seat) -> Result:
        """Do one worker's part. Only workers pay for importing torch."""
        raise NotImplementedError

    def seat(self, host: str, neighbours: int, device: str, cores: float = 2**31) -> Seat:
        """For one of a host's `neighbours` workers, who may use so many `cores` between them."""
        share = max(1, int(min(cores, threads.available())) // neighbours)
        memory, gpu_memory = map(self.hardware.budget, ("memory", "gpu_memory"))
        return Seat(host, self.hardware.threads or share, memory, device, gpu_memory)

    def work_in_group(self, seat: Seat) -> Result:
        """`work`, with any failure as an error that can be sent and shown."""
        from torch import distributed

        rank = distributed.get_rank()
        try:
            self._check_shared(rank)
            return self.work(seat)
        except (UserError, RunError, OSError):
            raise
        except Exception as error:
            # gloo raises a plain RuntimeError, which starts with the path of its source file.
            if isinstance(error, distributed.DistError) or "/gloo/" in str(error)[:200]:
                raise Lost(f"Worker {rank} lost contact with another.") from error
            cause = f"{type(error).__name__}: {error}\n{traceback.format_exc()}"
            raise RunError(f"Worker {rank} failed: {cause}") from None

    def _check_shared(self, rank: int) -> None:
        """A path of the launcher's own disk would leave the results on some other host."""
        seen = {
            self.store.folder: is_store(self.store.folder),
            self.folder: self.folder.exists(),
            self.lock.parent: not isinstance(self.lock, Path) or self.lock.exists(),
        }
        for place, present in seen.items():
            if not present:
                raise UserError(
                    f"The host {socket.gethostname()}, of worker {rank}, does not see {place}. "
                    "Use a folder that every host mounts at one path, or an s3:// or gs:// URL."
                )


@dataclass(frozen=True)
class Training(Job):
    record: Run
    checkpoint_seconds: float
    factory: Factory | None = None

    def work(self, seat: Seat) -> Result:
        from distgnn.training import loop

        return loop.train(
            self.store, self.record, self.folder, self.checkpoint_seconds, seat, self.factory
        )


@dataclass(frozen=True)
class Prediction(Job):
    out: Place
    embeddings: bool
    factory: Factory | None
    asked: Asked

    def work(self, seat: Seat) -> Result:
        from distgnn.training import prediction

        request = prediction.Request(self.folder, self.out, self.embeddings, self.factory)
        if self.asked.around is None:
            return prediction.predict(self.store, request, self.asked, seat)
        from distgnn.partitioner.arrivals import attach

        return prediction.predict_some(partial(attach, **self.asked.around), request, seat)
