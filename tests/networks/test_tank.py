import numpy as np
import pytest
from scipy.interpolate import CubicSpline
from scipy.signal import welch

from neuromast.errors import NeuromastError
from neuromast.rig import parse_rig, preset_text
from neuromast_train.simulator.tank import (
    Tank,
    TankOptions,
    moving_runs,
    moving_stream,
    repeated_runs,
)
from neuromast_train.simulator.tank import runs as runs_module
from neuromast_train.simulator.tank.flow import Flow
from neuromast_train.simulator.tank.manoeuvres import fringe_path, legs, outside_path
from neuromast_train.simulator.tank.paths import fly_by, random_path
from scenes import physics
from support import preset_with

CUBE = """
sample_rate = 37.0
fix_rate = 37.0
[region]
x = [-0.4, 0.4]
y = [0.1, 0.9]
z = [-0.2, 0.2]
[source]
kind = "moving"
""" + "".join(
    f'[[sensor]]\nname = "s{n}"\nposition = [{n / 5 - 0.4}, 0, {n % 2 / 5}]\naxes = "xyz"\n'
    for n in range(5)
)


def moving(run):
    return run.truth[~np.isnan(run.truth[:, 0])]


def speeds(rig, run):
    return np.linalg.norm(np.diff(moving(run)[:, :3], axis=0), axis=1) * rig.sample_rate


def test_the_ideal_flow_is_the_gradient_of_a_spheres_potential(tank):
    run = Tank(tank, TankOptions(ideal=True)).with_noise(0).run(np.random.default_rng(1))
    row = len(run.truth) // 2
    centre, azimuth = run.truth[row, :3], run.truth[row, 3]
    velocity = 0.13 * np.array([np.cos(azimuth), np.sin(azimuth), 0])

    def potential(points):
        offset = points - centre
        return -(0.03**3) / 2 * offset @ velocity / np.linalg.norm(offset, axis=1) ** 3

    nudge = 1e-6 * tank.axes
    flow = (potential(tank.positions + nudge) - potential(tank.positions - nudge)) / 2e-6
    np.testing.assert_allclose(run.samples[row], flow * tank.enabled, rtol=1e-3, atol=1e-7)


def test_pressure_follows_the_unsteady_bernoulli_equation():
    """Absolute, differential and late channels beside velocity ones, as the sphere speeds up."""
    keys = 'kind = "pressure"\n', 'kind = "pressure"\nreference = [0, 0]\n', 'axes = "xy"\n'
    rig = parse_rig(
        "sample_rate = 500.0\nfix_rate = 10.0\ndensity = 1025.0\n"
        '[region]\nx = [-0.2, 0.2]\ny = [0.045, 0.09]\n[source]\nkind = "moving"\nradius = 0.03\n'
        + "".join(
            f'[[sensor]]\nname = "s{k}"\nposition = [{k / 15 - 0.17}, 0]\ndelay = {k / 3000}\n'
            + keys[k % 3]
            for k in range(6)
        )
    )
    options = TankOptions(ideal=True, curved=True, varying_speed=True)
    run = Tank(rig, options).with_noise(0).run(np.random.default_rng(0))
    rows = np.flatnonzero(np.isfinite(run.truth[:, 0]))
    motion = CubicSpline(rows / 500, run.truth[rows, :3])
    expected = physics.readings(rig, motion, 0.03, rows[5:-5] / 500)
    misses = np.abs(run.samples[rows[5:-5]] - expected) / np.abs(expected).max(axis=0)
    # The acceleration jumps at the end of each ramp, where differences of samples smear it.
    assert np.quantile(misses, 0.98, axis=0).max() < 1e-3


def test_the_papers_paths_are_run_back_and_forth_at_13_cm_a_second(tank):
    runs, paths = repeated_runs(tank, 2, seed=0)
    assert paths.tolist() == [0] * 12 + [1] * 12
    there, back = moving(runs[0]), moving(runs[1])
    np.testing.assert_allclose(there[[0, -1], :2], back[[-1, 0], :2], atol=1e-4)
    assert np.ptp(there[:, 0]) == pytest.approx(0.62, abs=1e-3)
    assert np.median(speeds(tank, runs[0])) == pytest.approx(0.13, rel=1e-3)


def test_runs_do_not_start_on_a_clock_that_a_network_could_count(tank):
    assert len({np.isnan(run.truth[:, 0]).argmin() for run in moving_runs(tank, 8, 0)}) > 5


def test_seeds_change_the_runs_and_the_rig_changes_the_sensors(tank):
    first, again, other = (moving_runs(tank, 1, seed)[0].samples for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first[:100], other[:100])

    def offsets(rig, seed):
        return Tank(rig).with_noise(0).record([], 10, np.random.default_rng(seed)).samples

    reseeded = parse_rig(preset_text("tank") + "[simulation]\nseed = 3\n", "tank")
    assert np.array_equal(offsets(tank, 1), offsets(tank, 2))
    assert not np.allclose(offsets(tank, 1), offsets(reseeded, 1))


def test_the_noise_is_coloured_unless_the_tank_is_ideal(tank):
    def tilt(ideal):
        run = moving_stream(tank, 120, 0, TankOptions(empty=True, ideal=ideal))
        assert np.isnan(run.truth).all()
        hertz, power = welch(run.samples[:, tank.enabled], tank.sample_rate, nperseg=1024, axis=0)
        return power[(hertz > 0) & (hertz < 1)].mean() / power[hertz > 50].mean()

    assert tilt(ideal=False) > 5
    assert tilt(ideal=True) == pytest.approx(1, abs=0.4)


def test_a_wake_lingers_after_the_sphere_stops(tank):
    quiet, rng = Tank(tank).with_noise(0), np.random.default_rng(0)
    passage = quiet.passage(rng)
    samples = quiet.record([(10, passage)], 12_000, rng).samples
    flow = np.abs(samples - samples[0]).max(axis=1)
    assert flow[len(passage) + 200] > 30 * flow[-1]


def test_options_bend_the_path_and_change_the_speed_and_size(tank):
    (run,) = moving_runs(tank, 1, 4, TankOptions(curved=True, varying_speed=True))
    assert np.ptp(np.sin(moving(run)[:, 3])) > 0.1
    assert np.ptp(speeds(tank, run)[150:-150]) > 0.01
    small, large = (
        Tank(tank, TankOptions(ideal=True, radius=r)).with_noise(0).run(np.random.default_rng(0))
        for r in (0.01, 0.02)
    )
    np.testing.assert_allclose(large.samples, 8 * small.samples, rtol=1e-4, atol=1e-9)


def test_a_manoeuvre_is_one_unbroken_path_that_stops_and_turns(tank):
    runs = [Tank(tank).manoeuvre(np.random.default_rng(seed)) for seed in range(12)]
    assert max(speeds(tank, run).max() for run in runs) < 0.14
    paths = [moving(run)[:, 0] for run in runs]
    assert sum(np.ptp(np.sign(np.diff(x))) == 2 for x in paths) >= 4
    assert sum(abs(x[0]) < 0.2 for x in paths) >= 2 <= sum(abs(x[-1]) < 0.2 for x in paths)


def test_no_outside_path_is_one_that_the_array_cannot_tell_from_inside(tank):
    """To a line of pressure sensors, a path behind it is the mirror image of one before it."""
    rng = np.random.default_rng(0)
    line = tank.with_channels(kind=["pressure"] * 16, axis=0 * tank.axes)

    def lookalikes(rig):
        paths = (outside_path(rig, Flow(rig), np.ones(16), 0.03, rng) for _ in range(100))
        ranges = np.array([np.hypot(*path[1:]) for path in paths if path is not None])
        ranges = ranges[np.ptp(ranges, axis=1) < 0.01]
        return ((ranges > 0.06) & (ranges < 0.14)).all(axis=1).sum()

    assert lookalikes(tank) > 0 == lookalikes(line)


def test_no_fly_by_that_counts_as_outside_enters_the_region(monkeypatch):
    rig, lines = parse_rig(CUBE, "cube"), []
    tank = Tank(rig, TankOptions(under_way=True, ideal=True))
    monkeypatch.setattr(runs_module, "fly_by", lambda *a, **k: lines.append(fly_by(*a, **k)))
    for seed in range(12):
        tank.outside_run(np.random.default_rng(seed))
    places = np.hstack(lines).T
    assert len(lines) > 8
    assert (places != np.clip(places, *rig.bounds)).any(axis=1).all()


def test_no_path_goes_through_a_hull_or_a_wall():
    rig = parse_rig(
        preset_text("tank")
        + '[[boundary]]\nkind = "wall"\nz = -0.1\n'
        + "[hull]\nprofile = [[0.24, 0.0], [0.27, 0.08], [0.32, 0.08], [0.35, 0.0]]\n"
    )
    rng = np.random.default_rng(0)
    paths = [draw(rig, rng) for draw in (random_path, fringe_path) for _ in range(15)]
    paths += [path for _ in range(15) for path in legs(rig, rng)]
    assert min(np.ptp(path[0]) for path in paths[:15]) < 0.6
    assert all(rig.in_water(path.T).all() and rig.has_room(path.T).all() for path in paths)


def test_under_way_the_sphere_stirs_the_water_at_its_speed_through_it(tank):
    options = TankOptions(ideal=True, under_way=True)
    run = Tank(tank, options).with_noise(0).run(np.random.default_rng(2))
    (x, _, _), (along, across, _) = tank.positions[tank.enabled].T, tank.axes[tank.enabled].T
    patterns, felt = np.array([along, across, x * across]), run.samples[:, tank.enabled]
    row = np.nanargmin(np.abs(run.truth[:, 0]))
    place = run.truth[row, :3]
    dipoles = [
        physics.readings(tank, lambda t, w=w: place + t[:, None] * w, 0.03, np.zeros(1))[0]
        for w in np.eye(3)[:2]
    ]
    model = np.vstack([-patterns, np.array(dipoles)[:, tank.enabled]]).T
    (ahead, aside, turn, *velocity), residual, *_ = np.linalg.lstsq(model, felt[row], rcond=None)
    assert residual < 1e-14
    assert (0.36 < ahead < 0.42, 0 < abs(aside) < 0.053, 0 < abs(turn) < 0.35) == (True,) * 3
    apparent = (run.truth[row + 1, :2] - run.truth[row - 1, :2]) * tank.sample_rate / 2
    carried = [ahead - turn * place[1], aside + turn * place[0]]
    np.testing.assert_allclose(velocity, apparent + carried, atol=1e-4)
    assert apparent[0] < -0.25


def test_any_rig_gets_a_stream_that_stays_in_its_region():
    rig = parse_rig(CUBE, "cube")
    run = moving_stream(rig, 100, 0, TankOptions(curved=True))
    assert run.samples.shape == (3700, 15)
    assert np.isfinite(run.samples).all()
    places = moving(run)[:, :3]
    assert 0.1 < len(places) / 3700 < 0.9
    assert ((places >= rig.bounds[0] - 1e-9) & (places <= rig.bounds[1] + 1e-9)).all()
    assert np.ptp(places[:, 2]) > 0.1


@pytest.mark.parametrize("line", ["seed = -1", "seed = 0.5", "speed = 90", "sped = 1"])
def test_a_bad_simulation_table_is_refused(line):
    with pytest.raises(NeuromastError, match=r"simulation\.s"):
        Tank(parse_rig(f"{preset_text('tank')}[simulation]\n{line}\n", "tank"))


def test_a_vibrating_rig_has_no_tank():
    with pytest.raises(NeuromastError, match="moving"):
        Tank(preset_with("dipole"))


def test_a_stated_speed_is_simulated_and_must_suit_the_fix_rate():
    rig = preset_with("tank", speed=0.3)
    assert np.median(speeds(rig, moving_runs(rig, 1, 0)[0])) == pytest.approx(0.3, rel=1e-3)
    with pytest.raises(NeuromastError, match=r"source\.speed must let"):
        Tank(preset_with("tank", speed=13))


def test_other_labs_tanks_range_from_nearly_ideal_to_worse_than_ours(tank):
    def passage(some):
        return some.with_noise(0).run(np.random.default_rng(0)).samples

    ours, rng = Tank(tank, TankOptions(body="potential")), np.random.default_rng(0)
    before, ideal = passage(ours), passage(Tank(tank, TankOptions(ideal=True)))
    none, mild, severe = (np.std(passage(ours.with_sensors(s, rng)) - ideal) for s in (0, 0.3, 2))
    assert 5 * none < mild < np.std(before - ideal) < severe
    np.testing.assert_array_equal(passage(ours), before)
