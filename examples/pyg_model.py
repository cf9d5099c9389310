"""A PyG model, with nothing of distgnn in it.

distgnn train STORE --out RUN --model examples.pyg_model:GCN
"""

from torch import Tensor, nn
from torch_geometric.nn import GCNConv


class GCN(nn.Module):
    def __init__(
        self, in_channels: int, hidden_channels: int, out_channels: int, dropout: float = 0.5
    ) -> None:
        super().__init__()
        self.conv1 = GCNConv(in_channels, hidden_channels)
        self.conv2 = GCNConv(hidden_channels, out_channels)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = self.dropout(self.conv1(x, edge_index).relu())
        return self.conv2(x, edge_index)
