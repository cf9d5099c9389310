"""Our layers against PyG's and DGL's, given the same weights."""

import pytest
import torch
from graphs import random_block, whole_block
from torch.nn import functional
from torch_geometric import nn as pyg

from distgnn.nn import layers
from distgnn.nn.architecture import Architecture
from distgnn.nn.layers import GATLayer, GCNLayer, SAGELayer
from distgnn.training.weights import new_model

NODES, INPUTS, OUTPUTS, HEADS = 50, 10, 12, 3
KINDS = {
    "gcn": lambda: GCNLayer(INPUTS, OUTPUTS),
    "sage": lambda: SAGELayer(INPUTS, OUTPUTS),
    "gat": lambda: GATLayer(INPUTS, OUTPUTS, HEADS),
    "gat averaged": lambda: GATLayer(INPUTS, OUTPUTS, HEADS, average=True),
}


@pytest.fixture(params=[True, False], ids=["aggregate first", "multiply first"])
def either_order(request, monkeypatch):
    monkeypatch.setattr(layers.Convolution, "_aggregates_first", lambda *_: request.param)
    monkeypatch.setattr("distgnn.ops.functional.SMALL", 0)


def random_adjacency(symmetric):
    torch.manual_seed(0)
    adjacency = torch.rand(NODES, NODES) < 0.1
    adjacency[0], adjacency[1], adjacency[:, 1] = True, False, False
    adjacency[0, 1] = False
    return (adjacency | adjacency.T if symmetric else adjacency).fill_diagonal_(False)


def pyg_layer(kind, ours):
    """Their layer, its call, and their weights in terms of ours."""
    weights = {"bias": ours.bias}
    if kind == "gcn":
        layer, weights["lin.weight"] = pyg.GCNConv(INPUTS, OUTPUTS), ours.weight[0].T
    elif kind == "sage":
        layer, (own, others) = pyg.SAGEConv(INPUTS, OUTPUTS), ours.weight.mT
        weights = {"lin_r.weight": own, "lin_l.weight": others, "lin_l.bias": ours.bias}
    else:
        layer = pyg.GATConv(INPUTS, ours.weight.shape[2], HEADS, concat=not ours.average)
        weights["lin.weight"] = ours.weight.mT.flatten(0, 1)
        weights.update(att_src=ours.a_src[None], att_dst=ours.a_dst[None])
    return lambda src, dst, x: torch.func.functional_call(
        layer, weights, (x, torch.stack([src, dst])), strict=True
    )


def dgl_layer(kind, ours):
    dgl = pytest.importorskip("dgl")
    weights = {"bias": ours.bias}
    if kind == "gcn":
        layer, weights["weight"] = dgl.nn.GraphConv(INPUTS, OUTPUTS), ours.weight[0]
    elif kind == "sage":
        layer, (own, others) = dgl.nn.SAGEConv(INPUTS, OUTPUTS, "mean"), ours.weight.mT
        weights = {"fc_self.weight": own, "fc_neigh.weight": others, "fc_self.bias": ours.bias}
    else:
        layer = dgl.nn.GATConv(INPUTS, ours.weight.shape[2], HEADS)
        weights["fc.weight"] = ours.weight.mT.flatten(0, 1)
        weights["bias"] = ours.bias.repeat(HEADS if ours.average else 1)
        weights.update(attn_l=ours.a_src[None], attn_r=ours.a_dst[None])

    def call(src, dst, x):
        graph = dgl.graph((src, dst), num_nodes=NODES)
        graph = graph if kind == "sage" else graph.add_self_loop()
        out = torch.func.functional_call(layer, weights, (graph, x), strict=True)
        return out.mean(1) if kind == "gat averaged" else out.flatten(1)

    return call


# On a directed graph DGL's GCN divides a source by its out-degree, and PyG's by its in-degree.
@pytest.mark.parametrize(
    ("theirs", "symmetric"), [(pyg_layer, True), (pyg_layer, False), (dgl_layer, True)]
)
@pytest.mark.parametrize("kind", KINDS)
def test_values_and_gradients_equal_the_peers(kind, theirs, symmetric, either_order):
    adjacency, ours = random_adjacency(symmetric), KINDS[kind]()
    torch.nn.init.normal_(ours.bias)
    x, grad = torch.randn(NODES, INPUTS, requires_grad=True), torch.randn(NODES, OUTPUTS)
    dst, src = adjacency.nonzero().T.contiguous()
    found, expected = (
        (out, *torch.autograd.grad(out, [x, *ours.parameters()], grad))
        for out in (ours(whole_block(adjacency), x), theirs(kind, ours)(src, dst, x))
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_a_model_with_links_and_layer_norm_follows_the_dense_formula(either_order):
    adjacency, x = random_adjacency(True), torch.randn(NODES, INPUTS)
    shape = Architecture("gcn", INPUTS, 4, 3, 8, dropout=0.5, residual=True, layer_norm=True)
    model = new_model(shape, 0).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    looped = adjacency + torch.eye(NODES)
    spread = looped / (looped.sum(1)[:, None] * looped.sum(1)).sqrt()
    expected = x
    for layer in model.layers[:2]:
        out = spread @ expected @ layer.convolution.weight[0] + layer.convolution.bias
        out = out + (expected if layer.link is None else expected @ layer.link[0])
        expected = functional.layer_norm(out, (8,), layer.gain, layer.shift).relu()
    expected = spread @ expected @ model.layers[2].weight[0] + model.layers[2].bias
    found = model([whole_block(adjacency)] * 3, x)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("destinations", [25, 0])
@pytest.mark.parametrize("kind", KINDS)
def test_a_block_with_no_edges_gives_finite_outputs_and_gradients(kind, destinations, either_order):
    layer, block = KINDS[kind](), random_block(0, destinations=destinations, longest=0)
    x = torch.randn(block.num_src, INPUTS, requires_grad=True)
    out = layer(block, x)
    assert out.shape == (destinations, OUTPUTS)
    for values in (out, *torch.autograd.grad(out.sum(), [x, *layer.parameters()])):
        assert values.isfinite().all()


def test_a_second_backward_pass_is_refused_and_not_wrong(monkeypatch):
    monkeypatch.setattr("distgnn.ops.functional.SMALL", 0)
    block = random_block(0)
    loss = GCNLayer(INPUTS, OUTPUTS)(block, torch.randn(40, INPUTS, requires_grad=True)).sum()
    loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
