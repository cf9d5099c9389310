"""Layers that map `(block, x)` to a row for each destination."""

from distgnn.nn.layers.attention import GATLayer, GATv2Layer, ProductLayer
from distgnn.nn.layers.base import Convolution, Dense, glorot
from distgnn.nn.layers.sums import GCNLayer, Learned, MaxLayer, SAGELayer, SumLayer

__all__ = [
    "Convolution",
    "Dense",
    "GATLayer",
    "GATv2Layer",
    "GCNLayer",
    "Learned",
    "MaxLayer",
    "ProductLayer",
    "SAGELayer",
    "SumLayer",
    "glorot",
]
