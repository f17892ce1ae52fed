"""The onboard loop, from a port to the outputs."""

import os


def use_one_thread() -> None:
    """Call this before NumPy is imported. On our small arrays, more BLAS threads only spin."""
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(name, "1")
