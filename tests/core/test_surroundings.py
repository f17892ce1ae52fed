"""Boundaries and hulls, against physics that the product does not share."""

from dataclasses import replace

import numpy as np
import pytest

from firmware.kit import agreeing, write_c
from neuromast import Locator, NeuromastError
from neuromast.fixes import Reason
from neuromast.rig import load_preset, parse_rig, preset_text, solutions
from neuromast.rig.response import solve_surroundings
from neuromast_export.firmware.native import NativeLibrary
from neuromast_train.coverage.region import coverage_figure, map_coverage
from neuromast_train.simulator.vibrating import Sphere, flow_at, random_states, vibrating_flow
from scenes import surroundings as water

FLOOR, SURFACE, LID = ("wall", "z", -0.1), ("surface", "z", 0.15), ("wall", "z", 0.15)
PLATE = ("wall", "y", 0.0)
SIDES = [("wall", "x", -0.6), ("wall", "x", 0.7), ("wall", "y", -0.1), ("wall", "y", 0.6)]
SPHERE = water.beside_sphere(0.1)
AROUND = (-0.2, 0.3)


def misses(response, green, rig, places, moments):
    size, exact = response.dimensions, water.amplitudes(green, rig, places, moments)
    found = response.readings(places.T[:size], moments.T[:size]).T
    return np.linalg.norm(found - exact, axis=1) / np.linalg.norm(exact, axis=1)


@pytest.mark.parametrize(
    "planes",
    [[FLOOR], [PLATE, SURFACE], [FLOOR, SURFACE], [FLOOR, LID], [*SIDES, FLOOR, SURFACE]],
    ids=["floor", "corner", "shallows", "slab", "tank"],
)
def test_images_match_the_sum_over_modes(planes):
    rig, green = water.unstated("dipole", *planes), water.among_planes(*planes)
    sources = water.random_sources(rig, 20, 1.0, np.random.default_rng(0))
    for response in (rig.region_response(np.float32), rig.response()):
        errors = misses(response, green, rig, *sources)
        assert np.median(errors) < 1e-3
        assert errors.max() < 1e-2


@pytest.mark.parametrize(("sensor", "height"), [('kind = "pressure"', 0), ('axes = "y"', 0.005)])
def test_a_spherical_hull_matches_the_exact_series_down_to_its_skin(sensor, height):
    rig, rng = water.on_sphere(sensor, height, AROUND), np.random.default_rng(1)
    directions, moments = rng.standard_normal((2, 30, 3))
    places = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    places *= np.linspace(0.115, 0.15, 30)[:, None]
    errors = misses(rig.region_response(), water.beside_sphere(0.1, 120), rig, places, moments)
    assert np.median(errors) < 3e-3
    assert errors.max() < 2e-2


def test_a_hull_may_be_moved_and_turned():
    rig, shift = water.on_sphere(), np.array([0.0, 0.02, -0.03])
    moved = rig.with_channels(position=rig.positions + shift)
    hull = replace(rig.surroundings.hull, position=tuple(shift), rotation=(0.3, 1.0, 2.0))
    moved = replace(moved, surroundings=replace(rig.surroundings, hull=hull))
    places, moments = water.random_sources(rig, 20, 1.0, np.random.default_rng(2))
    found = moved.region_response().readings(places.T, moments.T).T
    exact = water.amplitudes(SPHERE, rig, places - shift, moments)
    assert np.linalg.norm(found - exact) < 2e-3 * np.linalg.norm(exact)


def test_no_sensor_feels_a_dipole_across_the_floor_or_the_skin_of_a_hull_above_it():
    """By reciprocity, that is the rigid boundary's condition."""
    rig = water.on_sphere(x=AROUND, more=water.boundary_tables(("wall", "z", -0.15)))
    normals = np.random.default_rng(3).standard_normal((3, 40))
    normals /= np.linalg.norm(normals, axis=0)
    floor = np.vstack([0.15 * normals[:2], np.full(40, -0.15)])
    for places, across in ((0.1 * normals, normals), (floor, np.eye(3)[:, 2:] + 0 * floor)):
        basis = rig.region_response().basis(places)
        felt = np.linalg.norm((basis * across[:, None]).sum(axis=0), axis=0)
        assert np.median(felt / np.linalg.norm(basis, axis=(0, 1))) < 0.01


def test_a_moving_sphere_pushes_the_water_as_a_dipole_and_a_turning_one_not_at_all():
    rig = water.on_sphere()
    np.testing.assert_allclose(rig.own_flow[:, :3], -rig.positions / 2, atol=1e-4)
    np.testing.assert_allclose(rig.own_flow[:, 3:], 0, atol=1e-5)
    rig = water.on_sphere('axes = "y"', 0.005, AROUND)
    pushed = water.amplitudes(water.open_water, rig, np.zeros((3, 3)), np.eye(3) * 0.1**3 / 2)
    np.testing.assert_allclose(rig.own_flow[:, :3], pushed.T - rig.axes, atol=3e-3)
    np.testing.assert_allclose(rig.own_flow[:, 3:], np.cross(rig.axes, rig.positions), atol=3e-4)


@pytest.mark.parametrize(
    ("rig", "green", "strength"),
    [
        (water.unstated("pressure"), water.among_planes(PLATE), 4e-6),
        (water.on_sphere(), SPHERE, 4e-6),
    ],
    ids=["plate", "sphere"],
)
def test_fixes_from_samples_are_near_the_limit(rig, green, strength):
    rig = parse_rig("model_error = 0\n" + rig.text)
    outcomes, limit = water.locate_scene(
        green, rig, strength, 100, np.random.default_rng(4), windows=4
    )
    figures = outcomes.figures()
    assert figures["median_error_all"] < 1.2 * limit
    assert 0.9 < figures["coverage"] < 0.995


def test_the_inside_of_a_hull_is_not_searched_simulated_or_covered():
    rig, rng = water.on_sphere(x=AROUND), np.random.default_rng(5)
    assert np.linalg.norm(Locator(rig).method.table.points, axis=0).min() > 0.099
    assert np.linalg.norm(random_states(rig, 500, rng)[:, :3], axis=1).min() > 0.1
    coverage = map_coverage(rig, 1.0)
    assert coverage.share_under(1.0) == 1
    assert coverage.extent_under(1.0) == pytest.approx(0.045 - 4 / 3 * np.pi * 1e-3, rel=0.01)
    (axes, _) = coverage_figure(coverage).axes
    assert axes.images[0].get_array().mask.any()


@pytest.mark.slow
def test_c_agrees_beside_a_hull_and_refuses_a_fix_inside_it(tmp_path):
    rig, rng = load_preset("auv"), np.random.default_rng(6)
    rig = parse_rig(rig.text.replace("x = [0.18,", "x = [0.12,").replace("= 0.005", "= 0.008"))
    places, moments = water.random_sources(rig, 60, rig.source.strength, rng)
    places[:20] = [0.145, 0, 0] + rng.uniform(-1, 1, (20, 3)) * [0.002, 0.01, 0.01]
    felt = rig.region_response().readings(places.T, moments.T).T
    samples = np.concatenate([water.tone(rig, row, rng) for row in felt]).astype(np.float32)
    host = Locator(rig).locate(samples)
    firmware = NativeLibrary(write_c(rig, tmp_path)).locate(rig, "mle", samples)
    assert host.valid[20:].mean() > 0.7
    assert agreeing(host[20:], firmware[20:]).mean() > 0.9
    for fixes in (host, firmware):
        assert rig.in_water(fixes.position[fixes.valid]).all()
        assert (fixes.code[:20] == Reason.OUTSIDE_REGION).any()


def test_a_stored_solution_spares_the_solving(tmp_path, monkeypatch):
    solve_surroundings(load_preset("auv")).save(tmp_path / "solved.npz")
    rig = load_preset("auv")
    rig.solutions.load(tmp_path / "solved.npz")
    monkeypatch.delattr(solutions, "_solve")
    assert rig.region_response(weights=np.arange(16.0)).channels == len(rig.own_flow)
    assert rig.subset([2, 5]).response().channels == 2


def test_a_held_source_is_simulated_as_a_moving_one_is():
    rig = load_preset("auv").with_channels(delay=np.zeros(16))
    sphere, states = Sphere.of(rig), np.tile([0.19, 0.02, 0.0, 1.0], (50, 1))
    direct = flow_at(
        rig.response(), states, 2 * np.pi * 15 * np.arange(50) / rig.sample_rate, sphere
    )
    np.testing.assert_allclose(vibrating_flow(rig, states, sphere), direct, atol=1e-3)


def test_a_floor_resolves_the_mirror_ambiguity_of_a_flat_array():
    text = preset_text("dipole").replace("[0.025, 0.525]", "[0.05, 0.25]\nz = [-0.08, 0.08]")
    text = text.replace("[-0.5, 0.5]", "[-0.2, 0.2]")
    with pytest.raises(NeuromastError, match=r"mirror.*z = 0"):
        Locator(parse_rig(text))
    rig = parse_rig(text + water.boundary_tables(FLOOR))
    outcomes = water.locate_scene(
        water.among_planes(FLOOR), rig, 3e-7, 40, np.random.default_rng(7)
    )[0]
    assert outcomes.valid.mean() > 0.7
    assert not outcomes.wrong.any()


def test_a_sensor_slightly_past_a_wall_counts_as_on_it():
    on, past = (water.unstated("dipole", ("wall", "y", y)).response() for y in (0.0, 0.0003))
    moment = np.ones((3, 1))
    np.testing.assert_allclose(
        past.readings(np.c_[[0, 0.1003, 0]], moment),
        on.readings(np.c_[[0, 0.1, 0]], moment),
        atol=1e-9,
    )


@pytest.mark.parametrize(
    ("added", "message"),
    [
        (water.boundary_tables(("wall", "x", 0.1)), "cuts the region"),
        (water.boundary_tables(("wall", "z", 0)), "cuts the region"),
        (water.boundary_tables(("wall", "y", 0.01)), "sensor s1 is out of the water, 10 mm beyond"),
        (water.boundary_tables(FLOOR, ("wall", "z", -0.3)), "same side as the wall at z = -0.1"),
        ('[[boundary]]\nkind = "wall"\nx = 1\nz = 1', "exactly one of x, y and z"),
        ('[boundary]\nkind = "wall"\nz = 1', "double brackets"),
        ("[hull]\nprofile = [[-0.1, 0.02], [0.1, 0.02]]", "sensor s4 is out of the water.*hull"),
        ("[hull]\nprofile = [[1, 0], [3, 1], [2, 1], [4, 0]]", "in order of x"),
        ("[hull]\nprofile = [[1, 0], [2, -1], [3, 0]]", "radius above zero"),
        ("[hull]\nprofile = [[1, 0], [2], [3, 0]]", "profile point 2"),
        (
            "[hull]\nprofile = [[1, 0.2], [2, 0.2]]" + water.boundary_tables(FLOOR),
            "reaches the wall",
        ),
    ],
)
def test_unsound_surroundings_are_refused_with_their_cause(added, message):
    with pytest.raises(NeuromastError, match=message):
        parse_rig(preset_text("dipole") + added)


def test_qm_says_that_it_needs_free_water():
    with pytest.raises(NeuromastError, match="qm needs free water"):
        Locator(water.unstated("dipole", FLOOR), "qm")
