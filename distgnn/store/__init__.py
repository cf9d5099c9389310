"""The format on disk, and the read-only graph in memory."""
