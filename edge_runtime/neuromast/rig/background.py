"""The patterns across the channels that are no source: the vehicle's own flow, and learnt ones."""

import numpy as np

from neuromast import limits
from neuromast.arrays import Array
from neuromast.physics.background import orthonormal, remove
from neuromast.rig.description import Description
from neuromast.rig.parts import Background
from neuromast.rig.response import build_response, own_flow
from neuromast.rig.table import Table

# The vehicle's own patterns leave a solver at least this many spare channels.
KEPT_SPARE = 4
# An array that is small beside its region cannot tell a current from a source. Unless the rig asks
# for those patterns, they may multiply the median error by this at most.
MOST_COST = 2.0
# Of `Rig.own_flow`, by how much a vehicle does each: surge, sway, yaw, heave, pitch and roll.
MOTIONS = [0, 1, 5, 2, 4, 3]


def read_background(table: Table, channels: int) -> Background:
    table.allow("still", "patterns", "speed")
    rows = table.values.get("patterns", [])
    if not isinstance(rows, list) or not all(isinstance(row, list) for row in rows):
        table.fail("patterns", "must be a list of lists, such as `neuromast calibrate` writes")
    if len(rows) >= channels or any(len(row) != channels for row in rows):
        table.fail(
            "patterns",
            f"must be under {channels} lists of {channels} numbers, one per channel; after a "
            "change of sensors, remove it and run `neuromast calibrate --background` again",
        )
    each = (Table({"patterns": row}, table.origin, table.prefix) for row in rows)
    patterns = tuple(row.numbers("patterns", [channels]) or () for row in each)
    still = table.flag("still", False) if "still" in table else None
    speed = table.numbers("speed", [1, 2], most=limits.MAX_SPEED)
    if speed and not (0 <= speed[0] <= speed[-1] and speed[-1] > 0):
        table.fail("speed", f"must be [low, high] in m/s, from zero up, not {list(speed)}")
    if speed and still:
        table.fail("speed", "contradicts background.still = true; keep one")
    return Background(still, patterns, (speed[0], speed[-1]) if speed else None)


def background_patterns(rig: Description, weights: Array) -> Array:
    """See `Rig.background`."""
    own = np.empty((0, len(rig.channels)))
    # A tone's amplitude holds no steady flow, so it has these patterns only if the array is shaken.
    still = rig.stated_background.still
    if still is False or (still is None and rig.source.reads_offsets):
        working = int(rig.enabled.sum())
        most = working // 2 - 1
        if not (rig.pressure & rig.enabled).any():
            most = min(most, working - rig.unknowns - KEPT_SPARE)
        own = _independent(_own_patterns(rig), weights)[: max(most, 0)]
        asked = still is False or rig.stated_background.speed
        if not asked and len(own) and _cost(rig, own, weights) > MOST_COST:
            own = own[:0]
    learnt = np.reshape(rig.stated_background.patterns, (-1, len(rig.channels)))
    return _independent(np.concatenate([own, learnt]), weights)


def _own_patterns(rig: Description) -> Array:
    """Depth, then each motion, and lastly the depth that a tilt adds along each axis."""
    references = np.array([c.reference or (0.0, 0.0, 0.0) for c in rig.channels])
    absolute = rig.pressure & np.array([c.reference is None for c in rig.channels])
    # Velocity follows a motion and pressure its rate of change, so each kind has its own weight.
    motions = [flow * kind for flow in own_flow(rig).T[MOTIONS] for kind in rig.kinds]
    return np.array([absolute, *motions, *(rig.positions - references).T * rig.pressure])


def _cost(rig: Description, patterns: Array, weights: Array) -> float:
    """The median factor by which fitting these patterns raises a solver's error."""
    if (rig.pressure & rig.enabled).any():
        return 1.0
    rng, ndim = np.random.default_rng(0), rig.dimensions
    places = rig.random_places(64, rng).T
    response = build_response(rig, ndim, np.float64, weights, True)
    plain = response.jacobian(places, rng.standard_normal(places.shape))
    beside = remove(orthonormal(patterns * weights), plain.copy())
    before, after = (
        np.linalg.norm(np.linalg.pinv(j.T)[:, ndim:], axis=(1, 2)) for j in (plain, beside)
    )
    return float(np.median(after / before))


def _independent(patterns: Array, weights: Array) -> Array:
    weighted = patterns * weights
    # Rounding leaves a trace of a motion that no channel feels.
    felt = np.abs(weighted).max(axis=1, initial=0) > 1e-9 * np.abs(weighted).max(initial=0)
    return patterns[orthonormal(weighted * felt[:, None]).any(axis=1)]
