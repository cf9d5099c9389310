"""What a section of the page is made of. Every string is plain text, which the template escapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray


class Missing(Exception):
    """Why a section is left out."""


@dataclass(frozen=True)
class Chart:
    """`key` names the colours. It is HTML, so no text of the user's reaches matplotlib."""

    title: str
    svg: Markup
    key: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True)
class Table:
    """The first cell of a row names it. `shades`, from 0 to 1, tint the others."""

    title: str
    head: Sequence[str]
    rows: Sequence[Sequence[Any]]
    shades: Sequence[Sequence[float]] = ()


type Part = Chart | Table | str


def spaced(count: int, most: int) -> NDArray[np.int64]:
    """All positions among so many, or the middles of `most` equal stretches."""
    taken = min(count, most)
    return (2 * np.arange(taken) + 1) * count // max(2 * taken, 1)
