"""What each worker is told."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distgnn.store.format import Store
from distgnn.training.options import Recipe


@dataclass(frozen=True)
class Job:
    """`device` is `cpu` or `cuda`, and `threads` is for each worker."""

    store: Store
    recipe: Recipe
    folder: Path
    workers: int
    threads: int | None
    device: str

    def work(self) -> dict[str, Any]:
        """Do one worker's part."""
        from distgnn.training import loop  # Only workers pay for importing torch.

        return loop.train(self.store, self.recipe, self.folder, self.threads, self.device)
