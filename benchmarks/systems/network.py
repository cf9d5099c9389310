"""A peer's model, in the shape of distgnn's. All that touches a graph is left to its library."""

import itertools
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

READOUTS = ("sum", "mean", "attention")


class Pairs(NamedTuple):
    """The rows of each pair's ends, and its own features."""

    src: Tensor
    dst: Tensor
    features: Tensor | None = None


class Library(ABC):
    """A block is whatever the library uses, and its destinations come first.

    `shape` has the fields of distgnn's `Architecture`. `sizes` count each graph's rows.
    """

    shape: Any
    sparse: bool

    @abstractmethod
    def size(self, block: Any) -> tuple[int, int]:
        """Destinations and edges."""

    @abstractmethod
    def layer(self, inputs: int | None, outputs: int, last: bool) -> nn.Module:
        """Maps `(block, x)` to [destinations, outputs]. With no `inputs`, `x` is projected."""

    @abstractmethod
    def edge_features(self, block: Any) -> Tensor: ...

    @abstractmethod
    def add_ends(self, block: Any, src: Tensor, dst: Tensor) -> Tensor:
        """For each edge, its source's row plus its destination's."""

    @abstractmethod
    def mean_of_edges(self, block: Any, edges: Tensor) -> Tensor: ...

    @abstractmethod
    def pool(self, x: Tensor, sizes: Tensor, reduce: str) -> Tensor: ...

    @abstractmethod
    def softmax(self, scores: Tensor, sizes: Tensor) -> Tensor: ...


def first_rows(x: Tensor, count: int) -> Tensor:
    """Of a dense or a CSR matrix. All rows are `x` itself, whose gradient then needs no copy."""
    if count == len(x):
        return x
    if not x.is_sparse_csr:
        return x[:count]
    indptr = x.crow_indices()[: count + 1]
    entries = x.col_indices()[: indptr[-1]], x.values()[: indptr[-1]]
    return torch.sparse_csr_tensor(indptr, *entries, (count, x.shape[1]))


class Product(nn.Module):
    """`nn.Linear`, also for CSR rows."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_sparse_csr:
            return functional.linear(x, self.weight.T, self.bias)
        with torch.autocast("cpu", enabled=False):  # The sparse product has no bf16.
            z = torch.sparse.mm(x, self.weight)
        z = z.bfloat16() if torch.is_autocast_cpu_enabled() else z
        return z if self.bias is None else z + self.bias


class Projected(nn.Module):
    """A first layer for sparse features: a sparse product, then the peer's weightless layer."""

    def __init__(self, inputs: int, outputs: int, aggregate: nn.Module, own: bool) -> None:
        super().__init__()
        self.aggregate, self.own = aggregate, own
        self.product = Product(inputs, outputs << own, bias=False)

    def forward(self, block: Any, x: Tensor) -> Tensor:
        z = self.product(x)
        if not self.own:
            return self.aggregate(block, z)
        own, others = z.chunk(2, 1)
        out = self.aggregate(block, others.contiguous())
        return out + own[: len(out)]


class Convolution(nn.Module):
    """The library's layer, and the linear maps that are `learned` before and after it."""

    def __init__(
        self, library: Library, inputs: int, outputs: int, sparse: bool, last: bool
    ) -> None:
        super().__init__()
        shape, self.before, self.after = library.shape, None, None
        if shape.learned in ("before", "both"):
            self.before, inputs, sparse = Product(inputs, shape.hidden), shape.hidden, False
        if shape.learned in ("after", "both"):
            self.after, outputs = nn.Linear(shape.hidden, outputs), shape.hidden
        if sparse and not last and shape.attention != "mlp":
            aggregate = library.layer(None, outputs, last)
            self.layer = Projected(inputs, outputs, aggregate, shape.self_weight == "separate")
        else:
            self.layer = library.layer(inputs, outputs, last)

    def forward(self, block: Any, x: Tensor) -> Tensor:
        x = self.layer(block, x if self.before is None else self.before(x).relu_())
        return x if self.after is None else self.after(x.relu_())


class Passed(NamedTuple):
    """What the layers of an MPNN so far leave for the next, as in `distgnn.nn.messages`."""

    sizes: Tensor | None = None
    earlier: tuple[tuple["Messages", Tensor, Tensor], ...] = ()
    block: Any = None
    edges: Tensor | None = None
    received: Tensor | None = None
    graphs: Tensor | None = None


class Messages(nn.Module):
    """A layer of distgnn's `mpnn`. Nodes are multiplied before their rows go to the edges."""

    def __init__(self, library: Library, number: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.library, shape, width = library, library.shape, library.shape.edge_hidden
        self.src, self.dst = Product(inputs, width, bias=False), Product(inputs, width)
        before = width if number else shape.edge_inputs
        self.edge = Product(before, width, bias=False) if before else None
        self.own, self.receive = Product(inputs, outputs), Product(width, outputs, bias=False)
        self.pool = None
        if number and shape.head in READOUTS:
            self.pool = Product(inputs + width * min(number, 2), width)
            self.spread = Product(width, width + outputs, bias=False)

    def states(self, block: Any, src: Tensor, dst: Tensor, edges: Tensor | None) -> Tensor:
        ends = self.library.add_ends(block, src, dst)
        return (ends if self.edge is None else torch.addmm(ends, edges, self.edge.weight)).relu_()

    def forward(self, block: Any, x: Tensor, passed: Passed) -> tuple[Tensor, Passed]:
        library, sizes, graphs, edges = self.library, passed.sizes, None, passed.edges
        own = first_rows(x, rows := library.size(block)[0])
        src, dst, out = self.src(x), self.dst(own), self.own(own)
        if self.pool is not None:
            means = [library.pool(each, sizes, "mean") for each in (x, passed.received)]
            known = [] if passed.graphs is None else [passed.graphs]
            graphs = self.pool(torch.cat(known + means, 1)).relu_()
            owner, widths = torch.repeat_interleave(sizes), [dst.shape[1], out.shape[1]]
            parts = self.spread(graphs).split(widths, 1)
            dst, out = (
                a + b.index_select(0, owner) for a, b in zip((dst, out), parts, strict=True)
            )
        if block is not passed.block:
            edges = library.edge_features(block) if library.shape.edge_inputs else None
            for layer, sources, ends in passed.earlier:
                edges = layer.states(
                    block, first_rows(sources, len(x)), first_rows(ends, rows), edges
                )
        edges = self.states(block, src, dst, edges)
        received = library.mean_of_edges(block, edges)
        earlier = (*passed.earlier, (self, first_rows(src, rows), dst))
        out = torch.addmm(out, received, self.receive.weight)
        return out, Passed(sizes, earlier, block, edges, received, graphs)


class Layer(nn.Module):
    """`dropout(relu(norm(convolution(x) + residual(x))))`; if it is `last`, the convolution."""

    def __init__(
        self, library: Library, number: int, inputs: int, outputs: int, last: bool
    ) -> None:
        super().__init__()
        self.shape, self.last = library.shape, last
        if self.shape.kind == "mpnn":
            self.convolution = Messages(library, number, inputs, outputs)
        else:
            sparse = library.sparse and not number
            self.convolution = Convolution(library, inputs, outputs, sparse, last)
        if last:
            return
        linked = self.shape.residual and inputs != outputs
        self.link = Product(inputs, outputs, bias=False) if linked else nn.Identity()
        norm = nn.BatchNorm1d if self.shape.batch_norm else nn.Identity
        self.norm = (nn.LayerNorm if self.shape.layer_norm else norm)(outputs)

    def forward(self, block: Any, x: Tensor, passed: Passed) -> tuple[Tensor, Passed]:
        if self.shape.kind == "mpnn":
            out, passed = self.convolution(block, x, passed)
        else:
            out = self.convolution(block, x)
        if self.last:
            return out, passed
        if self.shape.residual:
            out = out + self.link(first_rows(x, len(out)))
        return functional.dropout(self.norm(out).relu_(), self.shape.dropout, self.training), passed


class Network(nn.Module):
    def __init__(self, library: Library) -> None:
        super().__init__()
        self.library, shape, head = library, library.shape, library.shape.head
        hidden, count = shape.hidden, shape.layers
        widths = [shape.inputs, *[hidden] * (count - 1), hidden if shape.jumping else shape.outputs]
        bare = not (shape.jumping or head in ("edge", *READOUTS))
        self.layers = nn.ModuleList(
            Layer(library, number, *ends, bare and number == count - 1)
            for number, ends in enumerate(itertools.pairwise(widths))
        )
        self.jumping = nn.Linear(count * hidden, shape.outputs) if shape.jumping else None
        self.gate = nn.Linear(shape.outputs, 1, bias=False) if head == "attention" else None
        self.ordered = head in ("directed mlp", "edge")
        if head not in (None, "dot"):
            inputs = shape.outputs * (1 + 2 * self.ordered)
            inputs += (shape.edge_inputs or 0) * (head == "edge")
            self.score = nn.Sequential(
                nn.Linear(inputs, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, shape.answers)
            )

    def forward(self, blocks: list[Any], x: Tensor, query: Pairs | Tensor | None) -> Tensor:
        """`query` is pairs, the graphs' sizes, or the seeds' rows if those are not all."""
        library, head, kept = self.library, self.library.shape.head, []
        passed, seeds = Passed(query if head in READOUTS else None), library.size(blocks[-1])[0]
        for layer, block in zip(self.layers, blocks, strict=True):
            x, passed = layer(block, x, passed)
            kept += [first_rows(x, seeds)] if self.jumping else []
        x = self.jumping(torch.cat(kept, 1)) if self.jumping else x
        if head is None:
            return x if query is None else x.index_select(0, query)
        if head == "attention":
            return self.score(library.pool(x * library.softmax(self.gate(x), query), query, "sum"))
        if head in READOUTS:
            return self.score(library.pool(x, query, head))
        u, v = x.index_select(0, torch.cat(query[:2])).chunk(2)
        if head == "dot":
            return (u * v).sum(1, keepdim=True)
        own = [] if query.features is None else [query.features]
        return self.score(torch.cat([u * v, u, v, *own], 1) if self.ordered else u * v)
