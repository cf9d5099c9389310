"""Our blocks as PyG's data, and a PyG model with `forward(x, edge_index)` or `forward(data)`.

Such a model runs every layer on every node and edge of a batch. Where a trial shows that the seeds
get the same result, each layer is handed only its own block, which is several times less work.
"""

import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing

from distgnn.interop.adapter import DEEPEST, SEEDS, Adapter, check_shape, shape_of, swapped
from distgnn.interop.edges import edge_index, gcn_weights, piece_of, subgraph
from distgnn.ops.block import Block
from distgnn.ops.ranges import ranges

PIECE = 1 << 19
"""The edges that a layer takes at a time in evaluation. PyG makes a message for each."""


class Subgraph(Data):
    def gcn(self) -> tuple[Tensor, Tensor]:
        """The edges and weights for a `GCNConv(normalize=False)`, under the graph's own degrees."""
        block = self._block.to(self.edge_index.device)
        return _with_loops(self.edge_index, block), torch.cat(gcn_weights(block))


def to_pyg(block: Block, x: Tensor) -> Data:
    assert block.src_ids is not None
    data = Subgraph(x, edge_index(block), edge_weight=block.weights, n_id=block.src_ids.long())
    data._block = block
    return data


def _with_loops(edges: Tensor, block: Block) -> Tensor:
    return torch.cat([edges, block.dst_rows.expand(2, -1)], 1)


class Plan(NamedTuple):
    """Whether layers return only their destinations' rows, and take those as a second `x`."""

    shrinks: bool
    pairs: bool


class PyGAdapter(Adapter):
    """Layers that normalise as GCN does get stored degrees, and all that take weights get them."""

    form = "pyg"

    def __init__(self, module: nn.Module, inputs: int) -> None:
        super().__init__(module, inputs)
        self.convs = {
            part: inspect.signature(part.forward)
            for part in module.modules()
            if isinstance(part, MessagePassing)
        }
        homes = {sys.modules.get(kind.__module__) for c in self.convs for kind in type(c).__mro__}
        self.changes: list[tuple[Any, str, Any]] = [
            *((home, "gcn_norm", self._gcn_norm) for home in homes if hasattr(home, "gcn_norm")),
            *((conv, "cached", False) for conv in self.convs if hasattr(conv, "cached")),
        ]
        inner = {part for conv in self.convs for part in conv.modules()}
        self.outer_norms = [part for part in self.batch_norms if part not in inner]
        self.parameter_names = list(inspect.signature(module.forward).parameters)
        self.plans: dict[tuple[int, bool], Plan | None] = {}
        self.block: Block

    def call(self, blocks: Sequence[Block], x: Tensor) -> Any:
        if (key := (len(blocks), self.module.training)) not in self.plans:
            self.plans[key] = self._plan(*key)
        plan = self.plans[key]
        out = self._by_layer(blocks, x, plan) if plan else self._whole(*subgraph(blocks, x))
        return out[: blocks[-1].num_dst]

    def depths(self, outputs: int | None) -> list[int]:
        """By how far along a chain a NaN travels."""
        blocks, x = self.trial(DEEPEST)

        def run() -> Any:
            with torch.random.fork_rng([x.device] * x.is_cuda):
                return self._whole(blocks[0], x.clone())

        run()  # Lazy layers draw their weights.
        clean = run()
        check_shape(shape_of(clean), len(x), outputs)
        x[-1] = torch.nan
        reach = len(x) - 1 - int((run() != clean).reshape(len(x), -1).any(1).int().argmax())
        if reach < DEEPEST:
            return [max(reach, 1)]
        return list(range(min(len(self.convs) or 1, DEEPEST), DEEPEST + 1))

    def _run(
        self, x: Tensor, edges: Tensor, weights: Tensor | None, conv: Callable[..., Any]
    ) -> Any:
        """Run the module, with `conv(its forward, its arguments)` in place of each layer."""

        def intercept(layer: nn.Module, forward: Any, *args: Any, **named: Any) -> Any:
            return conv(forward, self.convs[layer].bind(*args, **named))

        changes = [(c, "forward", partial(intercept, c, c.forward)) for c in self.convs]
        with swapped([*self.changes, *changes]):
            if len(self.parameter_names) == 1:
                ids = None if self.block.src_ids is None else self.block.src_ids.long()
                return self.module(Data(x, edges, edge_weight=weights, n_id=ids))
            if "edge_weight" in self.parameter_names:
                return self.module(x, edges, edge_weight=weights)
            return self.module(x, edges)

    def _whole(self, block: Block, x: Tensor) -> Any:
        self.block, edges = block, edge_index(block)

        def conv(forward: Any, call: inspect.BoundArguments) -> Any:
            given = call.arguments
            if given.get("edge_index") is edges and given.get("edge_weight") is None:
                _weigh(call, block)
            return forward(*call.args, **call.kwargs)

        return self._run(x, edges, block.weights, conv)

    def _by_layer(self, blocks: Sequence[Block], x: Tensor, plan: Plan, most: int = 0) -> Any:
        """The module itself gets no edges, only tokens for them."""
        turns, token = iter(blocks), x.new_empty((2, 0), dtype=torch.int64)
        weights = None if blocks[0].weights is None else x.new_empty(0)

        def conv(forward: Any, call: inspect.BoundArguments) -> Tensor:
            given, block = call.arguments, next(turns)
            h = given["x"]
            if given["edge_index"] is not token or not any(
                given.get("edge_weight") is known for known in (None, weights)
            ):
                raise ValueError("The model changes its edges.")
            pairs = plan.pairs and "tuple" in str(call.signature.parameters["x"]).lower()

            def apply(piece: Block, rows: Tensor) -> Tensor:
                self.block, given["edge_index"] = piece, edge_index(piece)
                given["x"] = (rows, rows[: piece.num_dst]) if pairs else rows
                _weigh(call, piece)
                return forward(*call.args, **call.kwargs)[: piece.num_dst]

            if torch.is_grad_enabled() or block.num_edges <= (most or PIECE):
                out = apply(block, h[: block.num_src])
            else:
                for start, stop in ranges(block.indptr.diff().cpu().numpy() + 1, most or PIECE):
                    piece, rows = piece_of(block, start, stop)
                    part = apply(piece, h.index_select(0, rows))
                    out = out if start else part.new_empty(block.num_dst, *part.shape[1:])
                    out[start:stop] = part
            live.append(len(out))
            return out if plan.shrinks else _padded(out, len(h))

        def norm(forward: Any, h: Tensor) -> Tensor:
            """Padding is kept out of the statistics."""
            return _padded(forward(h[: live[-1]]), len(h))

        self.block, live = blocks[0], [len(x)]
        with swapped([(part, "forward", partial(norm, part.forward)) for part in self.outer_norms]):
            return self._run(x, token, weights, conv)

    @torch.no_grad()
    def _plan(self, layers: int, training: bool) -> Plan | None:
        """The cheapest way to go layer by layer that changes nothing, if there is one."""
        blocks, x = self.trial(layers)
        # Unequal weights also show a module that computes with them itself.
        weighted = [_weighted(block) for block in blocks]
        with self.mode(training=False), torch.random.fork_rng([x.device] * x.is_cuda):
            expected = self._whole(weighted[0], x.clone())[:SEEDS]
            for plan in map(Plan._make, product([True, False], repeat=2)):
                with suppress(Exception):  # A module that does not suit can fail in any way.
                    found = self._by_layer(weighted, x.clone(), plan, most=2)[:SEEDS]
                    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
                    unchanged = [(part, "training", False) for part in self.batch_norms]
                    with self.mode(training), swapped(unchanged):
                        self._by_layer(weighted, x.clone(), plan)
                    return plan
        return None

    def _gcn_norm(
        self,
        edge_index: Tensor,
        edge_weight: Tensor | None = None,
        num_nodes: int | None = None,
        improved: bool = False,
        add_self_loops: bool = True,
        *_: Any,
        **__: Any,
    ) -> tuple[Tensor, Tensor]:
        """PyG's function of this name, with the stored degrees of the block in hand."""
        block, (src, dst) = self.block, edge_index
        own = add_self_loops * (2 if improved and edge_weight is not None else 1)
        norm = block.src_norm
        if own != 1:
            norm = (norm**-2 - 1 + own).rsqrt().nan_to_num(0, 0)
        into = functional.pad(block.stands_for(), (0, block.num_src - block.num_dst)) * norm
        shares = into.index_select(0, dst) * norm.index_select(0, src)
        shares = shares if edge_weight is None else shares * edge_weight
        if not own:
            return edge_index, shares
        loops = own * norm[: block.num_dst].square()
        return _with_loops(edge_index, block), torch.cat([shares, loops])


def _padded(rows: Tensor, count: int) -> Tensor:
    return rows if len(rows) == count else functional.pad(rows, (0, 0, 0, count - len(rows)))


def _weigh(call: inspect.BoundArguments, block: Block) -> None:
    if "edge_weight" in call.signature.parameters:
        call.arguments["edge_weight"] = block.weights


def _weighted(block: Block) -> Block:
    return replace(block, weights=1 / (block.indices + 2), derived={})
