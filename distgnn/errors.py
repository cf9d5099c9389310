"""The errors that are reported as one message, with no traceback."""


class UserError(ValueError):
    """A mistake in the input or the options. The message names the cause and the way out."""


class RunError(RuntimeError):
    """A job that was set up correctly could not finish."""
