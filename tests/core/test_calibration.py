import numpy as np
import pytest

from neuromast import Locator, NeuromastError, load_rig
from neuromast.recordings import Run, load_runs, write_recording
from neuromast.rig import parse_rig
from neuromast_train.calibration import calibrate
from neuromast_train.scoring import area_under, position_error
from neuromast_train.simulator.tank import TankOptions, moving_runs
from neuromast_train.simulator.vibrating import random_states, vibrating_amplitudes, vibrating_run
from support import SHARED_DATA, needs_shared_data, neuromast, preset_with


def spoilt(rig, rng, offset=1e-3):
    """The rig as really built: gains off by 20%, sensors turned by 10°, s3_y wired backwards."""
    head, *sensors = rig.text.split("\n[[sensor]]\n")
    for number in range(len(sensors)):
        gains = 1 + 0.2 * rng.choice([-1, 1], 2)
        gains[1] *= -1 if number == 3 else 1
        sensors[number] += (
            f"gain = {gains.tolist()}\nrotation_deg = {10 * rng.choice([-1, 1])}\n"
            f"offset = {rng.normal(0, offset, 2).tolist()}\n"
        )
    return parse_rig("\n[[sensor]]\n".join([head, *sensors]))


def known_places(real, rng, count=12, azimuth=True):
    states = np.c_[
        np.linspace(-0.25, 0.25, count),
        rng.uniform(0.06, 0.15, count),
        np.zeros(count),
        rng.uniform(0, 2 * np.pi, count),
    ]
    runs = [vibrating_run(real, state, 2048, rng) for state in states]
    return runs if azimuth else [Run(r.samples, r.truth * [1, 1, 1, np.nan]) for r in runs]


@pytest.mark.parametrize("stated", [True, False])
def test_a_calibrated_rig_comes_within_a_tenth_of_the_ideal_area(stated):
    rng = np.random.default_rng(5)
    rig = preset_with() if stated else preset_with(radius=None, amplitude=None, phase=None)
    real = spoilt(rig, rng)
    runs = [vibrating_run(real, None, 4096, rng), *known_places(real, rng, azimuth=stated)]
    result = calibrate(rig, runs)
    found = parse_rig(result.text)

    states = random_states(rig, 30_000, rng)

    def area(belief, truth):
        fixes = Locator(belief).solve(vibrating_amplitudes(truth, states, rng))
        return area_under(states, np.where(fixes.valid, position_error(fixes.position, states), 1))

    assert area(found, real) > 0.9 * area(rig, rig)
    assert area(rig, real) < 0.1
    assert result.remarks == ["wired backwards: s4_y"]
    ratio = found.gains / real.gains
    np.testing.assert_allclose(ratio, 1 if stated else ratio.mean(), rtol=0.02)
    np.testing.assert_allclose(found.axes, real.axes, atol=0.02)
    np.testing.assert_allclose(found.offsets, real.offsets, atol=1e-6)
    np.testing.assert_allclose([c.noise for c in found.channels], 1e-5, rtol=0.45)
    assert any("common scale" in line for line in result.undetermined) != stated


def test_a_moving_source_calibrates_too(tank):
    rng = np.random.default_rng(1)
    rig = parse_rig("noise = 1e-4\n" + tank.text)
    real = spoilt(rig, rng)
    runs = moving_runs(real, 8, 1, TankOptions(ideal=True))
    runs += moving_runs(real, 2, 2, TankOptions(ideal=True, empty=True))
    found, on = parse_rig(calibrate(rig, runs).text), rig.enabled
    ratio = (found.gains / real.gains)[on]
    np.testing.assert_allclose(ratio / ratio.mean(), 1, atol=0.03)
    np.testing.assert_allclose(found.axes[on], real.axes[on], atol=0.03)


def test_what_the_data_cannot_tell_is_reported_and_left_alone(dipole):
    rng = np.random.default_rng(2)
    real = spoilt(dipole, rng)
    quiet = calibrate(dipole, [vibrating_run(real, None, 2048, rng)])
    assert "all gains and rotations" in quiet.undetermined[0]
    one_place = calibrate(dipole, known_places(real, rng, count=1, azimuth=False))
    assert any("the gain of" in line for line in one_place.undetermined)
    np.testing.assert_array_equal(parse_rig(one_place.text).axes, dipole.axes)


def test_truth_in_the_wrong_frame_is_refused(dipole):
    runs = known_places(dipole, np.random.default_rng(3))
    with pytest.raises(NeuromastError, match="metres and in the array's frame"):
        calibrate(dipole, [Run(run.samples, run.truth * [-1, 1, 1, 1]) for run in runs])


def test_the_command_keeps_comments_in_place_and_the_original_file(dipole, tmp_path):
    rng = np.random.default_rng(4)
    text = dipole.text.replace(
        '[[sensor]]\nname = "s2"', '# the wobbly one\n[[sensor]]\nname = "s2"'
    )
    text = text.replace('name = "s1"', 'name = "s1"\nGain = 1.0  # from the data sheet')
    (tmp_path / "rig.toml").write_text(text)
    write_recording(tmp_path / "a.npz", dipole, enumerate(known_places(spoilt(dipole, rng), rng)))
    assert neuromast("calibrate", "rig.toml", "a.npz", cwd=tmp_path).returncode == 0
    written = (tmp_path / "rig-calibrated.toml").read_text()
    assert '# the wobbly one\n[[sensor]]\nname = "s2"' in written
    assert all(line[line.index("#") :] in written for line in text.splitlines() if "#" in line)
    assert (tmp_path / "rig.toml").read_text() == text
    (tmp_path / "rig-calibrated.toml").write_text(written + "# checked\n")
    assert "was changed" in neuromast("calibrate", "rig.toml", "a.npz", cwd=tmp_path).stderr


@needs_shared_data
def test_calibrating_on_half_of_the_measured_poses_serves_the_other_half():
    rig = load_rig(SHARED_DATA / "magnet" / "set2.toml")
    (run,) = load_runs(SHARED_DATA / "magnet" / "set2.csv", rig)
    found = parse_rig(calibrate(rig, [Run(run.samples[::2], run.truth[::2])]).text)
    before, after = (
        np.median(position_error(Locator(r).locate(run.samples[1::2]).position, run.truth[1::2]))
        for r in (rig, found)
    )
    assert after < before
