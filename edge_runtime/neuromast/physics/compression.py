"""Replace thousands of images and skin taps by the few taps that some sources can tell apart.

As a function of the source's position, each reading is harmonic throughout the water. So taps out
of the water, at the sensors' images and inside the hull, can reproduce it. They are chosen and
weighted by least squares over trial sources, and checked on others.
"""

from typing import NamedTuple

import numpy as np

from neuromast.arrays import Array
from neuromast.physics.dipole import Taps
from neuromast.physics.mesh_hull import nearest_of
from neuromast.physics.selection import select_columns
from neuromast.physics.surroundings import FAINTEST, Dipoles, FullModel, free_readings

# The rms error that is aimed at, as a share of each source's readings.
TOLERANCE = 7e-4
# Where the full model is less exact, taps are saved by aiming at half its error, up to this.
LOOSEST = 5e-3
MOST_CHOSEN = 700
MOST_IMAGE_OPTIONS = 1200
HELD_OUT = 0.1
# The full model does not resolve a source closer to the skin than this many of its spacings.
RESOLVED = 3.2
SKIN_IMPORTANCE = 0.3
# Under a sensor on a curved skin lies a line of images. These are depths on it, in spacings.
LINE_DEPTHS = (0.3, 0.9)


class Compressed(NamedTuple):
    taps: Taps
    mix: Array
    """(outputs, taps)."""
    error: float
    """The rms relative error on sources of importance 1 that the fit did not see."""


def compress(model: FullModel, mix: Array, sources: Dipoles, importance: Array) -> Compressed:
    """Taps for the outputs `mix`, (outputs, 4 × ports). The first are at the ports themselves.

    The error at each of the `sources` counts in proportion to its `importance`.
    """
    own, own_mix = _own_taps(model.ports, mix)
    sources, importance, on_skin = _resolved(model, sources, importance)
    exact = np.zeros((len(mix), len(importance)))
    exact[:, on_skin:] = model.readings(sources.take(slice(on_skin, None)), mix)
    free = own_mix @ free_readings(own, sources)

    # Velocities and potentials have different units, and get equal shares.
    is_potential = mix[:, 3::4].any(axis=1)
    scales = np.ones(len(mix))
    for kind in (is_potential, ~is_potential):
        if kind.any():
            scales[kind] = np.median(np.linalg.norm(free[kind], axis=0)) or 1.0
    exact, free = exact / scales[:, None], free / scales[:, None]
    sizes = np.maximum(np.linalg.norm(exact, axis=0), FAINTEST * np.linalg.norm(free, axis=0))
    if on_skin:
        # A dipole across the skin reads zero, so dipoles along the axes give the scale there.
        points = sources.positions[:on_skin]
        along = (free_readings(own, Dipoles(points, axis + 0 * points)) for axis in np.eye(3))
        parts = [own_mix @ readings / scales[:, None] for readings in along]
        sizes[:on_skin] = np.linalg.norm(parts, axis=(0, 1))
    weights = importance / (sizes + 1e-300)

    options = Taps.join(own, _image_options(model, own, sources), _hull_options(model, own))
    columns = free_readings(options, sources).T * weights[:, None]
    targets = (exact - free).T * weights[:, None]
    count, fitted = len(own.positions), len(targets) - round(HELD_OUT * len(targets[on_skin:]))
    allowed = np.clip(model.error / 2, TOLERANCE, LOOSEST) ** 2 * fitted
    chosen, found = select_columns(columns[:fitted], targets[:fitted], allowed, MOST_CHOSEN)
    misses = (columns[fitted:, chosen] @ found.T - targets[fitted:])[importance[fitted:] == 1]
    found *= scales[:, None]
    added = chosen >= count
    own_mix[:, chosen[~added]] += found[:, ~added]
    return Compressed(
        Taps.join(own, options.take(chosen[added])),
        np.c_[own_mix, found[:, added]],
        float(np.sqrt((misses**2).sum(axis=1).mean())),
    )


def _own_taps(ports: Array, mix: Array) -> tuple[Taps, Array]:
    """One tap for each output at each of its ports, and the mix that sums them."""
    parts = mix.reshape(len(mix), -1, 4)
    outputs, places = np.nonzero(parts.any(axis=2))
    parts = parts[outputs, places]
    sums = (np.arange(len(mix))[:, None] == outputs).astype(float)
    return Taps(ports[places], parts[:, :3], parts[:, 3]), sums


def _resolved(model: FullModel, sources: Dipoles, importance: Array) -> tuple[Dipoles, Array, int]:
    """Move the sources that are too close to the skin out from it, and add others on it.

    By reciprocity, no sensor feels a dipole that lies on the skin and points across it. Those
    come first, and their number is returned last. Between them and the rest, the fit is smooth.
    """
    hull, lining, points = model.surroundings.hull, model.lining, sources.positions
    if hull is None or lining is None:
        return sources, importance, 0
    outward, needed = points - hull.nearest(points), RESOLVED * lining.spacings
    needed = needed[nearest_of(points, lining.points)]
    stretch = np.maximum(needed / np.linalg.norm(outward, axis=1), 1)
    moved = np.clip(points + outward * (stretch - 1)[:, None], *model.surroundings.box)
    (kept,) = (hull.clearance(moved) > 0.7 * needed).nonzero()
    skin = model.skin
    feet, wanted = nearest_of(points, skin.points), np.zeros(len(skin.points))
    np.maximum.at(wanted, feet, importance * SKIN_IMPORTANCE * (1 - 1 / stretch))
    (shown,) = wanted.nonzero()
    positions = np.concatenate([skin.points[shown], moved[kept]])
    moments = np.concatenate([skin.normals[shown], sources.moments[kept]])
    return Dipoles(positions, moments), np.r_[wanted[shown], importance[kept]], len(shown)


def _image_options(model: FullModel, own: Taps, sources: Dipoles) -> Taps:
    """The images of the sensors and the hull that are nearest the sources, and some of the rest."""
    rng = np.random.default_rng(0)
    seeds = own
    if model.lining:
        seeds = Taps.join(own, Taps.of_potential(rng.permutation(model.lining.inner)[:120]))
    images = model.images.take(slice(1, 200))
    taps = images._replace(weights=np.ones(len(images.weights))).of_taps(seeds)
    low, high = sources.positions.min(axis=0), sources.positions.max(axis=0)
    gaps = np.linalg.norm(taps.positions - np.clip(taps.positions, low, high), axis=1)
    # Drawn with odds that fall with the distance, so that no near one is left out.
    return taps.take(np.argsort(gaps**3 * rng.random(len(gaps)))[:MOST_IMAGE_OPTIONS])


def _hull_options(model: FullModel, own: Taps) -> Taps:
    hull, lining = model.surroundings.hull, model.lining
    if hull is None or lining is None:
        return own.take(slice(0))
    nearest = nearest_of(own.positions, lining.points)
    feet, normals = hull.nearest(own.positions), lining.normals[nearest]
    heights = np.linalg.norm(own.positions - feet, axis=1)
    mirrored = own.axes - 2 * normals * (own.axes * normals).sum(axis=1, keepdims=True)
    # A sphere's image of a point at height h lies at the depth hR/(R + h).
    image_depths = heights * hull.radius / (hull.radius + heights)
    deeper = hull.nearest(lining.inner[::3])
    deeper += 1.8 * (lining.inner[::3] - deeper)
    groups = [Taps.of_potential(lining.inner), Taps.of_potential(deeper)]
    for depth in (0, *LINE_DEPTHS):
        places = feet - (image_depths + depth * lining.spacings[nearest])[:, None] * normals
        groups.append(Taps(places, mirrored, own.potential))
    options = Taps.join(*groups)
    return options.take(hull.contains(options.positions))
