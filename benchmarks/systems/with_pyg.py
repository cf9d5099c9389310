"""PyG, with pyg-lib's samplers. Each layer computes only the rows that the next one reads.

Its sampler cannot leave out edges. As with `LinkNeighborLoader`, a link step's own edges stay in.
"""

import itertools

import pyg_lib
from torch import Tensor

from benchmarks.systems.pyg_layers import Block, Graph, PyGLayers


class PyG(PyGLayers):
    def sample(self, graph: Graph, seeds: Tensor, fanout: list[int]) -> tuple[Tensor, list[Block]]:
        src, dst, inputs, ids, nodes, edges = pyg_lib.sampler.neighbor_sample(
            graph.indptr, graph.indices, seeds, fanout, csc=True, return_edge_id=self.reads_edges
        )
        shapes = itertools.pairwise(itertools.accumulate(nodes))
        blocks = [
            self.block(src[:count], dst[:count], shape, ids)
            for count, shape in zip(itertools.accumulate(edges), shapes, strict=True)
        ]
        return inputs, blocks[::-1]

    def induced(self, nodes: Tensor) -> Graph:
        return Graph(*pyg_lib.sampler.subgraph(*self.graph[:2], nodes, self.reads_edges))


prepared = PyG.prepared
