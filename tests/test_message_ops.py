"""The ops that only the CPU has kernels for equal their references, in values and in gradients."""

import tracemalloc
from dataclasses import replace
from typing import get_args

import pytest
import torch
from checks import assert_equals_reference
from graphs import random_block
from hypothesis import given
from hypothesis import strategies as st
from test_ops import blocks, seeds, widths

from distgnn.ops import backends, functional, reference, threads
from distgnn.ops.block import Norm
from distgnn.ops.cpu import buffers


@pytest.fixture(autouse=True, scope="module")
def small_pieces():
    """Small inputs are split into ranges, and use recycled buffers."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)  # On a busy machine, the reference would mostly wait for the others.
    with pytest.MonkeyPatch.context() as patch, threads.use(3):
        patch.setattr(threads, "GRAIN", 1)
        patch.setattr(buffers, "SMALL", 4)
        yield
    torch.set_num_threads(before)


def alone(sums):
    return sums


@pytest.mark.parametrize("layout", ["add", "concat"])
@given(block=blocks, width=widths)
def test_maximum(layout, block, width):
    shape = (block.num_src, width)
    assert_equals_reference(lambda ops, x: ops.maximum(block, x, layout), shape)
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    assert functional.maximum(block, x, layout).equal(reference.maximum(block, x, layout))


@pytest.mark.parametrize("layout", ["add", "concat"])
@pytest.mark.parametrize("value", [0.0, -torch.inf])
def test_ties_and_repeated_edges_pass_each_gradient_on_once(layout, value):
    block = random_block(0)
    block = replace(block, indices=block.indices // 4)
    x = torch.full((40, 20), value, requires_grad=True)
    out = functional.maximum(block, x, layout)
    out.backward(torch.ones_like(out))
    assert out.equal(reference.maximum(block, x, layout))
    with_neighbours = (block.indptr.diff() > 0).sum() if layout == "concat" else 0
    assert (x.grad.sum(0) == block.num_dst + with_neighbours).all()


@pytest.mark.parametrize("kind", ["shared", "sliced", "vectors"])
@given(block=blocks, width=widths, heads=st.sampled_from([1, 2, 3, 4, 5, 9]))
def test_attend_to(kind, block, width, heads):
    def call(ops, x, queries, vectors=None):
        if vectors is None:
            return ops.attend_to(block, x, queries / width**0.5, None)
        return ops.attend_to(block, x, queries, vectors / width**0.5)

    x = block.num_src, width if kind == "shared" else heads * width
    vectors = [(heads, width)] if kind == "vectors" else []
    assert_equals_reference(call, x, (block.num_dst, heads, width), *vectors)


@pytest.mark.parametrize("with_vectors", [False, True])
def test_queries_survive_huge_scores(with_vectors):
    torch.manual_seed(0)
    block, x, queries = random_block(0), torch.randn(40, 16) * 1e3, torch.randn(25, 2, 8) * 10
    arguments = block, x, queries, torch.randn(2, 8) * 10 if with_vectors else None
    torch.testing.assert_close(functional.attend_to(*arguments), reference.attend_to(*arguments))


@pytest.mark.parametrize("with_edges", [False, True])
@given(block=blocks, width=widths)
def test_edge_states(with_edges, block, width):
    counts = [block.num_src, block.num_dst, block.num_edges][: 2 + with_edges]
    assert_equals_reference(
        lambda ops, src, dst, edges=None: ops.edge_states(block, src, dst, edges),
        *((count, width) for count in counts),
    )


@given(block=blocks, width=st.sampled_from([1, 16, 70]))
def test_edge_sum(block, width):
    assert_equals_reference(
        lambda ops, edges: torch.cat([ops.edge_sum(block, edges, norm) for norm in get_args(Norm)]),
        (block.num_edges, width),
    )


@given(block=blocks, width=widths)
def test_take(block, width):
    assert_equals_reference(lambda ops, x: ops.take(x, block.indices), (block.num_src, width))


@given(seed=seeds, rows=st.sampled_from([30, 0, 1, 7]), width=widths, shared=st.booleans())
def test_batch_norm(seed, rows, width, shared):
    generator = torch.Generator().manual_seed(seed)
    shares = torch.randint(4, (rows,), generator=generator) / 2 if shared else None
    assert_equals_reference(
        lambda ops, x, w: ops.batch_norm(x, w, shares, alone)[0], (rows, width), (width,)
    )
    arguments = torch.randn(rows, width, generator=generator), torch.ones(width), shares, alone
    ours, theirs = (ops.batch_norm(*arguments)[1] for ops in (functional, reference))
    torch.testing.assert_close(ours, theirs)


def test_batch_norm_keeps_its_digits_beside_a_large_mean():
    torch.manual_seed(0)
    x, grad = (torch.randn(5000, 20) + 1e5).requires_grad_(), torch.randn(5000, 20) + 1
    near_zero, weight = (x.detach().double() - 1e5).requires_grad_(), torch.ones(20)
    out, expected = (
        ops.batch_norm(rows, weight, None, alone)[0]
        for ops, rows in [(functional, x), (reference, near_zero)]
    )
    torch.autograd.backward([out, expected], [grad, grad.double()])
    torch.testing.assert_close(out, expected.float(), rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(x.grad, near_zero.grad.float(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("cut", [0, 11])
def test_two_workers_normalise_as_one_and_meet_once_in_each_pass(cut):
    torch.manual_seed(0)
    x, grad, weight, shares = torch.randn(30, 5), torch.randn(30, 5), torch.randn(5), torch.rand(30)
    sent = [{}, {}]

    def run(ops, rows, total):
        inputs = x[rows].requires_grad_(), weight.clone().requires_grad_()
        out, moments = ops.batch_norm(*inputs, shares[rows], total)
        assert not moments.requires_grad
        return out, *torch.autograd.grad(out, inputs, grad[rows])

    def work(rank):
        turns = ["backward", "forward"]

        def total(sums):
            turn = turns.pop()
            sent[rank][turn] = sums.clone()
            return sums.add_(sent[1 - rank].get(turn, 0))

        results = run(functional, slice(cut, None) if rank else slice(cut), total)
        assert not turns
        return results

    # The workers take turns, so each round gets one more of their exchanges right.
    for _ in range(3):
        outs, d_xs, d_weights = zip(work(0), work(1), strict=True)
    joined = torch.cat(outs), torch.cat(d_xs), sum(d_weights)
    torch.testing.assert_close(joined, run(reference, slice(None), alone))


def every_op(block, width=20):
    """Each op as `call(ops, *tensors)`, with the shapes of its rows and of its parameters."""
    src, dst, edges = ((count, width) for count in (block.num_src, block.num_dst, block.num_edges))
    queries = block.num_dst, 2, width // 2
    return {
        "maximum": (lambda ops, x: ops.maximum(block, x, "add"), [src], []),
        "maximum beside": (lambda ops, x: ops.maximum(block, x, "concat"), [src], []),
        "dots": (lambda ops, x, q: ops.attend_to(block, x, q, None), [src, queries], []),
        "vectors": (lambda ops, *args: ops.attend_to(block, *args), [src, queries], [queries[1:]]),
        "edge_states": (lambda ops, *args: ops.edge_states(block, *args), [src, dst, edges], []),
        "edge_sum": (lambda ops, x: ops.edge_sum(block, x, "symmetric"), [edges], []),
        "take": (lambda ops, x: ops.take(x, block.indices), [src], []),
        "batch_norm": (lambda ops, x, w: ops.batch_norm(x, w, None, alone)[0], [src], [(width,)]),
    }


OPS = list(every_op(random_block(0)))


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("kernels", [backends.CPU, None], ids=["kernels", "reference"])
@pytest.mark.parametrize("destinations", [25, 0])
def test_bfloat16_rounds_only_what_is_stored(name, dtype, kernels, destinations, monkeypatch):
    monkeypatch.setattr(backends, "of", lambda _: kernels)
    torch.manual_seed(0)
    block = replace(random_block(0, 40, destinations, weighted=True), dtype=torch.bfloat16)
    call, rows, parameters = every_op(block)[name]
    ours = [*(torch.randn(shape).to(dtype) for shape in rows), *map(torch.randn, parameters)]
    if "maximum" in name:  # Rounding would make ties.
        ours = [ours[0].float().argsort(0).to(dtype)]
    exact = [tensor.double().requires_grad_() for tensor in ours]
    out = call(functional, *(tensor.requires_grad_() for tensor in ours))
    expected, grad = call(reference, *exact), torch.randn_like(out)
    torch.autograd.backward([out, expected], [grad, grad.double()])
    stored = dtype if name in ("take", "batch_norm") else block.dtype
    torch.testing.assert_close(out, expected.to(stored), rtol=2**-7, atol=1e-4)
    for got, want in zip(ours, exact, strict=True):
        assert (got.grad - want.grad).norm() <= 2**-7 * want.grad.norm()


@pytest.mark.parametrize("name", OPS)
def test_float64_stays_float64(name):
    call, rows, parameters = every_op(random_block(0))[name]
    tensors = [torch.ones(shape).double() for shape in rows + parameters]
    torch.testing.assert_close(call(functional, *tensors), call(reference, *tensors))


@pytest.mark.parametrize("name", OPS)
def test_nan_reaches_just_what_depends_on_it(name):
    torch.manual_seed(0)
    call, rows, parameters = every_op(random_block(0))[name]
    tensors = [torch.randn(shape) for shape in rows + parameters]
    tensors[0][3, 2] = tensors[0][20, 18] = torch.nan
    out = call(functional, *tensors)
    assert out.isnan().any()
    torch.testing.assert_close(out, call(reference, *tensors), equal_nan=True)


@pytest.mark.parametrize("name", [name for name in OPS if name not in ("edge_sum", "batch_norm")])
def test_a_table_that_is_read_in_place_costs_no_memory(name):
    call, rows, parameters = every_op(random_block(0, 100_000, longest=0), width=4)[name]
    table, *others = (torch.ones(shape) for shape in rows + parameters)

    def step():
        out = call(functional, table, *(tensor.requires_grad_() for tensor in others))
        if others:
            out.sum().backward()

    step()  # Compiling takes memory too.
    call = every_op(random_block(1, 100_000, longest=0), width=4)[name][0]
    tracemalloc.start()
    try:
        step()
        assert tracemalloc.get_traced_memory()[1] < len(table)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", [name for name in OPS if name != "take"])
def test_an_input_of_the_wrong_length_is_refused(name):
    call, rows, parameters = every_op(random_block(0))[name]
    tensors = [torch.ones(shape) for shape in rows + parameters]
    for place in range(name == "batch_norm", len(tensors)):
        with pytest.raises(ValueError, match=r"shape of|sources"):
            call(functional, *tensors[:place], tensors[place][1:], *tensors[place + 1 :])


@pytest.mark.parametrize("row", [-1, 4])
def test_a_row_that_is_not_there_is_refused(row):
    with pytest.raises(IndexError, match="x has 4 rows"):
        functional.take(torch.ones(4, 3), torch.tensor([0, row]).int())
