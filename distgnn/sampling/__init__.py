"""From the examples of a step to its blocks."""
