"""What objects do besides crossing the region: stop, turn back, and pass outside it."""

import numpy as np

from neuromast.arrays import Array
from neuromast.rig import Rig
from neuromast_train.simulator.tank.bodies import MovingDipoles
from neuromast_train.simulator.tank.flow import Flow
from neuromast_train.simulator.tank.paths import PATH_POINTS, is_clear, random_path

# Distances are shares of the region's length.
SHORTEST_LEG = 0.08
OVERRUN = 0.25
"""How far an object may go on beyond the region's ends."""
FRINGE = 0.13
"""How far beside the region a network still learns to place an object, and so to refuse it."""
OUTSIDE = (0.145, 0.55)
"""From and to where it learns only that the object is not in the region."""
OFF_PLANE = 0.03
LEAST_DIFFERENCE = 0.01
"""An outside path is kept if no path in the region explains all but this share of its power."""
COMPARED_POINTS, RIVALS, ATTEMPTS = 9, 9, 10


def legs(rig: Rig, rng: np.random.Generator, looping: bool = False) -> list[Array]:
    """Paths from rest to rest that join up, on and back along one line or off to anywhere."""
    line = _loops(rig, rng)
    if not looping or not is_clear(rig, line).all():
        line = random_path(rig, rng, curved=rng.random() < 0.2)
    length, steps = np.ptp(rig.bounds, axis=0).max(), np.linspace(0, 1, PATH_POINTS)
    here, paths = rng.random() * (rng.random() < 0.4), []
    for _ in range(rng.integers(1, 4)):
        while abs((there := np.clip(rng.uniform(-0.1, 1.1), 0, 1)) - here) < SHORTEST_LEG:
            pass
        shares = np.linspace(here, there, PATH_POINTS)
        paths.append(np.array([np.interp(shares, steps, row) for row in line]))
        here = there
    start, end = paths[-1][:, -1], np.pad(rng.uniform(*rig.bounds), (0, 3 - rig.dimensions))
    if rng.random() < 0.5:
        # Sideways, since a random point of a long region nearly always lies along it.
        along = np.abs(line[:, -1] - line[:, 0]).argmax()
        end[along] += rng.random() * (start[along] - end[along])
        leg = np.linspace(start, end, PATH_POINTS).T
        if np.linalg.norm(end - start) > SHORTEST_LEG * length and is_clear(rig, leg).all():
            paths.append(leg)
    return paths


def _loops(rig: Rig, rng: np.random.Generator) -> Array:
    """An ellipse whose centre drifts, followed for up to two turns."""
    (low, high), steps = rig.bounds, np.linspace(0, 1, PATH_POINTS)
    radii = (high - low).min() / 2 * rng.uniform(0.5, 1, rig.dimensions)
    first, last = rng.uniform(low + radii, high - radii, (2, rig.dimensions))
    centres = np.linspace(first, first + rng.random() ** 2 * (last - first), PATH_POINTS).T
    angles = 2 * np.pi * (rng.random() + rng.choice([-1, 1]) * rng.uniform(1, 2) * steps)
    phases = np.array([0, np.pi / 2, rng.uniform(0, 2 * np.pi)])[: rig.dimensions, None]
    return np.pad(
        centres + radii[:, None] * np.cos(angles + phases), ((0, 3 - rig.dimensions), (0, 0))
    )


def fringe_path(rig: Rig, rng: np.random.Generator) -> Array:
    """A crossing that overruns the region's ends, and may stray just beside it or off its plane."""
    length, path = (
        np.ptp(rig.bounds, axis=0).max(),
        overrun(rig, random_path(rig, rng), *rng.uniform(0, OVERRUN, 2)),
    )
    along = np.ptp(path, axis=1).argmax()
    shift = length * rng.uniform(-1, 1, 3) * [FRINGE, FRINGE, OFF_PLANE] * (np.arange(3) != along)
    shifted = path + shift[:, None]
    apart = _clearance(rig, shifted) > 0.7 * _clearance(rig, path)
    return shifted if apart and is_clear(rig, shifted).all() else path


def outside_path(
    rig: Rig,
    flow: Flow,
    weights: Array,
    radius: float,
    rng: np.random.Generator,
    along_x: bool = False,
) -> Array | None:
    """A pass beside, above or behind the region. None if the array could not tell from inside.

    A line of pressure sensors, for one, feels the same from every direction around it. With
    `along_x`, a fly-by through its middle misses the region too.
    """
    low, high = np.pad(rig.bounds, ((0, 0), (0, 3 - rig.dimensions)))
    for _ in range(ATTEMPTS):
        path = random_path(rig, rng, curved=rng.random() < 0.1)
        along = int(np.ptp(path, axis=1).argmax())
        axis = rng.choice([k for k in (0, 1, 2, 2) if k != along and (k or not along_x)])
        gap = (high - low).max() * OUTSIDE[0] * (OUTSIDE[1] / OUTSIDE[0]) ** rng.random() ** 2.5
        # A large body reaches into the region from further away.
        gap = max(gap, 2 * radius)
        path[axis] = rng.choice([low[axis] - gap, high[axis] + gap])
        if not is_clear(rig, path).all():
            continue
        if _unexplained(flow, weights, path, along, low, high) > LEAST_DIFFERENCE:
            return overrun(rig, path, *rng.uniform(0, OVERRUN, 2)) if rng.random() < 0.3 else path
    return None


def _unexplained(
    flow: Flow, weights: Array, path: Array, along: int, low: Array, high: Array
) -> float:
    """The share of a path's power that the most similar line through the region leaves."""
    points = path[:, :: PATH_POINTS // COMPARED_POINTS]
    sides = [np.unique(np.linspace(low[k], high[k], RIVALS * (k != along) or 1)) for k in range(3)]
    lines = np.reshape(np.meshgrid(*sides), (3, -1, 1)).repeat(points.shape[1], axis=2)
    lines[along] = points[along]
    places = np.hstack([points, lines.reshape(3, -1)])
    # So small a moment keeps the pressure linear in it. Its rate needs three instants a place.
    time, velocity = np.array([-1e-3, 0, 1e-3]), np.eye(3)[along][:, None, None]
    position = (places[..., None] + velocity * time).reshape(3, 1, -1)
    field = flow.field(
        MovingDipoles(position, np.broadcast_to(1e-7 * velocity, position.shape)), 1e-3
    )
    readings = flow.felt(field, np.arange(field.shape[1]) * time[2], None)[:, 1::3].T * weights
    patterns = readings.reshape(-1, points.shape[1] * len(weights))
    patterns /= np.linalg.norm(patterns, axis=1, keepdims=True) + 1e-300
    return float(1 - ((patterns[1:] @ patterns[0]) ** 2).max())


def overrun(rig: Rig, path: Array, before: float, after: float) -> Array:
    """The path, longer by these shares at its ends where there is room for that."""
    along = np.ptp(path, axis=1).argmax()
    (first, last), longer = path[along, [0, -1]], path.copy()
    longer[along] = first + (last - first) * np.linspace(-before, 1 + after, PATH_POINTS)
    return longer if is_clear(rig, longer).all() else path


def _clearance(rig: Rig, path: Array) -> float:
    return float(np.linalg.norm(path.T[::8, None] - rig.ports, axis=2).min())
