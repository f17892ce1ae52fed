"""The pressure on a moving hull, against spheroidal harmonics and Lamb's closed form."""

import numpy as np
import pytest

from neuromast import NeuromastError
from neuromast.rig import parse_rig
from neuromast.rig.response import port_flow, port_response
from scenes import cruise

RIG = cruise.reference_rig()


def test_the_scene_has_lambs_pressure_on_a_spheroid_in_steady_motion():
    trip = cruise.voyage(RIG, 0.1, np.random.default_rng(0), (1, 1), vigour=0)
    ports, e = cruise.onto_skin(RIG.positions), np.sqrt(1 - 0.2**2)
    alpha = 2 * (1 - e * e) / e**3 * (np.arctanh(e) - e)
    past = (2 / (2 - alpha)) ** 2 * (1 - cruise.normals_at(ports)[:, 0] ** 2)
    expected = RIG.density * ((1 - past) / 2 - cruise.GRAVITY * (trip.place[0, 2] + ports[:, 2]))
    assert cruise.pressures(RIG, trip)[5] == pytest.approx(expected, abs=0.05)


def test_a_manoeuvring_hull_feels_the_scenes_pressure():
    trip = cruise.voyage(RIG, 3, np.random.default_rng(1), vigour=2)
    flow, motion = port_flow(RIG), trip.motion.T
    static = flow.static_pressure(-trip.place[:, 2], -trip.attitude.as_matrix()[:, 2].T)
    felt = flow.pressure(motion, np.gradient(motion, trip.time, axis=1))
    miss = (static + felt).T - cruise.pressures(RIG, trip)
    assert miss.std(axis=1).max() < 0.01 * felt.max()
    steady = np.einsum("in,cij,jn->cn", motion, flow.quadratic_form(), motion)
    assert steady == pytest.approx(flow.pressure(motion, 0 * motion))


def test_a_passing_sphere_adds_the_scenes_pressure():
    rng = np.random.default_rng(2)
    trip = cruise.voyage(RIG, 1.5, rng)
    sphere = cruise.swimmer(RIG, trip, rng, gaps=(0.04, 0.06))
    added = cruise.pressures(RIG, trip, sphere) - cruise.pressures(RIG, trip)
    moments = sphere.radius**3 / 2 * sphere.velocities
    at_ports = port_response(RIG).readings(sphere.centres.T, moments.T).reshape(16, 4, -1)
    flow, motion = port_flow(RIG), trip.motion.T
    rate = np.gradient(at_ports[:, 3], trip.time, axis=1)
    felt = flow.pressure(motion, motion, at_ports[:, :3], rate) - flow.pressure(motion, motion)
    # The scene's sphere also feels the hull's flow, which this dipole leaves out.
    assert np.linalg.norm(felt.T - added) < 0.15 * np.linalg.norm(added)


@pytest.mark.parametrize(("text", "speed"), [("0.7", (0.7, 0.7)), ("[0, 2]", (0, 2))])
def test_the_vehicles_speed_is_one_number_or_a_range(text, speed):
    assert parse_rig(RIG.text.replace("[0.5, 1.0]", text)).stated_background.speed == speed


@pytest.mark.parametrize("text", ["[1.0, 0.5]", "-1", "0", '"fast"', "1\nstill = true", "[1, 900]"])
def test_a_speed_that_cannot_be_is_refused(text):
    with pytest.raises(NeuromastError, match=r"background\.speed"):
        parse_rig(RIG.text.replace("[0.5, 1.0]", text))
