"""Train graph neural networks on partitioned graphs."""
