"""Train graph neural networks on partitioned graphs."""

from distgnn.errors import RunError, UserError
from distgnn.launch.api import demo, generate, inspect, partition, predict, train

__all__ = ["RunError", "UserError", "demo", "generate", "inspect", "partition", "predict", "train"]
