"""Sizes and rates past which input is refused before anything is allocated."""

MAX_RIG_BYTES = 1_000_000
MAX_SENSORS = 256
MAX_MODEL_ERROR = 0.5
MAX_PROFILE_POINTS = 400
MAX_SLENDERNESS = 40.0
MAX_FLATNESS = 5.0
"""A hull's length over its diameter, and its diameter over its length."""
MAX_MESH_BYTES = 300_000_000
MAX_MESH_TRIANGLES = 2_000_000
MIN_MESH_CELLS = 6
"""Across the thickest part of a mesh, on the grid that stands for it."""
MAX_HULL_TO_SCENE = 20.0
"""A mesh's length over the size of the sensors and the region together, and the inverse."""
MAX_SOURCES = 3
MAX_SPEED = 100.0
MAX_SAMPLE_RATE = 1e6
MAX_FIX_RATE = 10_000.0
MAX_SAMPLES_PER_FIX = 2**40
MIN_WINDOW_SAMPLES = 32
MAX_WINDOW_SAMPLES = 2**19
MAX_WINDOW_VALUES = 2**24
"""Samples times channels behind one fix."""
MAX_TABLE_POINTS = 40_000
MAX_TABLE_VALUES = 2**24
