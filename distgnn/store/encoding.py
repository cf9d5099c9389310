"""How a column that does not hold numbers becomes features."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Encoding:
    """A feature column with no encoding holds the user's own numbers.

    Attributes:
        kind: a `date` is the days since 1970, and a `category` a 0 or 1 for each of `categories`.
            `blank` is 1 where the user's column `of` has no value. `structure` comes from edges.
    """

    kind: Literal["date", "category", "blank", "structure"]
    categories: list[str] = field(default_factory=list)
    of: str = ""
