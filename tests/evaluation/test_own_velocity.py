"""`evaluate` and `calibrate` on tows at known speeds, with a hull that is not in potential flow."""

import csv

import numpy as np
import pytest

from neuromast import load_rig
from neuromast.cli.main import main
from neuromast.rig import load_preset
from scenes import cruise

HULL, TANK = cruise.reference_rig(), load_preset("tank")


def write(file, rig, samples, **truth):
    table = np.column_stack([samples, *(np.broadcast_to(v, len(samples)) for v in truth.values())])
    file.parent.mkdir(exist_ok=True)
    np.savetxt(file, table, "%.8g", ",", header=",".join([*rig.channel_names, *truth]), comments="")


def real_hull(trip, rng):
    """The dynamic pressure is 10% off at each port, and the sensors have offsets of 40 Pa."""
    ports = np.random.default_rng(7).standard_normal((3, 16))
    static = cruise.pressures(HULL, trip._replace(motion=0 * trip.motion))
    dynamic = cruise.pressures(HULL, trip) - static
    felt = static + dynamic * (1 + 0.1 * ports[0]) + 10 * ports[1] * trip.motion[:, :1] ** 2
    return cruise.sensed(HULL, felt + 40 * ports[2], rng, gain_error=0)


def evaluated(rig, folder, home):
    assert main(["evaluate", str(rig), str(folder), "-o", str(home / rig.stem)]) == 0
    with (home / rig.stem / "own_velocity.csv").open() as stream:
        return {
            name: float(cell or "nan") for name, cell in [*next(csv.DictReader(stream)).items()][1:]
        }


def test_straight_tows_calibrate_a_real_hull_for_manoeuvres_at_other_depths(tmp_path, capsys):
    rng, rig, better = np.random.default_rng(0), tmp_path / "rig.toml", tmp_path / "better.toml"
    rig.write_text(HULL.text)
    for speed in (0.3, 0.5, 0.7, 0.9):
        trip = cruise.voyage(HULL, 2, rng, (speed, speed), vigour=0)
        write(tmp_path / "tows" / f"{speed}.csv", HULL, real_hull(trip, rng), own_speed=speed)
    for number in range(8):
        trip = cruise.voyage(HULL, 1, rng)
        truth = zip(
            ("own_vx", "own_vy", "own_vz"),
            trip.velocity_at(HULL.positions.mean(axis=0)).T,
            strict=True,
        )
        write(tmp_path / "free" / f"{number}.csv", HULL, real_hull(trip, rng), **dict(truth))
    before = evaluated(rig, tmp_path / "free", tmp_path)
    assert before["median_speed_share"] > 0.02
    assert "neuromast calibrate" in capsys.readouterr().out
    assert main(["calibrate", str(rig), str(tmp_path / "tows"), "-o", str(better)]) == 0
    assert "on runs that the fit did not see" in capsys.readouterr().out
    assert (load_rig(better).gains == 1).all()
    after = evaluated(better, tmp_path / "free", tmp_path)
    assert after["fixes"] == 200
    assert after["median_speed_share"] < 0.007
    assert after["median_angle"] < np.radians(1.5)
    assert after["in_ellipsoid"] > 0.9


@pytest.mark.parametrize("unit", [1, 100])
def test_velocity_sensors_in_a_boundary_layer_get_their_share(tmp_path, unit, capsys):
    rng, rig, better = np.random.default_rng(1), tmp_path / "rig.toml", tmp_path / "better.toml"
    rig.write_text(TANK.text)
    shares = rng.uniform(0.6, 0.8, 16)
    for speed in (0, 0.2, 0.4):
        samples = rng.normal(0.01 - speed * shares * TANK.axes[:, 0], 1e-3, (500, 16))
        write(tmp_path / "tows" / f"{speed}.csv", TANK, samples, own_vx=speed * unit)
    code = main(["calibrate", str(rig), str(tmp_path / "tows"), "-o", str(better)])
    if unit > 1:
        assert code == 1
        assert "check that the speeds are in m/s" in capsys.readouterr().err
        return
    assert evaluated(better, tmp_path / "tows", tmp_path)["median_speed_share"] < 0.002
