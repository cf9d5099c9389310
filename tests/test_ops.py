"""Each kernel equals its plain torch reference, in values and in gradients."""

from itertools import pairwise
from typing import get_args

import numpy as np
import pytest
import torch
from checks import assert_bfloat16_rounds_only_what_is_stored, assert_equals_reference
from graphs import open_graph, random_block
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from distgnn.ops import functional, hashing, reference, threads
from distgnn.ops.block import Activation, Layout, Norm
from distgnn.ops.cpu import buffers, dense, sampling
from distgnn.ops.sparse import SparseRows
from distgnn.ops.sparse import dense as made_dense

seeds = st.integers(0, 10_000)
widths = st.sampled_from([1, 3, 8, 31, 32, 47, 100, 300])
blocks = st.builds(
    random_block,
    seeds,
    weighted=st.booleans(),
    destinations=st.sampled_from([25, 0, 1, 40]),
    longest=st.sampled_from([9, 0]),
)


@pytest.fixture(autouse=True, scope="module", params=[1, 3], ids=lambda count: f"{count} threads")
def small_pieces(request):
    """Small inputs are split into ranges and tiles, and use recycled buffers."""
    with pytest.MonkeyPatch.context() as patch, threads.use(request.param):
        patch.setattr(threads, "GRAIN", 1)
        patch.setattr("distgnn.ops.functional.SMALL", 0)
        patch.setattr(dense, "TILE", 7)
        patch.setattr(buffers, "SMALL", 4)
        yield


@pytest.mark.parametrize("norm", get_args(Norm))
@given(layout=st.sampled_from(get_args(Layout)), block=blocks, width=widths)
def test_aggregate(norm, layout, block, width):
    shape = (block.num_src, 2 * width if layout == "split" else width)
    assert_equals_reference(lambda ops, x: ops.aggregate(block, x, norm, layout), shape)


@pytest.mark.parametrize("sliced", [False, True])
@given(block=blocks, width=widths, heads=st.integers(1, 5))
def test_attend(sliced, block, width, heads):
    assert_equals_reference(
        lambda ops, x, a, b: ops.attend(block, x, a / width**0.5, b / width**0.5),
        (block.num_src, heads * width if sliced else width),
        (heads, width),
        (heads, width),
    )


@given(block=blocks, width=widths, heads=st.integers(1, 4), half_input=st.booleans())
def test_bfloat16_rounds_only_what_is_stored(block, width, heads, half_input):
    assert_bfloat16_rounds_only_what_is_stored(block, width, heads, half_input)


def test_attention_survives_huge_scores():
    block, x, a = random_block(0), torch.randn(40, 8) * 1e3, torch.randn(2, 8) * 10
    out = functional.attend(block, x, a, a)
    torch.testing.assert_close(out, reference.attend(block, x, a, a), rtol=1e-2, atol=1.0)


@pytest.mark.parametrize("rate", [None, 0.0, 0.3])
@given(block=blocks, width=widths, groups=st.integers(1, 3))
def test_linear_and_activate(rate, block, width, groups):
    activation = None if rate is None else Activation(block.dst_ids, block.key, rate)
    rows = block.num_dst
    assert_equals_reference(
        lambda ops, x, w, b: ops.linear(x, w, b, activation),
        (rows, groups * 5),
        (groups, 5, width),
        (groups * width,),
    )
    assert_equals_reference(
        lambda ops, x, b: ops.activate(x, b, activation), (rows, width), (width,)
    )


@pytest.mark.parametrize(("groups", "inputs", "outputs"), [(1, 200, 130), (3, 70, 65), (2, 64, 64)])
def test_a_thinned_gradient_spans_several_words_and_panels(groups, inputs, outputs, monkeypatch):
    monkeypatch.setattr(dense, "TILE", 200)
    activation = Activation(torch.arange(700, dtype=torch.int32), 1, 0.5)
    assert_equals_reference(
        lambda ops, x, w: ops.linear(x, w / inputs**0.5, None, activation),
        (700, groups * inputs),
        (groups, inputs, outputs),
    )


def test_a_thinned_gradient_has_the_strides_of_its_weights():
    weight = torch.ones(1, 100, 8, requires_grad=True)
    out = functional.linear(
        torch.ones(1, 100), weight, None, Activation(torch.ones(1).int(), 1, 0.5)
    )
    assert torch.autograd.grad(out.sum(), weight)[0].stride() == weight.stride()


@given(seed=seeds, rows=st.sampled_from([40, 0, 1]), width=widths)
def test_linear_on_sparse_rows(seed, rows, width):
    rng = np.random.default_rng(seed)
    x = torch.tensor(rng.normal(size=(50, 60)) * (rng.random((50, 60)) < rng.random((50, 1)) ** 4))
    indptr = torch.tensor([0, *(x != 0).sum(1).cumsum(0)])
    table = SparseRows(indptr, x.nonzero()[:, 1].int(), x[x != 0].float(), 60)
    chosen = torch.tensor(rng.permutation(50)[:rows])
    given = {functional: table.index_select(0, chosen), reference: x[chosen]}
    assert_equals_reference(lambda ops, w: ops.linear(given[ops], w, None, None), (1, 60, width))
    assert made_dense(given[functional]).equal(x[chosen].float())


@given(rows=st.integers(0, 30), width=st.sampled_from([1, 8, 47, 300]))
def test_layer_norm(rows, width):
    assert_equals_reference(lambda ops, x, w: ops.layer_norm(x, w), (rows, width), (width,))


def test_dropout_is_independent_across_nodes_columns_and_steps():
    ids = torch.arange(4000, dtype=torch.int32)
    masks = [
        functional.activate(torch.ones(4000, 64), None, Activation(ids, key, 0.25))
        for key in (hashing.key(0, hashing.Purpose.DROPOUT, step) for step in (0, 1))
    ]
    assert masks[0].mean() == pytest.approx(1, abs=0.005)
    assert (masks[0] == 0).float().mean() == pytest.approx(0.25, abs=0.005)
    correlation = torch.cat([masks[0], masks[0].roll(1, 0), masks[1]], 1).T.corrcoef()
    assert (correlation - torch.eye(192)).abs().max() < 0.08


def test_nan_passes_through_the_activation():
    x = torch.full((2, 40), torch.nan)
    assert functional.activate(x, None, Activation(torch.arange(2).int(), 0, 0.0)).isnan().all()


def test_an_input_of_the_wrong_length_is_refused():
    with pytest.raises(ValueError, match="40 sources, but x has 39 rows"):
        functional.aggregate(random_block(0), torch.zeros(39, 4), "mean", "add")


def test_a_buffer_is_recycled_only_after_its_last_view_dies():
    buffers.release()
    first = buffers.empty(50, 20)
    where, view = first.data_ptr(), first[3:].numpy()
    del first
    second = buffers.empty(50, 20)
    assert second.data_ptr() != where
    del view
    assert buffers.empty(40, 20).data_ptr() == where


def rows_of(indptr, ids):
    return [sorted(ids[start:stop].tolist()) for start, stop in pairwise(indptr.tolist())]


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("confined", [False, True])
@given(seed=seeds, fanout=st.sampled_from([1, 3, 30, None]), count=st.sampled_from([50, 0, 1]))
def test_neighbours(shared, confined, seed, fanout, count):
    graph, rng = random_block(seed, 120, 120, longest=12), np.random.default_rng(seed)
    nodes = torch.tensor([0, *rng.permutation(119) + 1][:count], dtype=torch.int32)
    inside = torch.tensor(rng.random(120) < 0.6) if confined else None
    arguments = graph.indptr, graph.indices, nodes, fanout, seed, shared, inside
    chosen = rows_of(*sampling.neighbours(*arguments))
    assert chosen == rows_of(*reference.neighbours(*arguments))
    everything = rows_of(graph.indptr, graph.indices)
    for node, row in zip(nodes, chosen, strict=True):
        candidates = {j for j in everything[node] if inside is None or inside[j]}
        assert set(row) <= candidates
        assert len(set(row)) == len(row) == min(len(candidates), fanout or 120)


@pytest.mark.parametrize("shared", [False, True])
def test_every_pair_of_neighbours_is_equally_likely(shared):
    star = torch.tensor([0, 8]), torch.arange(1, 9).int(), torch.zeros(1).int()
    keys = (hashing.key(0, hashing.Purpose.NEIGHBOURS, step) for step in range(2800))
    pairs = [sorted(sampling.neighbours(*star, 2, key, shared)[1].tolist()) for key in keys]
    counts = np.unique(pairs, axis=0, return_counts=True)[1]
    assert len(counts) == 28
    assert stats.chisquare(counts).pvalue > 0.001


@given(seed=seeds)
def test_relabelling_puts_the_destinations_first(seed):
    rng, numbering = np.random.default_rng(seed), sampling.Numbering(50)
    for _ in range(2):
        nodes = torch.tensor(rng.permutation(50)[: rng.integers(10)], dtype=torch.int32)
        ids = torch.tensor(rng.integers(0, 50, rng.integers(200)), dtype=torch.int32)
        rows = ids.clone()
        found = numbering.relabel(nodes, rows)
        assert found.tolist() == list(dict.fromkeys([*nodes.tolist(), *ids.tolist()]))
        assert torch.equal(found[rows], ids)


def test_one_row_cut_from_a_wider_one_is_read_where_it_is():
    """It counts as contiguous, though its stride is that of the wider row."""
    block = random_block(0, sources=1, destinations=1)
    assert_equals_reference(lambda ops, x: ops.aggregate(block, x[:, :3], "sum", "add"), (1, 8))


def test_sparse_rows_drop_what_dense_ones_do(bags):
    rows = open_graph(bags).sparse
    dropout = Activation(torch.arange(300, dtype=torch.int32) * 7, 1, 0.25)
    found, whole = made_dense(reference.drop(rows, dropout)), made_dense(rows)
    torch.testing.assert_close(found, reference.drop(whole, dropout))
    torch.testing.assert_close(found[found > 0], whole[found > 0] / 0.75)
    assert found.count_nonzero() / whole.count_nonzero() == pytest.approx(0.75, abs=0.04)
