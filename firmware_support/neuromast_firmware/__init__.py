"""C kernels, a reference board and a MicroPython sensor node. Export reads them as data."""

from pathlib import Path

C_SOURCES = Path(__file__).with_name("c")
NODE_SOURCES = Path(__file__).with_name("micropython")
