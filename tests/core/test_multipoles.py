"""The monopole and the quadrupole, against differences of independent point sources."""

import numpy as np
import pytest

from neuromast.methods.fit.fitter import Fitter
from neuromast.physics.multipoles import Monopole, Quadrupole
from scenes.surroundings import STEP, among_planes, beside_sphere, on_sphere, open_water, unstated

FLOOR, SURFACE = ("wall", "z", -0.1), ("surface", "z", 0.15)
SITES = {
    "open water": lambda: (unstated("dipole"), open_water),
    "a plate and a floor": lambda: (
        unstated("pressure", FLOOR),
        among_planes(("wall", "y", 0.0), FLOOR),
    ),
    "a floor and a surface": lambda: (
        unstated("dipole", FLOOR, SURFACE),
        among_planes(FLOOR, SURFACE),
    ),
    "a hull": lambda: (on_sphere(), beside_sphere(0.1)),
}


def point_source(green, rig, place):
    """What the channels read of the potential −1/r."""
    if rig.pressure.all():
        return -rig.density * 2 * np.pi * rig.source.frequency * green(rig.positions, place)
    ahead, behind = (green(rig.positions + way * STEP * rig.axes, place) for way in (1, -1))
    return (behind - ahead) / (2 * STEP)


@pytest.mark.parametrize("site", SITES)
def test_they_read_as_point_sources_do(site):
    rig, green = SITES[site]()
    place, size, h = np.array([0.18, 0.1, 0.0]), rig.dimensions, 2e-3
    response = rig.region_response()
    geometry = response.geometry(place[:size, None])
    expected = point_source(green, rig, place)
    found = Monopole(response).basis_at(geometry)[0, :, 0]
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)
    corners = [(a * b, place + h * np.array([a, b, 0])) for a in (1, -1) for b in (1, -1)]
    expected = sum(sign * point_source(green, rig, at) for sign, at in corners) / (4 * h * h)
    found = Quadrupole(response).basis_at(geometry)[1, :, 0]
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("kind", [Monopole, Quadrupole])
@pytest.mark.parametrize("site", SITES)
def test_their_gradients_are_those_of_their_readings(site, kind):
    rig, rng = SITES[site]()[0], np.random.default_rng(0)
    model = kind(Fitter(rig, np.float64).response)
    places, terms = rig.random_places(5, rng).T, rng.standard_normal((model.terms, 5))

    def readings(at):
        return (model.basis_at(model.geometry(at)) * terms[:, None]).sum(axis=0)

    steps = 1e-6 * np.eye(rig.dimensions)[..., None]
    expected = np.array([readings(places + h) - readings(places - h) for h in steps]) / 2e-6
    found = model.gradient_at(model.geometry(places), terms)
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())
