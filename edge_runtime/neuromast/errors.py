"""The one exception that users are meant to read."""


class NeuromastError(ValueError):
    """Bad input. The message names the file, the place in it, and what to do."""
