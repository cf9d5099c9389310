"""Models as users write them. They are importable, so that workers can make them."""

import torch
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.utils import dropout_edge


class Stack(nn.Module):
    def __init__(self, convs, link=False, norm=None, thin=False):
        super().__init__()
        self.convs, self.link, self.norm, self.thin = nn.ModuleList(convs), link, norm, thin

    def forward(self, x, edge_index):
        if self.thin:
            edge_index, _ = dropout_edge(edge_index, 0.2, training=self.training)
        x = self.convs[0](x, edge_index).relu()
        x = x if self.norm is None else self.norm(x)
        for conv in self.convs[1:-1]:
            x = conv(x, edge_index).relu() + (x if self.link else 0)
        return self.convs[-1](x, edge_index).log_softmax(1)


class Propagated(nn.Module):
    def __init__(self, num_features, num_classes):
        super().__init__()
        self.linear, self.spread = nn.Linear(num_features, num_classes), pyg.APPNP(3, 0.2)
        self.unused = nn.Linear(2, 2)

    def forward(self, data):
        return self.spread(self.linear(data.x), data.edge_index)


class ByHand(nn.Module):
    """Message passing with no layer of PyG's."""

    def __init__(self, a, b):
        super().__init__()
        self.linear = nn.Linear(a, b)

    def forward(self, x, edge_index):
        x = self.linear(x)
        return x + torch.zeros_like(x).index_add(0, edge_index[1], x[edge_index[0]]) / 5


def gcn(inputs, outputs, **how):
    sizes = [(inputs, 8), (8, 8), (8, outputs)]
    return Stack([pyg.GCNConv(*pair, cached=True) for pair in sizes], **how)


PYG = {
    "gcn": gcn,
    "residual": lambda a, b: gcn(a, b, link=True),
    "batch norm": lambda a, b: gcn(a, b, link=True, norm=pyg.BatchNorm(8)),
    "dropped edges": lambda a, b: gcn(a, b, thin=True),
    "lazy sage": lambda a, b: Stack([pyg.SAGEConv(-1, 8), pyg.SAGEConv(8, b)]),
    "gat": lambda a, b: Stack([pyg.GATConv(a, 4, 2), pyg.GATv2Conv(8, b)]),
    "jumping gin": lambda a, b: pyg.GIN(a, 8, 2, b, jk="cat"),
    "edge conv": lambda a, b: pyg.EdgeConv(pyg.MLP([2 * a, 8, b])),
    "chebyshev": lambda a, b: pyg.ChebConv(a, b, 2),
    "graph norm": lambda a, b: gcn(a, b, norm=pyg.GraphNorm(8)),
    "sgc": lambda a, b: pyg.SGConv(a, b, K=2, cached=True),
    "appnp": Propagated,
    "by hand": ByHand,
}
