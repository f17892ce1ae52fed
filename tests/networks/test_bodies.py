"""The family of bodies, against closed forms and against Navier-Stokes flow."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neuromast.cli.main import main
from neuromast.recordings import load_runs
from neuromast.rig import load_preset, preset_text
from neuromast_train.commands.simulate import DISTURBANCES
from neuromast_train.simulator.tank.bodies import BODIES, Body, added_mass
from neuromast_train.simulator.tank.flow import Flow
from neuromast_train.simulator.tank.vehicle import Voyage
from scenes import cruise, navier_stokes
from support import needs_shared_data

SPEED = 0.13


def towed(body, seconds=3.0, rest=0.0, run_up=0.0, seed=0):
    """Along x, to the origin."""
    time = np.arange(0, seconds + rest, 0.02)
    place = np.outer([SPEED, 0, 0], np.minimum(time - seconds, 0))
    velocity = np.outer([SPEED, 0, 0], time < seconds)
    return body.dipoles(time, place, velocity, np.random.default_rng(seed), run_up)


def velocity_at(points, dipoles, step=-1):
    offsets = points[:, None] - dipoles.position[:, :, step].T
    moments, ranges = dipoles.moment[:, :, step].T, np.linalg.norm(offsets, axis=2, keepdims=True)
    along = (offsets * moments).sum(axis=2, keepdims=True)
    return ((3 * offsets * along / ranges**2 - moments) / ranges**3).sum(axis=1)


def test_added_masses_are_those_of_lambs_table():
    assert [added_mass(k) for k in (1, 2, 3.99)] == pytest.approx([0.5, 0.209, 0.082], abs=2e-3)


@pytest.mark.parametrize("elongation", [1.0, 1.3, 1.6])
def test_no_water_passes_through_a_spheroids_skin(elongation):
    body, angles = Body(0.03, elongation), np.linspace(0, np.pi, 30)
    axes = body.diameter / 2 * np.array([elongation, 1, 1])
    skin = axes * np.c_[np.cos(angles), np.sin(angles), 0 * angles]
    normals = skin / axes**2 / np.linalg.norm(skin / axes**2, axis=1, keepdims=True)
    relative = velocity_at(skin - [0.02 * SPEED, 0, 0], towed(body)) - [SPEED, 0, 0]
    assert np.abs((relative * normals).sum(axis=1)).max() < 0.02 * SPEED


def test_a_far_wake_is_a_source_of_the_drag_over_the_density_and_speed():
    body = Body(0.03, drag=0.5, life=1e6)
    points = np.array([[0.6, 0, 0], [0, 0.6, 0]])
    flow = velocity_at(points, towed(body, run_up=5.0)) - velocity_at(points, towed(Body(0.03)))
    outflow = 0.5 / 2 * np.pi * 0.03**2 * SPEED
    np.testing.assert_allclose(np.diag(flow), outflow / (4 * np.pi * 0.6**2), rtol=0.12)


def test_a_bubble_trails_its_body_and_rolls_on_past_it():
    dipoles = towed(Body(0.03, bubble=2.0), rest=3.0)
    centre, size = dipoles.position[0, 2], dipoles.moment[0, 1:4].sum(axis=0)
    assert centre[149] == pytest.approx(-0.9 * 0.06, abs=0.005)
    assert size[149] == pytest.approx(2 * dipoles.moment[0, 0, 149], rel=0.02)
    assert (centre[-1] > 0.06, size[-1] > 0.5 * size[149]) == (True, True)


@given(st.sampled_from(list(BODIES)), st.floats(0.01, 0.04), st.integers(0, 999))
def test_every_body_stirs_the_water_finitely_and_only_once_it_moves(kind, radius, seed):
    body = BODIES[kind](radius, np.random.default_rng(seed))
    position, moment = towed(body, rest=1.0, seed=seed)
    assert np.isfinite([position, moment]).all()
    assert 0.3 < np.abs(moment[0, :, 140]).sum() / (radius**3 / 2 * SPEED) < 300
    assert body.has_wake == moment[:, :, -1].any()


@needs_shared_data
@pytest.mark.parametrize(("name", "kind"), [("sphere", "sphere"), ("slender", "streamlined")])
def test_some_drawn_body_is_close_to_each_navier_stokes_flow(tank, name, kind):
    samples, truth = next(navier_stokes.flow_runs(name))
    rows = np.flatnonzero(np.isfinite(truth[:, 0]))[::8]
    real = np.array([samples[row - 8 : row + 9].mean(axis=0) for row in rows]).T
    flow, rng = Flow(tank), np.random.default_rng(0)
    velocity = np.outer([SPEED, 0, 0], np.ones(len(rows)))

    def left(body):
        ours = flow.field(body.dipoles(rows / 250, truth[rows].T, velocity, rng, 1.0), 0.03)
        return np.std(real - ours) / np.std(real)

    assert min(left(BODIES[kind](0.03, rng)) for _ in range(60)) < min(0.3, 0.6 * left(Body(0.03)))


def test_a_body_beside_a_cruising_hull_gives_the_pressure_of_physics_written_apart():
    rig = load_preset("cruise")
    rig = rig.with_channels(delay=0 * rig.delays)
    trip = cruise.voyage(rig, 1.5, np.random.default_rng(0))
    time, along = trip.time, np.ones((len(trip.time), 1)) * [1, 0, 0]
    trip = trip._replace(motion=np.c_[0.8 * along, 0 * along])
    sphere = cruise.Sphere(0.05, [1.4, 0.05, 0.2] - 1.6 * time[:, None] * along, -0.8 * along)
    theirs = cruise.pressures(rig, trip, sphere) - cruise.pressures(rig, trip)
    flow, rng = Flow(rig), np.random.default_rng(0)
    voyage = Voyage(0 * along.T, np.eye(3), trip.motion.T)
    centres, velocities = sphere.centres.T, sphere.velocities.T
    dipoles = Body(0.05).dipoles(time, centres, velocities, rng, 0, flow.stirred(centres, voyage))
    ours = flow.felt(flow.field(dipoles, 0.05), time, voyage).T
    near = np.abs(centres[0] - 0.3) < 0.5
    assert np.std((ours - theirs)[near]) < 0.08 * np.std(theirs[near])


@pytest.mark.parametrize("preset", ["tank", "dipole"])
def test_the_command_adds_each_disturbance(tmp_path, preset):
    (tmp_path / "rig.toml").write_text(preset_text(preset))

    def simulated(name, *options):
        words = ["simulate", tmp_path / "rig.toml", "--runs", "1", "-o", tmp_path / f"{name}.npz"]
        assert main([*map(str, words), *options]) == 0
        return load_runs(tmp_path / f"{name}.npz", load_preset(preset))[0].samples

    plain = simulated("plain")
    for name in DISTURBANCES:
        assert 0 < np.nanstd(simulated(name, "--disturbance", name) - plain) < 1
