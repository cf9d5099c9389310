"""A training loop of one's own, on distgnn's batches and layers.

python examples/custom_loop.py STORE
"""

import sys

import torch
from torch.nn.functional import cross_entropy

import distgnn
from distgnn.nn.layers import SAGELayer


class Net(torch.nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.last = SAGELayer(inputs, 64), SAGELayer(64, outputs)

    def forward(self, blocks: list, x: torch.Tensor) -> torch.Tensor:
        return self.last(blocks[1], self.first(blocks[0], x).relu())


def main(store: str) -> float:
    train = distgnn.Loader(store, "train", fanout=(10, 10), batch_size=64)
    test = distgnn.Loader(store, "test", fanout=(-1, -1))
    model = Net(train.inputs, len(train.classes))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(10):
        for batch in train:
            optimiser.zero_grad()
            cross_entropy(model(batch.blocks, batch.x), batch.y).backward()
            optimiser.step()
    with torch.no_grad():
        right = [model(batch.blocks, batch.x).argmax(1) == batch.y for batch in test]
    return float(torch.cat(right).float().mean())


if __name__ == "__main__":
    print(f"Test accuracy: {main(sys.argv[1]):.3f}")
