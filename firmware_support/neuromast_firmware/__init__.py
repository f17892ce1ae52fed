"""C and MicroPython sources, which export reads as data."""
