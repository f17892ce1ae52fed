"""The vehicle's own velocity, against flows that are written apart."""

import csv
import json

import numpy as np
import pytest

from neuromast import Fixes, Locator
from neuromast.cli.main import main
from neuromast.link import wire
from neuromast.rig import load_preset, parse_rig
from scenes import cruise, solvers, vehicle
from scenes.physics import sampled

HULL, TANK = cruise.reference_rig(), load_preset("tank")
PROBE = '[[sensor]]\nname = "u"\nposition = [0.9, 0, 0]\naxes = "x"\nnoise = 0.001\n'
VIBRATING = 'kind = "vibrating"\nwindow = 0.5\nfrequency = 15.0'


def scores(runs, rig=HULL):
    locator = Locator(rig, "none")
    fixes = Fixes.join([locator.locate(run[0]) for run in runs])
    return fixes, cruise.own_scores(fixes, np.vstack([cruise.per_fix(rig, r[1]) for r in runs]))


def voyages(count, seconds=2.0, **options):
    rng = np.random.default_rng(11)
    return [cruise.cruise(HULL, rng, seconds, **options) for _ in range(count)]


def steady(velocity, rig=HULL):
    rng = np.random.default_rng(3)
    trip = cruise.voyage(rig, 0.6, rng, vigour=0)
    trip.motion[:, :3] = velocity
    return cruise.sensed(rig, cruise.pressures(rig, trip), rng), trip.motion[:, :3]


def test_a_cruising_hull_knows_its_speed_and_flow_angle():
    fixes, found = scores(voyages(30))
    assert found.speed < 0.005
    assert found.degrees < 1
    assert np.median(np.sqrt(fixes.own_covariance[:, 0, 0])) < 0.02
    assert set(fixes.reason) == {fixes.reason[0]}
    assert fixes.reason[0].startswith("no_method")


def test_the_preset_with_its_slower_staggered_chips_does_too():
    rig, rng = load_preset("cruise"), np.random.default_rng(5)
    _, found = scores([cruise.cruise(rig, rng) for _ in range(30)], rig)
    assert found.speed < 0.005
    assert found.degrees < 1


@pytest.mark.parametrize(
    "options",
    [
        {"count": 60, "gain_error": 0.01, "drift": 5},
        {"count": 40, "seconds": 0.3, "drift": 40},
        {"count": 6, "seconds": 0.6, "gaps": (0.01, 0.04)},
    ],
)
def test_the_ellipsoid_holds_with_bad_sensors_or_a_body_nearby(options):
    assert scores(voyages(**options))[1].inside >= 0.9


def test_at_rest_the_covariance_is_larger_than_the_estimate():
    fixes, found = scores(voyages(20, 0.3, speeds=(0, 0), drift=5))
    assert found.inside > 0.95
    assert np.linalg.eigvalsh(fixes.own_covariance).min() > 0.03**2


@pytest.mark.parametrize("degrees", [20, 50, 90])
def test_a_large_flow_angle_is_measured_or_else_doubted(degrees):
    angle = np.radians(degrees)
    _, found = scores([steady(0.7 * np.array([np.cos(angle), 0, np.sin(angle)]))])
    assert found.inside == 1
    assert degrees == 90 or found.degrees < 1


@pytest.mark.parametrize("fault", [np.nan, 300.0, -15_000.0])
def test_a_missing_or_blocked_port_is_done_without(fault):
    samples, truth = steady([0.8, 0.05, 0])
    samples[:, 5] += fault
    _, found = scores([(samples, truth)])
    assert found.speed < 0.01
    assert found.inside == 1


def test_the_mount_says_which_way_is_forward():
    turned = parse_rig(HULL.text + "[mount]\nrotation_deg = 180\n")
    assert scores([steady([-0.8, 0.1, 0])], turned)[1].degrees < 1


def test_a_velocity_sensor_tells_a_hull_that_it_goes_astern():
    samples, truth = steady([-0.8, 0.1, 0])
    felt = 0.79 + 0.001 * np.random.default_rng(0).standard_normal(len(samples))
    _, found = scores([(np.c_[samples, felt], truth)], parse_rig(HULL.text + PROBE))
    assert found.degrees < 1


def test_a_vibrating_source_leaves_the_hull_its_velocity():
    rig = parse_rig(HULL.text.replace('kind = "moving"', VIBRATING))
    samples, truth = steady([0.7, -0.04, 0.02])
    samples += 20 * np.sin(2 * np.pi * 15 * np.arange(len(samples)) / rig.sample_rate)[:, None]
    _, found = scores([(samples, truth)], rig)
    assert found.speed < 0.005
    assert found.degrees < 1


@pytest.mark.parametrize("method", ["mle", "track"])
def test_velocity_sensors_give_it_beside_a_passing_sphere(method):
    rng = np.random.default_rng(0)
    (take,) = solvers.towed(TANK, vehicle.TANK_NOISE)(1, rng)
    flow = vehicle.own_flow(TANK, np.arange(len(take.samples)) / TANK.sample_rate, rng)
    truth = -np.c_[flow[:, ::2].mean(axis=1), flow[:, 1::2].mean(axis=1), 0 * flow[:, 0]]
    fixes = Locator(TANK, method).locate(take.samples + flow)
    found = cruise.own_scores(fixes, cruise.per_fix(TANK, truth))
    assert found.speed < 0.003
    assert found.inside > 0.95
    assert fixes.own_covariance[:, 2, 2] == pytest.approx(9, rel=1e-3), "no sensor feels z"


@pytest.mark.parametrize("changes", [{}, {"fix_rate": "10"}, {"frequency": "[15.0, 120.0]"}])
def test_every_window_and_slot_has_it_in_any_chunks_despite_holes(changes):
    rig, rng = vehicle.dipole_for(2, **changes), np.random.default_rng(1)
    tone = np.tile(solvers.shaker(rig, np.array([0.05, 0.1, 0]), rng), (2, 1))
    samples = sampled(rig, tone - rig.axes @ [0.3, -0.1, 0], 1e-5, rng)
    samples[100:110], samples[2500, 3] = np.nan, 1e30
    fixes, stream = Locator(rig).locate(samples), Locator(rig).stream()
    assert fixes.own_velocity == pytest.approx(np.tile([0.3, -0.1, 0], (len(fixes), 1)), abs=1e-4)
    chunked = Fixes.join([stream.push(part) for part in np.array_split(samples, 13)])
    assert chunked.own_covariance == pytest.approx(fixes.own_covariance, rel=1e-6)
    assert np.isnan(stream.skip(10_000).own_velocity[-1]).all()


def test_pressure_without_a_hull_cannot_tell():
    rig = load_preset("pressure")
    samples = np.random.default_rng(0).normal(0, 3, (rig.window_samples, len(rig.channels)))
    record = next(Locator(rig).locate(samples).records())
    assert record["own_velocity"] is record["own_covariance"] is None


def test_it_reaches_json_tables_and_the_wire(tmp_path, capsys):
    samples, _ = steady([0.8, 0.05, 0])
    rig, run, table = (str(tmp_path / name) for name in ("rig.toml", "run.csv", "fixes.csv"))
    np.savetxt(run, samples, delimiter=",", header=",".join(HULL.channel_names), comments="")
    assert main(["init", "cruise", rig]) == main(["locate", rig, run]) == 0
    record = json.loads(capsys.readouterr().out.splitlines()[0])
    assert record["own_velocity"] == pytest.approx([0.8, 0.05, 0], abs=0.02)
    assert main(["locate", rig, run, "-o", table]) == 0
    row = next(csv.DictReader((tmp_path / "fixes.csv").read_text().splitlines()))
    assert float(row["own_vy"]) == record["own_velocity"][1]
    assert float(row["own_cov_xy"]) == record["own_covariance"][0][1]
    fixes = Locator(rig).locate(samples)
    fixes.own_velocity[1] = fixes.own_covariance[1] = np.nan
    back = wire.decode_fixes(HULL, wire.Decoder().feed(wire.encode_fixes(HULL, fixes)), "none")
    assert back.own_covariance == pytest.approx(fixes.own_covariance, rel=1e-6, nan_ok=True)


@pytest.mark.parametrize("ports", [1, 3, 16])
@pytest.mark.parametrize("more", ["", PROBE], ids=["pressure", "both"])
def test_wild_readings_give_a_sound_covariance_or_none(ports, more):
    rig, rng = parse_rig(HULL.text + more), np.random.default_rng(ports)
    rig = rig.with_channels(enabled=~rig.pressure | (np.arange(len(rig.channels)) < ports))
    shape = (400, len(rig.channels))
    means = rng.standard_normal(shape) * 10 ** rng.uniform(-8, 14, (400, 1))
    means = np.where(
        rng.random(shape) < rng.random((400, 1)), means, rng.choice([np.nan, 1.0], shape)
    )
    fixes = Locator(rig, "none").solve(means)
    known = np.isfinite(fixes.own_velocity).all(axis=1)
    assert known.any()
    assert np.isnan(fixes.own_velocity[~known]).all()
    assert (np.linalg.eigvalsh(fixes.own_covariance[known]) > 0).all()
    json.dumps(list(fixes.records()), allow_nan=False)
