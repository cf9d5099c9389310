"""The GPU baseline: PyG's layers, fed by a neighbour sampler that runs on the card.

PyG has no such sampler of its own. The graph and the features are on the card too.
"""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from benchmarks.measure import Step
from benchmarks.systems.peer import Batch
from benchmarks.systems.pyg_layers import Block, Graph, PyGLayers
from benchmarks.workloads import Job


def _overlapped(batches: Iterator[Batch]) -> Iterator[Batch]:
    """The card draws each batch while it uses the last, and after it has used the one before."""
    main, side = torch.cuda.current_stream(), torch.cuda.Stream(priority=-1)
    side.wait_stream(main)
    while True:
        with torch.cuda.stream(side):
            batch = next(batches)
        main.wait_stream(side)
        side.wait_stream(main)
        yield batch


class OnGPU(PyGLayers):
    NAME: str

    def _training(self, batches: Iterator[Batch]) -> Iterator[Step]:
        overlaps = self.job.setting["order"] == "overlap"
        return super()._training(_overlapped(batches) if overlaps else batches)


class WithTorch(OnGPU):
    NAME = "a vectorised torch sampler"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._row_of = torch.full((self.nodes,), -1, device=self.device)

    def sample(self, graph: Graph, seeds: Tensor, fanout: list[int]) -> tuple[Tensor, list[Block]]:
        nodes, blocks, row_of = seeds, [], self._row_of
        row_of[nodes] = torch.arange(len(nodes), device=self.device)
        for most in fanout:
            first, turns = graph.indptr[nodes], torch.arange(most, device=self.device)
            degree = (graph.indptr[nodes + 1] - first)[:, None]
            # Sorted draws, each moved on by its rank, are distinct. They are nearly uniform.
            draws = torch.rand(len(nodes), most, device=self.device) * (degree - most + 1).relu_()
            picks = draws.long().sort().values + turns
            dst, turn = (turns < degree).nonzero(as_tuple=True)
            src = graph.indices[first[dst] + picks[dst, turn]]
            new = src[row_of[src] < 0].unique()
            shape = len(nodes), len(nodes) + len(new)
            row_of[new] = torch.arange(*shape, device=self.device)
            nodes = torch.cat([nodes, new])
            blocks.insert(0, self.block(row_of[src], dst, shape))
        row_of.index_fill_(0, nodes, -1)
        return nodes, blocks


class WithDGL(OnGPU):
    NAME = "DGL's sampler"

    def graph_of(self, indptr: Tensor, indices: Tensor) -> Any:
        import dgl

        return dgl.graph(("csc", (indptr, indices, indices[:0])), num_nodes=len(indptr) - 1)

    def sample(self, graph: Any, seeds: Tensor, fanout: list[int]) -> tuple[Tensor, list[Block]]:
        import dgl

        inputs, _, drawn = dgl.dataloading.NeighborSampler(fanout[::-1]).sample_blocks(graph, seeds)
        blocks = []
        for block in drawn:
            src, dst = block.edges()
            dst, order = dst.sort()
            blocks.append(
                self.block(src[order], dst, (block.num_dst_nodes(), block.num_src_nodes()))
            )
        return inputs, blocks


def installed() -> list[type[OnGPU]]:
    return [WithTorch, WithDGL] if find_spec("dgl") else [WithTorch]
