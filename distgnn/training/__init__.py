"""The loop, exact inference, and the run folder."""
