"""The store's format."""

SPLITS = ("train", "valid", "test")
"""In memory a node's split is its position here, or -1 for none."""

MAX_NODES = 2**31 - 1
"""Stored ids are 32-bit in memory. Edge offsets are 64-bit, so edges have no such limit."""
