"""Readers that turn the user's files into a checked `Source`."""

from distgnn.partitioner.sources.assignment import read_assignment
from distgnn.partitioner.sources.dataset import read
from distgnn.partitioner.sources.source import Source

__all__ = ["Source", "read", "read_assignment"]
