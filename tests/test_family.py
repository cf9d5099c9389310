"""Each layer, head and readout against a dense formula or PyG, and under renumbering."""

from dataclasses import replace

import pytest
import torch
from graphs import open_graph, whole_block
from torch.nn import functional
from torch_geometric import nn as pyg

from distgnn.nn import layers
from distgnn.nn.architecture import READOUTS, Architecture
from distgnn.ops.block import Pairs, members_of
from distgnn.sampling.sampler import Sampler
from distgnn.training import inference
from distgnn.training.weights import new_model

NODES, INPUTS, HIDDEN, HEADS, EDGE = 24, 5, 6, 2, 3
SIZES = torch.tensor([9, 1, 14])
GRAPH = torch.arange(3).repeat_interleave(SIZES)
SUMS = [
    {"kind": "sage", "aggregator": aggregator, "self_weight": weight}
    for aggregator in ("sum", "mean", "max", "symmetric")
    for weight in ("shared", "separate")
]
SCORES = [{"kind": "gat", "attention": score} for score in ("additive", "dot", "bilinear", "mlp")]
OTHERS = [
    {"kind": "gin"},
    {"kind": "sage", "learned": "both"},
    {"kind": "mpnn", "edge_inputs": EDGE, "edge_hidden": 4},
    {"kind": "gcn", "batch_norm": True, "jumping": "concat"},
    {"kind": "gcn", "residual": True, "layer_norm": True, "jumping": "max"},
]


@pytest.fixture(params=[True, False], ids=["aggregate first", "multiply first"])
def either_order(request, monkeypatch):
    monkeypatch.setattr(layers.Convolution, "_aggregates_first", lambda *_: request.param)


@pytest.fixture
def graph():
    """Three directed graphs, of which one is a lone node: adjacency, features, edge features."""
    torch.manual_seed(0)
    adjacency = (torch.rand(NODES, NODES) < 0.3) & (GRAPH[:, None] == GRAPH)
    x = torch.randn(NODES, INPUTS, requires_grad=True)
    return adjacency.fill_diagonal_(False), x, torch.randn(NODES, NODES, EDGE)


def model_of(layers=1, outputs=HIDDEN, **shape):
    sizes = {"inputs": INPUTS, "outputs": outputs, "layers": layers, "hidden": HIDDEN}
    model = new_model(Architecture(heads=HEADS, **sizes, **shape), 0)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return model


def block_of(adjacency, edges):
    return replace(whole_block(adjacency), edge_features=edges[adjacency])


def assert_same_with_gradients(found, expected, model, x):
    grad, inputs = (
        torch.randn(found.shape),
        [x, *(p for p in model.parameters() if p.requires_grad)],
    )
    found, expected = ((out, *torch.autograd.grad(out, inputs, grad)) for out in (found, expected))
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=2e-4)


def aggregated(layer, adjacency, x, aggregator, separate, scale=1):
    counted, size = adjacency + torch.eye(NODES) * (not separate), adjacency.sum(1) + 1
    summed = {
        "sum": lambda: counted @ x,
        "mean": lambda: counted @ x / counted.sum(1, keepdim=True).clamp(min=1),
        "symmetric": lambda: counted / (size[:, None] * size).sqrt() @ x,
        "max": lambda: x.where(counted[..., None] > 0, -torch.inf).amax(1).nan_to_num(neginf=0),
    }[aggregator]()
    return scale * summed @ layer.weight[-1] + layer.bias + (x @ layer.weight[0] if separate else 0)


def linear(part, x):
    return x @ part.weight[0] + part.bias


@pytest.mark.parametrize("shape", SUMS, ids=str)
def test_aggregators_follow_the_dense_formula(graph, shape, either_order):
    scale = 0.25 if shape["aggregator"] == "sum" else 1
    (adjacency, x, _), model = graph, model_of(**shape, sum_scale=scale)
    separate = shape["self_weight"] == "separate"
    expected = aggregated(model.layers[0], adjacency, x, shape["aggregator"], separate, scale)
    assert_same_with_gradients(model([whole_block(adjacency)], x), expected, model, x)


def test_learned_aggregation_follows_the_dense_formula(graph):
    (adjacency, x, _), model = graph, model_of(kind="gin", learned="both")
    (layer,) = model.layers
    summed = aggregated(layer.layer, adjacency, linear(layer.before, x).relu(), "sum", False)
    expected = linear(layer.after, summed.relu())
    assert_same_with_gradients(model([whole_block(adjacency)], x), expected, model, x)


def test_gin_equals_pygs(graph, either_order):
    (adjacency, x, _), model = graph, model_of(kind="gin")
    first, second = model.layers[0].layer, model.layers[0].after
    theirs = pyg.GINConv(lambda h: linear(second, linear(first, h).relu()))
    expected = theirs(x, adjacency.nonzero().T.flip(0))
    assert_same_with_gradients(model([whole_block(adjacency)], x), expected, model, x)


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("bilinear", [False, True])
def test_product_attention_equals_torchs(graph, bilinear, average, either_order):
    (adjacency, x, _), layer = graph, layers.ProductLayer(INPUTS, HIDDEN, HEADS, average, bilinear)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    z, mask = x @ layer.weight, adjacency | torch.eye(NODES, dtype=torch.bool)
    out = functional.scaled_dot_product_attention(z @ layer.matrix if bilinear else z, z, z, mask)
    expected = (out.mean(0) if average else out.transpose(0, 1).flatten(1)) + layer.bias
    assert_same_with_gradients(layer(whole_block(adjacency), x), expected, layer, x)


@pytest.mark.parametrize("average", [False, True])
def test_mlp_attention_equals_pygs_gatv2(graph, average):
    (adjacency, x, _), layer = graph, layers.GATv2Layer(INPUTS, HIDDEN, HEADS, average)
    theirs = pyg.GATv2Conv(INPUTS, layer.heads[1], HEADS, concat=not average, bias=False)
    weights = {"lin_l.weight": layer.weight, "lin_r.weight": layer.query}
    weights = {name: value.mT.flatten(0, 1) for name, value in weights.items()}
    given = x, adjacency.nonzero().T.flip(0)
    out = torch.func.functional_call(theirs, weights | {"att": layer.a[None]}, given, strict=True)
    assert_same_with_gradients(layer(whole_block(adjacency), x), out + layer.bias, layer, x)


@pytest.mark.parametrize("sampled", [False, True])
def test_message_passing_follows_the_dense_formula(graph, sampled):
    """Every pair has a state in the formula, so it holds whichever edges a layer gets."""
    adjacency, x, edges = graph
    shape = {"kind": "mpnn", "edge_inputs": EDGE, "edge_hidden": 4, "aggregator": "sum"}
    model = model_of(3, head="mean", answers=1, **shape).body
    masks = [adjacency & (torch.rand(NODES, NODES) < 0.7) if sampled else adjacency for _ in "123"]
    blocks = [block_of(mask, edges) for mask in masks] if sampled else [block_of(*graph[::2])] * 3
    mean = functional.one_hot(GRAPH).T / SIZES[:, None]
    h, e, z, g = x, edges, None, torch.empty(3, 0)
    for mask, update, layer in zip(masks, model.messages.updates, model.layers, strict=True):
        terms = e @ update.edge[0] + h @ update.src[0] + linear(update.dst, h)[:, None]
        if z is not None:
            g = linear(update.pool, torch.cat([g, mean @ h, mean @ z], 1)).relu()
            terms = terms + (g @ update.graph[0])[GRAPH, None]
        e = terms.relu()
        z, node = (e * mask[..., None]).sum(1), layer.convolution
        h = (linear(node.own, h) + torch.cat([z, g[GRAPH]], 1) @ node.weight[0]).relu()
    assert_same_with_gradients(model(blocks, x, members_of(SIZES)), h, model, x)


@pytest.mark.parametrize("jumping", ["concat", "max"])
def test_batch_norm_and_jumping_knowledge_equal_torchs_and_pygs(graph, jumping):
    (adjacency, x, _), model = graph, model_of(3, 4, kind="gcn", batch_norm=True, jumping=jumping)
    running = [(torch.zeros(HIDDEN), torch.ones(HIDDEN)) for _ in model.layers]
    for training in (True, True, False):
        rows = [x]
        for layer, statistics in zip(model.layers, running, strict=True):
            out = aggregated(layer.convolution, adjacency, rows[-1], "symmetric", False)
            out = functional.batch_norm(out, *statistics, layer.gain, layer.shift, training)
            rows.append(out.relu())
        joined = pyg.JumpingKnowledge(jumping.replace("concat", "cat"))(rows[1:])
        expected = joined @ model.jumping.weight.flatten(0, 1) + model.jumping.bias
        found = model.train(training)([whole_block(adjacency)] * 3, x)
        assert_same_with_gradients(found, expected, model, x)


@pytest.mark.parametrize("shape", SUMS + SCORES + OTHERS, ids=str)
def test_renumbering_the_nodes_renumbers_the_outputs(graph, shape):
    (adjacency, x, edges), model, order = graph, model_of(3, **shape), torch.randperm(NODES)
    renumbered = block_of(adjacency[order][:, order], edges[order][:, order])
    expected = model([block_of(adjacency, edges)] * 3, x)[order]
    torch.testing.assert_close(model([renumbered] * 3, x[order]), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["rated", "bags"])
@pytest.mark.parametrize("shape", SUMS[4:5] + SCORES[2:] + OTHERS, ids=str)
def test_inference_layer_by_layer_equals_one_batch(request, monkeypatch, name, shape):
    monkeypatch.setattr(inference, "PIECE", 8000)
    graph, nodes = open_graph(request.getfixturevalue(name)), torch.arange(0, 300, 9).int()
    sizes = {"inputs": graph.features.width, "edge_inputs": 2 if name == "rated" else None}
    model = new_model(Architecture(outputs=4, layers=3, hidden=8, heads=2, **shape | sizes), 0)
    pieces = inference.Inference(graph, nodes, 3).run(model, "Testing", embed=True)
    _, found, embeddings = map(torch.cat, zip(*pieces, strict=True))
    batch, layers = Sampler(graph, [None] * 3, in_place=False).sample(nodes, 0), []
    model.watch = lambda number, block, h: layers.append(h.clone())
    torch.testing.assert_close(found, model(*batch), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(embeddings, layers[1][: len(nodes)], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", SCORES[1:] + OTHERS, ids=str)
def test_the_paths_of_large_batches_give_the_gradients_of_plain_torch(rated, monkeypatch, shape):
    monkeypatch.setattr("distgnn.ops.functional.SMALL", 0)
    monkeypatch.setattr("distgnn.ops.cpu.buffers.SMALL", 4)
    sampler = Sampler(open_graph(rated), [2, 2, 2], in_place=False)
    blocks, x = sampler.sample(torch.arange(0, 300, 40).int(), 0)
    sizes = {"inputs": 12, "edge_inputs": 2, "residual": True, "dropout": 0.5}
    model = new_model(Architecture(outputs=4, layers=3, hidden=64, heads=2, **shape | sizes), 0)
    found = model(blocks, x.requires_grad_())
    grad, inputs = torch.randn(8, 4), [x, *(p for p in model.parameters() if p.requires_grad)]
    found = found, *torch.autograd.grad(found, inputs, grad)
    monkeypatch.setattr("distgnn.ops.backends.of", lambda _: None)
    expected = (out := model(blocks, x)), *torch.autograd.grad(out, inputs, grad)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("readout", READOUTS)
def test_a_readout_equals_pygs_and_ignores_the_order_of_nodes(graph, readout):
    (adjacency, x, edges), members = graph, members_of(SIZES)
    model = model_of(2, kind="mpnn", edge_inputs=EDGE, head=readout, answers=2)
    head, blocks = model.head, [block_of(adjacency, edges)] * 2
    pool = pyg.aggr.AttentionalAggregation(lambda h: h @ head.gate[0])
    pool = {"sum": pyg.global_add_pool, "mean": pyg.global_mean_pool}.get(readout, pool)
    pooled = pool(model.body(blocks, x, members), GRAPH)
    expected = linear(head.score.second, linear(head.score.first, pooled).relu())
    assert_same_with_gradients(model(blocks, x, members), expected, model, x)
    order = (GRAPH + torch.rand(NODES)).argsort()
    renumbered = [block_of(adjacency[order][:, order], edges[order][:, order])] * 2
    torch.testing.assert_close(model(renumbered, x[order], members), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["dot", "mlp", "directed mlp", "edge"])
def test_scores_of_pairs_follow_their_formulas(graph, kind):
    head = model_of(kind="gcn", head=kind, answers=1, edge_inputs=EDGE, dot_scale=0.25).head
    h, own = torch.randn(NODES, HIDDEN, requires_grad=True), torch.randn(40, EDGE)
    src, dst = torch.randint(NODES, (2, 40), dtype=torch.int32)
    parts = [h[src] * h[dst], h[src], h[dst], own][: {"directed mlp": 3, "edge": 4}.get(kind, 1)]
    if kind == "dot":
        expected = (h @ h.T)[src, dst, None] / 4
    else:
        expected = linear(head.score.second, linear(head.score.first, torch.cat(parts, 1)).relu())
    found = head(h, Pairs(src, dst, own if kind == "edge" else None))
    assert_same_with_gradients(found, expected, head, h)
