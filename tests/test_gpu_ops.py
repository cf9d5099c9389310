"""Each Triton kernel equals its plain torch reference, and draws what the CPU's kernel draws."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from cards import PLACES, needs_card, running_in
from checks import assert_bfloat16_rounds_only_what_is_stored, assert_equals_reference
from graphs import random_block
from torch.nn.functional import pad

from distgnn.ops import backends, functional, reference
from distgnn.ops.block import Activation
from distgnn.ops.cpu import sampling as on_cpu

EMPTY_ROWS_AND_A_HUB, NO_EDGES, NO_ROWS = {}, {"longest": 0}, {"destinations": 0}
shapes = pytest.mark.parametrize(
    ("shape", "width"),
    [
        (EMPTY_ROWS_AND_A_HUB, 47),
        ({"sources": 12, "destinations": 5, "weighted": True}, 300),
        (NO_EDGES, 1),
        (NO_ROWS, 3),
    ],
    ids=["hub", "wide and weighted", "no edges", "no rows"],
)


@pytest.fixture(params=PLACES)
def device(request):
    with running_in(request.param) as device:
        yield device


@shapes
@pytest.mark.parametrize(
    ("norm", "layout"), [("gcn", "add"), ("mean", "concat"), ("mean", "split")]
)
def test_aggregate(device, shape, width, norm, layout):
    block = random_block(width, **shape).to(device)
    x = (block.num_src, 2 * width if layout == "split" else width)
    assert_equals_reference(lambda ops, x: ops.aggregate(block, x, norm, layout), x, device=device)


@shapes
@pytest.mark.parametrize(("heads", "sliced"), [(3, False), (3, True), (1, False)])
def test_attend(device, shape, width, heads, sliced):
    block = random_block(width, **shape).to(device)
    assert_equals_reference(
        lambda ops, x, a, b: ops.attend(block, x, a / width**0.5, b / width**0.5),
        (block.num_src, heads * width if sliced else width),
        (heads, width),
        (heads, width),
        device=device,
    )


def test_attention_survives_huge_scores(device):
    block, generator = random_block(0).to(device), torch.Generator().manual_seed(0)
    x, a = (torch.randn(n, 8, generator=generator).to(device) * s for n, s in [(40, 1e3), (2, 10)])
    out = functional.attend(block, x, a, a)
    torch.testing.assert_close(out, reference.attend(block, x, a, a), rtol=1e-2, atol=1.0)


@pytest.mark.parametrize("rate", [None, 0.0, 0.3])
@pytest.mark.parametrize(
    ("rows", "groups", "inputs", "outputs"), [(150, 1, 70, 47), (9, 3, 5, 300), (0, 1, 1, 1)]
)
def test_linear_and_activate(device, rate, rows, groups, inputs, outputs):
    ids = torch.arange(rows, dtype=torch.int32, device=device) * 7919
    activation = None if rate is None else Activation(ids, 2**32 - 5, rate)
    assert_equals_reference(
        lambda ops, x, w, b: ops.linear(x, w, b, activation),
        (rows, groups * inputs),
        (groups, inputs, outputs),
        (groups * outputs,),
        device=device,
    )
    assert_equals_reference(
        lambda ops, x, b: ops.activate(x, b, activation), (rows, outputs), (outputs,), device=device
    )


@needs_card
def test_long_products_keep_the_accuracy_of_float32():
    generator = torch.Generator("cuda").manual_seed(0)
    x, weight, grad = (
        torch.randn(shape, generator=generator, device="cuda").requires_grad_()
        for shape in [(200_000, 512), (1, 512, 256), (200_000, 256)]
    )
    out = functional.linear(x, weight)
    found = out, *torch.autograd.grad(out, [x, weight], grad)
    x, weight, grad = x.double(), weight[0].double(), grad.double()
    for got, want in zip(found, [x @ weight, grad @ weight.T, x.T @ grad], strict=True):
        assert (got - want).norm() < 2e-6 * want.norm()


@pytest.mark.parametrize("half_input", [False, True])
def test_bfloat16_rounds_only_what_is_stored(device, half_input):
    assert_bfloat16_rounds_only_what_is_stored(random_block(1).to(device), 12, 2, half_input)


def test_nan_passes_through_the_activation(device):
    x, ids = torch.full((2, 40), torch.nan, device=device), torch.arange(2).int().to(device)
    assert functional.activate(x, None, Activation(ids, 0, 0.0)).isnan().all()


@pytest.mark.parametrize("attends", [False, True])
def test_padding_changes_no_output_and_no_gradient(device, attends):
    block, extra = random_block(2, 20, 10).to(device), 150
    padded = replace(
        block,
        indptr=pad(block.indptr, (0, extra), value=block.num_edges),
        indices=pad(block.indices, (0, 33), value=-1),
        dst_rows=pad(block.dst_rows, (0, extra), value=int(block.dst_rows[3])),
        dst_ids=pad(block.dst_ids, (0, extra), value=-1),
        dst_degree=pad(block.dst_degree, (0, extra), value=5),
        derived={},
    )

    def layer(ops, x, a, weight, bias):
        edges = padded if ops is functional else block
        x = ops.attend(edges, x, a, a / 2) if attends else ops.aggregate(edges, x, "gcn", "concat")
        return ops.linear(x, weight, bias, Activation(edges.dst_ids, 3, 0.2))[:10] + a.sum()

    assert_equals_reference(layer, (20, 6), (2, 6), (1, 12, 9), (9,), device=device)


@pytest.mark.parametrize("confined", [False, True])
@pytest.mark.parametrize(
    ("fanout", "shared"),
    [(None, False), (1, False), (7, False), (3, True), (400, True), (2000, False)],
)
def test_neighbours_are_those_of_the_cpu(device, confined, fanout, shared):
    graph, rng = random_block(5, 700, 700, longest=12), np.random.default_rng(0)
    nodes = torch.tensor([0, *rng.permutation(699)[:11] + 1], dtype=torch.int32)
    inside = torch.tensor(rng.random(700) < 0.6) if confined else None
    arguments = graph.indptr, graph.indices, nodes, fanout, 2**32 - 9, shared, inside
    moved = [each.to(device) if isinstance(each, torch.Tensor) else each for each in arguments]
    indptr, ids = on_cpu.neighbours(*arguments)
    neighbours = backends.triton_kernels().sampling.neighbours
    assert [each.tolist() for each in neighbours(*moved)] == [indptr.tolist(), ids.tolist()]
    if fanout != 2000:
        moved[2] = pad(moved[2], (0, 2), value=-1)
        offsets, padded = neighbours(*moved, room=graph.num_edges)
        assert offsets.tolist() == [*indptr.tolist(), len(ids), len(ids)]
        assert padded.tolist() == ids.tolist() + [-1] * (len(padded) - len(ids))


@pytest.mark.parametrize("room", [None, 900])
def test_relabelling_keeps_the_order_of_first_appearance(device, room):
    rng = np.random.default_rng(0)
    numbering = backends.triton_kernels().sampling.Numbering(900, device, room)
    for seeds, edges in [(10, 1500), (0, 0), (3, 20)]:
        nodes = torch.tensor(rng.permutation(900)[:seeds], dtype=torch.int32, device=device)
        ids = torch.tensor(rng.integers(-1, 900, edges), dtype=torch.int32, device=device)
        rows = ids.clone()
        found = numbering.relabel(nodes, rows)
        expected = [i for i in dict.fromkeys([*nodes.tolist(), *ids.tolist()]) if i >= 0]
        assert found.tolist() == expected + [-1] * (len(found) - len(expected) if room else 0)
        assert torch.where(rows < 0, -1, found[rows]).equal(ids)


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles(capability, cache):
    pytest.importorskip("triton")
    script = Path(__file__).with_name("compiling.py")
    settings = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(cache / "kernels" / "triton")}
    command = [sys.executable, script, str(capability)]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    sources = Path(backends.__file__).with_name("gpu").glob("*.py")
    kernels = sum(source.read_text().count("\n@kernel\n") for source in sources)
    assert len(set(done.stdout.split())) == kernels > 0
