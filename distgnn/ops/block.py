"""One layer's edges."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor

from distgnn.ops.streams import upload

Norm = Literal["sum", "mean", "joint mean", "gcn", "symmetric"]
Layout = Literal["add", "concat", "split"]


class Scales(NamedTuple):
    """An edge counts `dst[i] * src[j]` times its weight, and a destination's own row `own[i]`.

    No `src` means 1.
    """

    dst: Tensor
    src: Tensor | None
    own: Tensor


@dataclass(frozen=True, eq=False)
class Block:
    """The edges that one layer reads, in CSC form by destination. There are no self-loops.

    Sources are named by their row in the layer's input `x`. Inside a batch the destinations come
    first among the sources, so `dst_rows` counts up from 0. The first layer may instead read a
    whole feature table in place; its rows are then stored ids.

    On a GPU, `dst_ids` and `indices` may end in padding, which is -1. Such a destination has no
    edges, and any row for its own. Its output is finite and means nothing, and gets no gradient.

    Attributes:
        indptr: [destinations + 1] int64, from 0. Destination `i` owns `indptr[i]:indptr[i + 1]`.
        indices: [edges] int32, the row of each edge's source.
        dst_rows: [destinations] int32, the row of each destination; no row occurs twice.
        dst_ids: [destinations] int32, stored ids.
        dst_degree: [destinations] int32, incoming edges in the stored graph, sampled or not.
        src_norm: [sources] float32, (stored degree + 1) ** -0.5 for each row of `x`. In a weighted
            graph that degree is the sum of the weights.
        weights: [edges] float32, positive. None if every edge weighs 1.
        src_ids: [sources] int32, stored ids. None if `x` is a table that is read in place.
        key: keys the dropout of this layer's output.
        dtype: of what the kernels make of these edges, float32 or bfloat16. Sums are float32.
        edge_features: [edges, width] float32, scaled. None if they have none, or none are read.
        derived: what ops have computed from the edges, kept for blocks that are used again.
    """

    indptr: Tensor
    indices: Tensor
    dst_rows: Tensor
    dst_ids: Tensor
    dst_degree: Tensor
    src_norm: Tensor
    weights: Tensor | None = None
    src_ids: Tensor | None = None
    key: int = 0
    dtype: torch.dtype = torch.float32
    edge_features: Tensor | None = None
    derived: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def num_dst(self) -> int:
        return self.dst_rows.shape[0]

    @property
    def num_src(self) -> int:
        return self.src_norm.shape[0]

    @property
    def num_edges(self) -> int:
        return self.indices.shape[0]

    def to(self, device: torch.device) -> Self:
        moved: dict[str, Any] = {
            item.name: upload(value, device)
            for item in fields(self)
            if isinstance(value := getattr(self, item.name), Tensor)
        }
        return replace(self, **moved, derived={})

    def kept(self) -> Tensor:
        """[destinations] float32, the edges that each has here, or 1 where it has none."""
        return self.indptr.diff().float().clamp_(min=1)

    def edge_dst(self) -> Tensor:
        """[edges] int64, the destination of each."""
        return torch.repeat_interleave(self.indptr.diff(), output_size=self.num_edges)

    def stands_for(self) -> Tensor:
        """[destinations] float32, how many stored edges each edge here stands for."""
        return self.dst_degree / self.kept()

    def scales(self, norm: Norm) -> Scales:
        """The weights of a sum or a mean over neighbours.

        A "joint mean" counts the destination as one more neighbour. "symmetric" is GCN's sum,
        except that the own row keeps its size. Degrees are the stored ones, and a sum is scaled up
        for the edges that sampling left out, so that its expectation is that of the whole graph.
        """
        if norm not in self.derived:
            self.derived[norm] = self._scales(norm)
        return self.derived[norm]

    def _scales(self, norm: Norm) -> Scales:
        ones = self.src_norm.new_ones
        if norm in ("sum", "mean"):
            dst = self.stands_for() if norm == "sum" else 1 / self._weight_kept()
            return Scales(dst, None, ones(self.num_dst))
        own = 1 / (self.dst_degree + 1)
        if self.weights is not None:
            own = self.src_norm.index_select(0, self.dst_rows).square()
        if norm == "joint mean":
            return Scales((1 - own) / self._weight_kept(), None, own)
        dst = own.sqrt() * self.stands_for()
        return Scales(dst, self.src_norm, own if norm == "gcn" else ones(self.num_dst))

    def _weight_kept(self) -> Tensor:
        if self.weights is None:
            return self.kept()
        sums = torch.segment_reduce(self.weights, "sum", offsets=self.indptr, unsafe=True)
        return sums.where(sums > 0, 1)


class Activation(NamedTuple):
    """ReLU, then dropout at `rate`. Row `i` drops what node `ids[i]` draws under `key`."""

    ids: Tensor
    key: int
    rate: float

    @classmethod
    def plain(cls, rows: int, device: torch.device) -> Self:
        """With no dropout."""
        return cls(torch.zeros(rows, dtype=torch.int32, device=device), 0, 0.0)


class Pairs(NamedTuple):
    """Edges that are asked about: int32 ids or rows, and perhaps a row of `features` for each."""

    src: Tensor
    dst: Tensor
    features: Tensor | None = None

    def at(self, rows: Tensor | slice) -> "Pairs":
        return self.each(lambda column: column[rows])

    def each(self, change: Callable[[Any], Tensor]) -> "Pairs":
        features = None if self.features is None else change(self.features)
        return Pairs(change(self.src), change(self.dst), features)


def members_of(sizes: Tensor) -> Block:
    """For graphs of these `sizes`, whose rows follow each other: each one's rows as its edges."""
    indptr = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)]).long()
    rows = torch.arange(int(indptr[-1]), dtype=torch.int32)
    first = indptr[:-1].int()
    return Block(indptr, rows, first, first, sizes.int(), torch.ones(len(rows)))
