"""Readers that turn the user's files and objects into a checked `Source`."""

from distgnn.partitioner.sources.assignment import read_assignment
from distgnn.partitioner.sources.dataset import read
from distgnn.partitioner.sources.edge_data import read_edge_features
from distgnn.partitioner.sources.edges import end_ids, read_edges
from distgnn.partitioner.sources.node_arrays import nodes_of
from distgnn.partitioner.sources.objects import table_of
from distgnn.partitioner.sources.source import Source

__all__ = [
    "Source",
    "end_ids",
    "nodes_of",
    "read",
    "read_assignment",
    "read_edge_features",
    "read_edges",
    "table_of",
]
