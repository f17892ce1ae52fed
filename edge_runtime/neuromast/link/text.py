"""The text wire: one sample a line, as an Arduino sketch prints it."""

from neuromast.arrays import Array


def encode_lines(samples: Array) -> bytes:
    """A line per sample, with the digits that a float32 holds."""
    line = ",".join(["%.9g"] * samples.shape[1]) + "\n"
    return (line * len(samples) % tuple(samples.ravel().tolist())).encode("ascii")
