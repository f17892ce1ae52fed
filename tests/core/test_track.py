import numpy as np

from neuromast import Fixes, Locator
from neuromast.fixes import Reason
from neuromast.rig import parse_rig
from neuromast_train.scoring import position_error
from neuromast_train.simulator.tank import TankOptions, moving_runs
from neuromast_train.simulator.vibrating import random_states, vibrating_amplitudes
from scenes.rows import Row
from support import inside_ellipse, preset_with

FAR = preset_with(x="[-0.2, 0.2]", y="[0.3, 0.42]")


def last_fixes(rig, paths, real=None):
    rng = np.random.default_rng(0)
    amplitudes = [vibrating_amplitudes(real or rig, path, rng) for path in paths]
    return [
        Fixes.join([Locator(rig, method).solve(rows)[-1] for rows in amplitudes])
        for method in ("track", "mle")
    ]


def paths_from(count, steps, speed):
    starts = random_states(FAR, count, np.random.default_rng(1))
    return starts[:, None] + np.arange(steps)[:, None] * [speed, 0, 0, 0]


def test_a_still_source_gains_from_time(dipole):
    paths = paths_from(80, 10, 0)
    track, mle = last_fixes(dipole, paths)
    errors = [np.median(position_error(f.position, paths[:, -1])) for f in (track, mle)]
    assert errors[0] < errors[1] / 2.2
    assert inside_ellipse(track.position, track.covariance, paths[:, -1]).mean() > 0.9


def test_a_drifting_source_is_followed_without_lag(dipole):
    paths = paths_from(40, 20, 0.005)
    track, mle = last_fixes(dipole, paths)
    errors = [np.median(position_error(f.position, paths[:, -1])) for f in (track, mle)]
    assert errors[0] < errors[1]
    assert abs(np.median(track.position[:, 0] - paths[:, -1, 0])) < 0.002


def test_a_jump_starts_a_new_track_and_silence_ends_it(dipole):
    states = np.repeat([[-0.2, 0.1, 0, 1], [0.1, 0.25, 0, 4]], 6, axis=0)
    amplitudes = vibrating_amplitudes(dipole, states, np.random.default_rng(0))
    amplitudes[-1] -= vibrating_amplitudes(dipole, states[-1:], None)[0]
    fixes = Locator(dipole, "track").solve(amplitudes)
    assert fixes.valid.tolist() == [True] * 11 + [False]
    assert position_error(fixes.position, states)[:-1].max() < 0.005


def test_evidence_against_a_stated_strength_adds_up(dipole):
    track, mle = last_fixes(dipole, paths_from(20, 15, 0), real=preset_with(radius=0.0105))
    assert (track.code == Reason.STRENGTH).mean() > 0.8 > (mle.code == Reason.STRENGTH).mean()


def test_a_moving_source_is_tracked_better_than_single_fixes(tank):
    rig = parse_rig("noise = 5e-4\n" + tank.text)
    errors = {"mle": [], "track": []}
    for run in moving_runs(rig, 4, 0, TankOptions(ideal=True, curved=True)):
        for method, found in errors.items():
            fixes = Locator(rig, method).locate(run.samples)
            truth = run.truth[np.rint(fixes.time * rig.sample_rate).astype(int)]
            found.extend(position_error(fixes.position, truth)[fixes.valid])
    assert len(errors["track"]) > 150
    assert np.median(errors["track"]) < 0.7 * np.median(errors["mle"])


def followed(rig, method, runs):
    """The fixes while the sphere moves, and the truth in the middle of their intervals."""
    fixes = Fixes.join([Locator(rig, method).locate(run.samples) for run in runs])
    truth = np.concatenate([run.truth[8::16][: len(run.samples) // 16] for run in runs])
    return fixes[np.isfinite(truth[:, 0])], truth[np.isfinite(truth[:, 0])]


def test_an_interval_that_fits_a_wake_by_chance_is_not_believed(tank):
    runs = moving_runs(tank, 60, 4242)
    (alone, truth), (tracked, _) = (followed(tank, method, runs) for method in ("mle", "track"))
    for fixes in (alone, tracked):
        assert Row.of("a wake", fixes, truth).wrong <= 2
    assert (alone.faults > 0).any(axis=1).mean() < 0.001, "a wake is no silent sensor"


def test_a_deaf_sensor_leaves_a_moving_sources_ellipses_honest(tank):
    tank = parse_rig(tank.text + "[background]\nstill = true\n")
    runs = moving_runs(tank, 20, 1, TankOptions(ideal=True))
    for run in runs:
        run.samples[:, 8:10] = np.random.default_rng(0).normal(0, 9e-4, (len(run.samples), 2))
    fixes, truth = followed(tank, "mle", runs)
    assert fixes.valid.mean() > 0.1
    assert inside_ellipse(fixes.position, fixes.covariance, truth)[fixes.valid].mean() > 0.9
