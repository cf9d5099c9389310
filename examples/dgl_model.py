"""A DGL model, with nothing of distgnn in it.

distgnn train STORE --out RUN --model examples.dgl_model:SAGE
"""

from typing import Any

from dgl.nn import SAGEConv
from torch import Tensor, nn


class SAGE(nn.Module):
    def __init__(self, in_size: int, hid_size: int, out_size: int, dropout: float = 0.5) -> None:
        super().__init__()
        sizes = [(in_size, hid_size), (hid_size, hid_size), (hid_size, out_size)]
        self.layers = nn.ModuleList(SAGEConv(*pair, "mean") for pair in sizes)
        self.dropout = nn.Dropout(dropout)

    def forward(self, blocks: list[Any], x: Tensor) -> Tensor:
        for layer, block in zip(self.layers, blocks, strict=True):
            x = layer(block, x)
            if layer is not self.layers[-1]:
                x = self.dropout(x.relu())
        return x
