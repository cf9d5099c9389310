"""Makes the user's module a model of ours: one that maps `(blocks, x)` to a row for each seed."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import groupby, islice
from typing import Any

import torch
from torch import Tensor, nn

from distgnn import group
from distgnn.errors import UserError
from distgnn.interop.edges import chain
from distgnn.ops.block import Block
from distgnn.ops.hashing import draw
from distgnn.ops.sparse import Input, dense

DEEPEST = 32
SEEDS = 3
"""In a trial batch."""


class Adapter(nn.Module):
    """For a module that takes our blocks. Its saved state is the module's own."""

    form = "blocks"

    def __init__(self, module: nn.Module, inputs: int) -> None:
        super().__init__()
        self.module, self.inputs = module, inputs
        self.hops: Sequence[int] = ()
        """If set, the numbers of blocks that it may be given."""
        batch_norm = nn.modules.batchnorm._BatchNorm
        self.batch_norms = [part for part in module.modules() if isinstance(part, batch_norm)]

    def call(self, blocks: Sequence[Block], x: Tensor) -> Any:
        return self.module(blocks, x)

    def forward(self, blocks: Sequence[Block], x: Input) -> Tensor:
        if self.hops and len(blocks) not in self.hops:
            raise UserError(
                f"The model reads {self.hops[0]} hops, and the batch has {len(blocks)}. "
                "Give the loader's `fanout` one number for each hop."
            )
        if not blocks[-1].num_dst:
            # Few modules take no rows, but this worker must still join the all-reduce.
            with self.mode(training=False):
                return self.call(*self.trial(len(blocks)))[:0]
        device = blocks[0].indptr.device
        norms = [(part, "forward", partial(_norm, part, part.forward)) for part in self.batch_norms]
        with torch.random.fork_rng([device] if device.type == "cuda" else []), swapped(norms):
            cuda = torch.cuda.default_generators
            generator = cuda[device.index] if device.type == "cuda" else torch.default_generator
            # Seeded by the step, dropout repeats in a resumed run.
            generator.manual_seed(draw(blocks[0].key, group.rank()))
            return self.call(blocks, dense(x))

    def state_dict(self, *args: Any, **options: Any) -> Any:
        return self.module.state_dict(*args, **options)

    def load_state_dict(self, *args: Any, **options: Any) -> Any:
        return self.module.load_state_dict(*args, **options)

    @contextmanager
    def mode(self, training: bool) -> Iterator[None]:
        before = {part: part.training for part in self.module.modules()}
        self.module.train(training)
        try:
            yield
        finally:
            for part, was in before.items():
                part.training = was

    def trial(self, layers: int, seeds: int = SEEDS, node: int = 0) -> tuple[list[Block], Tensor]:
        """A node of the chain has the same features in every trial."""
        device = next((weights.device for weights in self.parameters()), "cpu")
        rows = torch.arange(seeds + layers)[:, None]
        x = draw(draw(0, rows), torch.arange(self.inputs)) / 2**31 - 1
        return chain(layers, seeds, device, node), x.to(device)

    def traits(self, layers: int) -> list[str]:
        """What a seed's output depends on, beside the features and edges within its hops."""
        plain = self.call(*self.trial(layers))

        def changes(**other: int) -> bool:
            found = self.call(*self.trial(layers, **other))[:SEEDS]
            return not found.allclose(plain, rtol=1e-4, atol=1e-5, equal_nan=True)

        if changes():
            return ["chance"]
        return ["ids"] * changes(node=1) + ["batch"] * changes(seeds=3 * SEEDS)

    def depths(self, outputs: int | None) -> list[int]:
        """The numbers of blocks that suit the module. Where none does, its error is raised."""
        shapes: dict[int, Any] = {}
        errors = []

        def reaches_seeds(layers: int) -> bool:
            try:
                out = self.call(*self.trial(layers))
            except Exception as error:  # Too few blocks, or too many, can fail in any way.
                errors.append(error)
                return False
            shapes[layers] = shape_of(out)
            return shapes[layers][0] == SEEDS

        # With too few blocks, a loop over layers and blocks just ends early.
        depths = [*range(1, DEEPEST + 1)]
        if not reaches_seeds(DEEPEST):
            runs = (list(run) for fits, run in groupby(depths, reaches_seeds) if fits)
            depths = next(runs, [])[-1:]
        if not shapes:
            raise errors[0]
        check_shape(shapes[max(depths or shapes)], SEEDS, outputs)
        return depths

    @contextmanager
    def last_input(self) -> Iterator[list[Tensor]]:
        """Yields a list, whose one item is what the last layer to run has read."""
        seen: list[Tensor] = []

        def note(_: nn.Module, args: tuple[Any, ...], named: dict[str, Any]) -> None:
            given = (
                each[0] if isinstance(each, tuple) else each for each in (*args, *named.values())
            )
            rows = (each for each in given if isinstance(each, Tensor) and each.is_floating_point())
            seen[:] = [*islice(rows, 1)] or seen

        with ExitStack() as stack:
            for layer in _layers(self.module):
                stack.enter_context(layer.register_forward_pre_hook(note, with_kwargs=True))
            yield seen


def shape_of(out: Any) -> tuple[int, ...] | str:
    return tuple(out.shape) if isinstance(out, Tensor) and out.dim() else f"a {type(out).__name__}"


def check_shape(shape: Any, rows: int, outputs: int | None) -> None:
    if shape[0] != rows or (outputs and shape != (rows, outputs)):
        logits = f" with a logit for each of the {outputs} classes" if outputs else ""
        raise UserError(f"it returns {shape} for {rows} nodes, not a tensor of {rows} rows{logits}")


def _norm(part: nn.Module, forward: Any, h: Tensor) -> Tensor:
    """A worker's share may be one row, which has no statistics. It takes the running ones."""
    with swapped([(part, "training", part.training and len(h) > 1)]):
        return forward(h)


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    """The outermost parts that are a graph layer or have weights of their own."""
    for part in module.children():
        if ".conv." in type(part).__module__ or any(True for _ in part.parameters(recurse=False)):
            yield part
        else:
            yield from _layers(part)


@contextmanager
def swapped(changes: Sequence[tuple[Any, str, Any]]) -> Iterator[None]:
    """Set attributes of modules for a while, so that the user's model stays as it was written."""
    with ExitStack() as stack:
        for holder, name, value in changes:
            if name in (attributes := vars(holder)):
                stack.callback(attributes.__setitem__, name, attributes[name])
            else:
                stack.callback(attributes.pop, name)
            attributes[name] = value
        yield
