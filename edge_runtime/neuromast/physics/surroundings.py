"""The flow among boundaries and around a hull, in full. compression.py makes it cheap.

The hull is solved by the method of fundamental solutions. Dipoles inside it, with their images in
the boundaries, cancel the flow through its skin in the least-squares sense. What leaks through is
weighed by the potential that it makes, which is then taken off again at the sensors. What the hull
adds at a sensor is linear in the flow that meets it, which velocity taps normal to the skin read.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.physics.boundaries import Boundary, Images, mirror_images, paired_axes
from neuromast.physics.dipole import DipoleField, Taps
from neuromast.physics.hull import Hull, Patches
from neuromast.physics.leak import flat_potential, leak_flow
from neuromast.physics.linalg import dot
from neuromast.physics.mesh_hull import MeshHull
from neuromast.physics.selection import select_columns

# More images may change a typical source's readings by no more than this share.
SERIES_TOLERANCE = 3e-4
# Rigid walls on all sides converge slowly. At the limit of images, this much will do.
LOOSEST_SERIES = 1e-2
# Between a floor and a surface the field dies away with distance. Errors are then measured against
# this share of the field in open water.
FAINTEST = 0.03
MOST_IMAGES = 25_000
PAIRS_PER_BLOCK = 2**14
# Beyond this many pairs of a tap and a distant image, a few of each stand in for the rest.
MOST_DIRECT_PAIRS = 2e7
MOST_STAND_INS = 130
TRIALS = 700
HULL_RIDGE = 1e-9
# A patch's own leak also counts as a potential of this many spacings, to keep the flow smooth.
LOCAL_LEAK = 0.5
# Against boundary elements, the error was 0.9 to 1.5 times what the leak adds at the sensors.
ERROR_PER_LEAK = 1.2


@dataclass(frozen=True)
class Surroundings:
    """What bounds the water. With neither boundaries nor a hull, it is open."""

    boundaries: tuple[Boundary, ...] = ()
    hull: Hull | MeshHull | None = None

    def __bool__(self) -> bool:
        return bool(self.boundaries or self.hull)

    @property
    def needs_solving(self) -> bool:
        """False where a few mirror images are the whole answer."""
        return bool(self.hull or paired_axes(self.boundaries))

    @property
    def sealed(self) -> bool:
        """Within six rigid walls, only differences of pressure are defined."""
        return sum(plane.kind == "wall" for plane in self.boundaries) == 6

    @property
    def box(self) -> Array:
        """The lower and upper corner of the water, (2, 3), infinite where it is open."""
        box = np.repeat([[-np.inf], [np.inf]], 3, axis=1)
        for plane in self.boundaries:
            box[int(plane.side < 0), plane.axis] = plane.level
        return box

    def clearance(self, points: Array) -> Array:
        """The distance of points (n, 3) from the nearest boundary or hull, negative beyond it."""
        parts = [part.clearance(points) for part in (*self.boundaries, self.hull) if part]
        return np.min([np.full(len(points), np.inf), *parts], axis=0)

    def onto_water(self, points: Array) -> Array:
        """These points, (n, 3), with those that are out of the water moved to its edge."""
        if self.hull:
            points = np.where(
                self.hull.contains(points)[:, None], self.hull.nearest(points), points
            )
        return np.clip(points, *self.box)


class Dipoles(NamedTuple):
    positions: Array
    """(n, 3)."""
    moments: Array

    def take(self, rows: Array | slice) -> "Dipoles":
        return Dipoles(self.positions[rows], self.moments[rows])

    def mirrored(self, images: Images) -> "Dipoles":
        positions, moments = images.of_points(self.positions), images.of_vectors(self.moments)
        return Dipoles(positions.reshape(-1, 3), moments.reshape(-1, 3))


def free_readings(taps: Taps, dipoles: Dipoles) -> Array:
    """What each tap reads of each dipole in open water, (taps, dipoles), in float32."""
    # Coordinates about the taps keep their precision wherever the rig's origin lies.
    origin = taps.positions[0]
    positions, moments = (
        np.array(a.T, np.float32, order="C") for a in (dipoles.positions - origin, dipoles.moments)
    )
    readings = np.empty((len(taps.positions), positions.shape[1]), np.float32)
    width = max(1, min(readings.shape[1], PAIRS_PER_BLOCK // 8))
    for top in range(0, len(readings), PAIRS_PER_BLOCK // width):
        rows = slice(top, top + PAIRS_PER_BLOCK // width)
        some = taps.take(rows)
        field = DipoleField(some._replace(positions=some.positions - origin), 3, np.float32)
        for left in range(0, readings.shape[1], width):
            columns = slice(left, left + width)
            basis = field.basis(field.geometry(positions[:, columns]))
            readings[rows, columns] = dot(basis, moments[:, None, columns])
    return readings


def image_readings(taps: Taps, dipoles: Dipoles, images: Images) -> Array:
    """What each tap reads of each dipole with all its images, (taps, dipoles)."""
    count = len(dipoles.positions)
    total = np.zeros((len(taps.positions), count))
    step = max(1, 64 * PAIRS_PER_BLOCK // total.size)
    for first in range(0, len(images.weights), step):
        some = dipoles.mirrored(images.take(slice(first, first + step)))
        total += free_readings(taps, some).reshape(len(total), -1, count).sum(axis=1, dtype=float)
    return total


def converged_images(surroundings: Surroundings, ports: Array, probes: Dipoles) -> Images:
    """Enough images for what is felt at `ports` of sources like `probes`."""
    boundaries, orders = surroundings.boundaries, np.ones(3, int)
    taps = Taps.of_flow(ports[[0, len(ports) // 2, -1]])

    def felt(images: Images) -> Array:
        flow = image_readings(taps, probes, images).reshape(-1, 4, len(probes.positions))
        if surroundings.sealed:
            flow[:, 3] -= flow[:, 3].mean(axis=0)
        return flow

    def sizes(flow: Array) -> Array:
        """Of the velocities and of the potentials, (2, probes)."""
        return np.sqrt(np.add.reduceat((flow * flow).sum(axis=0), [0, 3]))

    images = mirror_images(boundaries)
    floor, flow = FAINTEST * sizes(felt(images.take(slice(1)))) + 1e-300, felt(images)
    axes, converged, turn = paired_axes(boundaries), 0, 0
    changes: list[float] = []
    while converged < len(axes):
        wider = orders.copy()
        wider[axes[turn]] += max(2, wider[axes[turn]] // 3)
        more = mirror_images(boundaries, wider.tolist())
        if len(more.weights) > MOST_IMAGES:
            if max(changes[-len(axes) :], default=1) < LOOSEST_SERIES:
                break
            raise NeuromastError(
                f"the boundaries need over {MOST_IMAGES:,} mirror images, because two of them are "
                "very close together for a region so large; shrink the region, or remove the "
                "most distant boundaries"
            )
        better = felt(more)
        change = sizes(better - flow) / np.maximum(sizes(better), floor)
        changes.append(np.sqrt((change * change).mean(axis=1)).max())
        if changes[-1] > SERIES_TOLERANCE:
            orders, images, flow, converged = wider, more, better, 0
        else:
            converged += 1
        turn = (turn + 1) % len(axes)
    return images


class FullModel:
    """The flow at some ports, four rows each: the velocity along x, y and z, and the potential."""

    def __init__(self, surroundings: Surroundings, ports: Array, probes: Dipoles) -> None:
        """`probes` are a few dozen typical sources, which set how much detail is needed."""
        self.surroundings, self.ports = surroundings, ports
        self.taps = Taps.of_flow(ports)
        self.images = converged_images(surroundings, ports, probes)
        self.lining: Patches | None = None
        """The hull's dipoles lie at its inner points."""
        self.own_flow = np.zeros((len(self.taps.positions), 6))
        """What the hull adds for a unit velocity along, then a unit rate about, x, y and z."""
        self.error = 0.0
        """How far the hull's solution may be off, as a share of a typical source's potentials."""
        if surroundings.hull:
            nearest = np.linalg.norm(probes.positions[:, None] - ports, axis=2).min(axis=1)
            self.lining, skin = surroundings.hull.patches(ports, np.quantile(nearest, 0.2) / 3)
            self._skin = Taps.of_velocity(skin.points, skin.normals)
            self.skin = skin
            self._solve_hull(Dipoles(self.lining.inner, self.lining.normals), skin, probes)

    def readings(self, sources: Dipoles, mix: Array) -> Array:
        """`mix`, (outputs, 4 × ports), times the flow from each source: (outputs, sources)."""
        used = np.any(mix, axis=0)
        total = mix[:, used] @ self._with_images(self.taps.take(used), sources)
        if self.lining:
            total += (mix @ self._scattering) @ self._with_images(self._skin, sources)
        return total

    def _solve_hull(self, dipoles: Dipoles, skin: Patches, probes: Dipoles) -> None:
        through = self._with_images(self._skin, dipoles)
        norm = flat_potential(skin.points, skin)
        leak = leak_flow(self.ports, skin, norm)
        norm *= np.sqrt(skin.areas, dtype=np.float32)[:, None]
        norm[np.diag_indices_from(norm)] += LOCAL_LEAK * skin.spacings * np.sqrt(skin.areas)
        weighed = (norm @ through.astype(np.float32)).astype(float)
        lengths = np.linalg.norm(weighed, axis=0)
        weighed /= lengths
        normal = weighed.T @ weighed + HULL_RIDGE * np.eye(len(lengths))

        def cancelled(readings: Array) -> Array:
            """From readings per dipole to readings per unit of the flow that they cancel."""
            return -(weighed @ np.linalg.solve(normal, (readings / lengths).T)).T @ norm

        both = cancelled(np.r_[self._with_images(self.taps, dipoles), leak @ through])
        self._scattering, correction = both[: len(leak)], both[len(leak) :] + leak
        self._scattering += correction
        # A moving hull must push the water at its skin along with it.
        pushed = np.c_[skin.normals, np.cross(skin.points, skin.normals)]
        self.own_flow = -self._scattering @ pushed
        potentials = np.eye(len(leak))[3::4]
        sizes = (
            correction[3::4] @ self._with_images(self._skin, probes),
            self.readings(probes, potentials),
        )
        self.error = ERROR_PER_LEAK * float(np.median(np.divide(*np.linalg.norm(sizes, axis=1))))

    def _with_images(self, taps: Taps, dipoles: Dipoles) -> Array:
        counts = self.images.reflections
        total = image_readings(taps, dipoles, self.images.take(counts <= 1))
        for ring in ((counts > 1) & (counts <= 3), counts > 3):
            if ring.any():
                total += _distant_readings(taps, dipoles, self.images.take(ring))
        return total


def _distant_readings(taps: Taps, dipoles: Dipoles, images: Images) -> Array:
    """As `image_readings`. From afar, a few taps stand for all, and so do a few dipoles."""
    rng, count, sources = np.random.default_rng(0), len(taps.positions), len(dipoles.positions)
    if count * sources * len(images.weights) < MOST_DIRECT_PAIRS:
        return image_readings(taps, dipoles, images)
    # The nearest images show the most detail, so the choice is made on those.
    nearest = images._replace(weights=np.ones(len(images.weights))).take(slice(80))
    gather = spread = None
    if count > MOST_STAND_INS:
        trials = dipoles.take(rng.permutation(sources)[:100]).mirrored(nearest)
        trials = trials.take(rng.permutation(len(trials.positions))[:TRIALS])
        chosen, gather = _stand_ins(free_readings(taps, trials).T)
        taps = taps.take(chosen)
    if len(images.weights) > len(nearest.weights) and sources > MOST_STAND_INS:
        # A reading stays the same if the tap is mirrored back in place of the dipole.
        seen = nearest._replace(shifts=-nearest.flips * nearest.shifts).of_taps(taps)
        seen = seen.take(rng.permutation(len(seen.positions))[:TRIALS])
        chosen, spread = _stand_ins(free_readings(seen, dipoles))
        dipoles = dipoles.take(chosen)
    readings = image_readings(taps, dipoles, images)
    readings = readings if spread is None else readings @ spread.T
    return readings if gather is None else gather @ readings


def _stand_ins(matrix: Array) -> tuple[Array, Array]:
    """A few columns, and how to make each column from those, (columns, chosen)."""
    matrix = matrix / (np.linalg.norm(matrix, axis=1, keepdims=True) + 1e-30).astype(float)
    lengths = np.linalg.norm(matrix, axis=0) + 1e-300
    options = np.random.default_rng(0).permutation(len(lengths))[: 3 * MOST_STAND_INS]
    unit = matrix / lengths
    chosen, _ = select_columns(unit[:, options], unit[:, options], 1e-6, MOST_STAND_INS)
    basis, triangle = np.linalg.qr(matrix[:, options[chosen]])
    return options[chosen], np.linalg.solve(triangle, basis.T @ matrix).T
