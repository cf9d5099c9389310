"""The examples, loss and metrics of each task."""
