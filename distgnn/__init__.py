"""Train graph neural networks on partitioned graphs."""

from distgnn.errors import RunError, UserError
from distgnn.launch.api import demo, generate, inspect, partition, predict, train
from distgnn.launch.submit import JobError, job, submit

__all__ = [
    "JobError",
    "RunError",
    "UserError",
    "demo",
    "generate",
    "inspect",
    "job",
    "partition",
    "predict",
    "submit",
    "train",
]
