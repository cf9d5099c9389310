"""What a model's inputs are made of, as it was fitted when a store was written."""

from dataclasses import dataclass, field

import numpy as np

from distgnn.errors import UserError
from distgnn.store.encoding import Encoding
from distgnn.store.scaling import Scaling


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """A manifest and a run each have these.

    Attributes:
        feature_columns: the name and width of each input column, in the order stored.
        encodings: of those that do not hold the user's own numbers.
        names: the columns that options such as `id` and `weight` named.
        edge_features: the same for the features of edges, if they have any.
    """

    feature_columns: list[tuple[str, int]]
    scaling: Scaling
    encodings: dict[str, Encoding] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    edge_features: "Inputs | None" = None

    @property
    def features(self) -> int:
        """The stored dimensions."""
        return sum(width for _, width in self.feature_columns)

    @property
    def inputs(self) -> int:
        """The dimensions that a model gets."""
        return len(self.scaling.scale)

    @property
    def structural(self) -> bool:
        return any(encoding.kind == "structure" for encoding in self.encodings.values())

    def scaling_for(self, other: "Inputs") -> Scaling:
        """This scaling, for the `other` store's features. Columns and categories go by name."""
        theirs, first = {}, 0
        for name, width in other.feature_columns:
            theirs[name.casefold()] = first, width, other.encodings.get(name)
            first += width
        dimensions = []
        for name, width in self.feature_columns:
            ours = self.encodings.get(name)
            start, size, encoding = theirs.get(name.casefold(), (0, 0, None))
            if ours and encoding and ours.kind == encoding.kind == "category":
                places = {value: start + k for k, value in enumerate(encoding.categories)}
                dimensions.append(np.array([places.get(value, -1) for value in ours.categories]))
            elif (size, encoding and encoding.kind) == (width, ours and ours.kind):
                dimensions.append(np.arange(start, start + width))
            elif ours and ours.kind == "blank":
                dimensions.append(np.array([-1]))
            else:
                kind = ours.kind if ours else "number"
                raise UserError(
                    f"The model reads the feature {name!r} ({kind}, {width:,} wide), and that "
                    "store has no such column. Partition it with the same features."
                )
        return self.scaling.reading(np.concatenate(dimensions))
