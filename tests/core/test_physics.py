import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neuromast.physics.linalg import solve
from neuromast.physics.response import Response
from neuromast_train.simulator.vibrating import (
    Sphere,
    random_states,
    vibrating_amplitudes,
    vibrating_flow,
)

seeds = st.integers(0, 2**32)


def unit_vectors(rng, count):
    vectors = rng.standard_normal((count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@given(seeds)
def test_no_water_passes_through_the_sphere(seed):
    rng = np.random.default_rng(seed)
    radius, (centre, velocity), normals = 0.03, rng.standard_normal((2, 3)), unit_vectors(rng, 20)
    response = Response.in_free_water(centre + radius * normals, normals)
    flow = response.readings(centre[:, None], radius**3 / 2 * velocity[:, None])
    np.testing.assert_allclose(flow[:, 0], normals @ velocity, atol=1e-9)


@given(seeds, st.sampled_from([2, 3]))
def test_the_field_is_a_close_source_and_sink(seed, size):
    rng = np.random.default_rng(seed)
    places, axes = 2 * unit_vectors(rng, 6), unit_vectors(rng, 6)
    centre, moment = rng.uniform(-0.5, 0.5, (2, 3)) * [1, 1, size - 2]

    def monopole(at):
        return ((places - at) * axes).sum(axis=1) / np.linalg.norm(places - at, axis=1) ** 3

    pair = (monopole(centre + 1e-5 * moment) - monopole(centre - 1e-5 * moment)) / 2e-5
    flow = Response.in_free_water(places, axes, size).readings(
        centre[:size, None], moment[:size, None]
    )
    np.testing.assert_allclose(flow[:, 0], pair, atol=1e-8)


@given(seeds, st.sampled_from([2, 3]), st.sampled_from([1, 9]))
def test_the_derivatives_match_differences(seed, size, count):
    rng = np.random.default_rng(seed)
    response = Response.in_free_water(2 * unit_vectors(rng, 5), unit_vectors(rng, 5), size)
    state = rng.uniform(-0.5, 0.5, (2 * size, count))
    jacobian = response.jacobian(state[size:], state[:size])
    for row, nudge in zip(jacobian, 1e-6 * np.eye(2 * size)[:, :, None], strict=True):
        ahead, behind = (
            response.readings(s[size:], s[:size]) for s in (state + nudge, state - nudge)
        )
        np.testing.assert_allclose(row, (ahead - behind) / 2e-6, atol=1e-8)


@pytest.mark.parametrize("size", [2, 3, 4])
def test_one_system_is_solved_as_in_a_batch(size):
    root = np.random.default_rng(size).standard_normal((size, size + 3))
    system = np.c_[root @ root.T, root][..., None]
    expected = np.linalg.solve(root @ root.T, root)
    for count in (1, 3, 50):
        np.testing.assert_allclose(solve(system.repeat(count, axis=2))[..., -1], expected)
    with np.errstate(all="ignore"):
        assert not np.isfinite(solve(0 * system)).any()


@pytest.mark.parametrize("count", [2, 100])
def test_a_singular_system_spoils_no_other(count):
    rng = np.random.default_rng(0)
    root, sides = rng.standard_normal((count, 4, 8)), rng.standard_normal((count, 4, 2))
    matrices = root @ root.swapaxes(1, 2)
    matrices[0] = 0
    with np.errstate(all="ignore"):
        solved = solve(np.concatenate([matrices, sides], axis=2).transpose(1, 2, 0))
    assert not np.isfinite(solved[..., 0]).any()
    expected = np.linalg.solve(matrices[1:], sides[1:])
    np.testing.assert_allclose(solved.transpose(2, 0, 1)[1:], expected, atol=1e-10)


def test_the_simulated_sphere_follows_the_papers_equations(dipole):
    time, azimuth, sensor = np.arange(64)[:, None] / 2048, 0.7, dipole.positions[6, :2]
    heading = np.array([np.cos(azimuth), np.sin(azimuth)])
    r = sensor - ([0.0, 0.03] + 0.002 * heading * np.sin(2 * np.pi * 45 * time))
    w = 2 * np.pi * 45 * 0.002 * heading * np.cos(2 * np.pi * 45 * time)
    length = np.linalg.norm(r, axis=1, keepdims=True)
    expected = 0.01**3 / 2 / length**3 * (-w + 3 * r * (w * r).sum(1, keepdims=True) / length**2)
    flow = vibrating_flow(dipole, np.tile([0.0, 0.03, 0.0, azimuth], (64, 1)), Sphere.of(dipole))
    np.testing.assert_allclose(flow[:, 6:8], expected, rtol=1e-10)


def test_simulated_amplitudes_are_those_of_the_samples(dipole):
    states = random_states(dipole, 5, np.random.default_rng(0))
    states[:, 1] = 0.025
    carrier = np.cos(2 * np.pi * 45 * np.arange(2048) / 2048) / 1024
    flows = [vibrating_flow(dipole, np.tile(s, (2048, 1)), Sphere.of(dipole)) for s in states]
    np.testing.assert_allclose(
        vibrating_amplitudes(dipole, states, None), carrier @ flows, rtol=1e-8
    )
