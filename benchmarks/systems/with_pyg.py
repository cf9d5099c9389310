"""PyG, with pyg-lib's samplers. Each layer computes only the rows that the next one reads."""

import itertools

import pyg_lib
from torch import Tensor

from benchmarks.systems.pyg_layers import Block, Graph, PyGLayers


class PyG(PyGLayers):
    def sample(self, graph: Graph, seeds: Tensor, fanout: list[int]) -> tuple[Tensor, list[Block]]:
        src, dst, inputs, _, nodes, edges = pyg_lib.sampler.neighbor_sample(
            graph.indptr, graph.indices, seeds, fanout, csc=True, return_edge_id=False
        )
        shapes = itertools.pairwise(itertools.accumulate(nodes))
        blocks = [
            self.block(src[:count], dst[:count], shape)
            for count, shape in zip(itertools.accumulate(edges), shapes, strict=True)
        ]
        return inputs, blocks[::-1]

    def induced(self, nodes: Tensor) -> Graph:
        indptr, indices, _ = pyg_lib.sampler.subgraph(*self.graph, nodes, return_edge_id=False)
        return self.graph_of(indptr, indices)


prepared = PyG.prepared
