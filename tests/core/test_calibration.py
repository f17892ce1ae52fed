import numpy as np
import pytest

from neuromast import Locator, NeuromastError, load_rig
from neuromast.cli.main import main
from neuromast.fixes import Reason
from neuromast.recordings import Run, load_runs, write_recording
from neuromast.rig import parse_rig
from neuromast_train.calibration import calibrate
from neuromast_train.calibration.rig_file import with_model_error
from neuromast_train.scoring import area_under, position_error
from neuromast_train.simulator.tank import TankOptions, moving_runs
from neuromast_train.simulator.vibrating import random_states, vibrating_amplitudes, vibrating_run
from scenes import labs
from scenes import surroundings as water
from support import SHARED_DATA, needs_shared_data, preset_with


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


@pytest.mark.parametrize(
    ("scale", "shift", "words"),
    [
        ([-1, 1], 0, "mirrored in x"),
        ([1, -1], [0, 0.4], "mirrored in y"),
        ([1000, 1000], 0, "metres and in the array's frame"),
    ],
)
def test_truth_in_the_wrong_frame_is_named(scale, shift, words):
    rng, rig = np.random.default_rng(3), water.unstated("dipole")
    runs = water.recordings(water.open_water, rig, STRENGTH, rng, 8, **faulty_channels(rng))
    for run in runs[1:]:
        run.truth[:, :2] = run.truth[:, :2] * scale + shift
    with pytest.raises(NeuromastError, match=words):
        calibrate(rig, runs)


def test_a_rig_in_millimetres_and_a_tone_that_is_off_are_named(dipole):
    runs = known_places(dipole, np.random.default_rng(3), 4)
    with pytest.raises(NeuromastError, match="millimetres"):
        calibrate(dipole.with_channels(position=dipole.positions * 1e3), runs)
    with pytest.raises(NeuromastError, match=r"tone is at 45 Hz, 2\.0% off"):
        calibrate(preset_with(frequency=45.9), runs)


@pytest.mark.parametrize("order", [np.r_[:5, 6, 5, 7:16], np.roll(np.arange(16), 1)])
def test_swapped_channels_are_named_and_the_new_rig_reads_them_right(tmp_path, order):
    rng, rig = np.random.default_rng(7), water.unstated("dipole")
    runs = water.recordings(water.open_water, rig, STRENGTH, rng, 10, **faulty_channels(rng))
    wired = [Run(run.samples[:, order], run.truth) for run in runs]
    result = calibrate(rig, wired)
    assert f"s3_y is read as {rig.channel_names[6]}" in result.remarks[0]
    assert not (result.left_out or result.failure) and result.rig.model_error < 0.01
    write_recording(tmp_path / "named.npz", rig, [(0, wired[3])])
    np.save(tmp_path / "bare.npy", wired[3].samples)
    for file in tmp_path.iterdir():
        assert np.array_equal(load_runs(file, result.rig)[0].samples, runs[3].samples)


@pytest.mark.parametrize("scene", ["box", "tilted floor"])
def test_what_no_term_describes_invents_no_wall_and_leaves_honest_ellipses(scene):
    rng, rig = np.random.default_rng(8), water.unstated("dipole")
    green = labs.over_tilted_floor(0.1, 10)
    if scene == "box":
        green = labs.beside_box([-0.25, -0.1, -0.16], [0.25, 0.1, -0.06], pitch=0.05)
    found = calibrate(rig, water.recordings(green, rig, STRENGTH, rng, windows=1)).rig
    assert len(found.surroundings.boundaries) == (scene != "box") and found.model_error
    figures = water.locate_scene(green, rig, STRENGTH, 100, rng, found)[0].figures()
    assert figures["coverage"] > 0.88 and figures["wrong"] <= 1 and figures["valid_share"] > 0.5


def test_the_command_keeps_comments_in_place_and_the_original_file(dipole, tmp_path, capsys):
    rng = np.random.default_rng(4)
    text = dipole.text.replace(
        '[[sensor]]\nname = "s2"', '# the wobbly one\n[[sensor]]\nname = "s2"'
    )
    text = text.replace('name = "s1"', 'name = "s1"\nGain = 1.0  # from the data sheet')
    (tmp_path / "rig.toml").write_text(text)
    write_recording(tmp_path / "a.npz", dipole, enumerate(known_places(spoilt(dipole, rng), rng)))
    assert command(tmp_path, tmp_path / "a.npz") == 0
    written = (tmp_path / "rig-calibrated.toml").read_text()
    assert '# the wobbly one\n[[sensor]]\nname = "s2"' in written
    assert all(line[line.index("#") :] in written for line in text.splitlines() if "#" in line)
    assert (tmp_path / "rig.toml").read_text() == text
    (tmp_path / "rig-calibrated.toml").write_text(written + "# checked\n")
    assert command(tmp_path, tmp_path / "a.npz") and "was changed" in capsys.readouterr().err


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


STRENGTH = 2.83e-7
FLOOR, SURFACE = ("wall", "z", -0.07), ("surface", "z", 0.12)


def faulty_channels(rng, gain=0.15, lag=20.0):
    gains, lags = rng.standard_normal((2, 16))
    return {"gains": 1 + gain * gains, "lags": np.radians(lag) * lags}


def command(folder, *words):
    return main(["calibrate", str(folder / "rig.toml"), *map(str, words)])


def write_places(folder, rig, runs):
    files = [folder / f"place{number:02}.npz" for number in range(len(runs))]
    for file, run in zip(files, runs, strict=True):
        write_recording(file, rig, [(0, run)])
    (folder / "rig.toml").write_text(rig.text)
    return files


def test_an_omitted_floor_bad_sensors_and_a_misstated_place_are_all_found(tmp_path, capsys):
    rng, rig, green = np.random.default_rng(0), water.unstated("dipole"), water.among_planes(FLOOR)
    faults = faulty_channels(rng)
    runs = water.recordings(green, rig, STRENGTH, rng, **faults)
    runs[4].truth[:, 0] *= -1
    runs.append(Run(runs[7].samples))
    assert command(tmp_path, *write_places(tmp_path, rig, runs)) == 0
    printed = capsys.readouterr().out
    assert "place04.npz disagrees" in printed
    assert printed.count("disagrees") == 1
    assert "place17.npz has no truth but is not quiet" in printed
    assert "<img" in (tmp_path / "rig-calibrated-report.html").read_text()

    found = load_rig(tmp_path / "rig-calibrated.toml")
    (floor,) = found.surroundings.boundaries
    assert (floor.kind, floor.axis, floor.level) == ("wall", 2, pytest.approx(-0.07, abs=0.002))
    np.testing.assert_array_equal(found.axes, rig.axes)
    outcomes, limit = water.locate_scene(green, rig, STRENGTH, 150, rng, found, **faults)
    figures = outcomes.figures()
    assert figures["median_error_all"] < 1.5 * limit
    assert figures["valid_share"] > 0.85
    assert figures["coverage"] > 0.9


@pytest.mark.parametrize(
    ("real", "stated"),
    [
        ([("wall", "y", -0.02)], []),
        ([("wall", "z", -0.1), SURFACE], []),
        ([FLOOR], [("wall", "z", -0.09)]),
    ],
)
def test_boundaries_are_found_or_refined_and_not_taken_for_rotations(real, stated):
    rng, rig = np.random.default_rng(1), water.unstated("dipole", *stated)
    found = calibrate(rig, water.recordings(water.among_planes(*real), rig, STRENGTH, rng)).rig
    planes = [(p.kind, "xyz"[p.axis], p.level) for p in found.surroundings.boundaries]
    assert planes == [(kind, axis, pytest.approx(level, abs=0.003)) for kind, axis, level in real]
    assert found.channels == rig.channels


def test_a_shifted_origin_moves_the_array():
    rng, rig = np.random.default_rng(2), water.unstated("dipole")
    runs = water.recordings(water.open_water, rig, STRENGTH, rng, **faulty_channels(rng, lag=0))
    for run in runs[1:]:
        run.truth[:, :2] += [0.2, 0.01]
    found = calibrate(rig, runs).rig
    np.testing.assert_allclose(found.positions - rig.positions, [[0.2, 0.01, 0]] * 16, atol=5e-4)
    assert not found.surroundings


def test_an_array_that_was_right_passes_unchanged(dipole):
    rng = np.random.default_rng(3)
    result = calibrate(dipole, [vibrating_run(dipole, None, 4096, rng), *known_places(dipole, rng)])
    assert (result.text, result.remarks, result.failure) == (
        with_model_error(dipole, 0.0).text,
        [],
        None,
    )


def test_what_stays_unexplained_becomes_the_model_error_and_keeps_fixes_honest():
    rng, rig = np.random.default_rng(4), water.unstated("dipole")
    real = rig.with_channels(position=rig.positions + rng.normal(0, 0.005, (16, 3)))
    found = calibrate(rig, water.recordings(water.open_water, real, STRENGTH, rng)).rig
    assert 0.02 < found.model_error < 0.2
    before, after = (
        water.locate_scene(water.open_water, real, STRENGTH, 100, rng, belief)[0]
        for belief in (rig, found)
    )
    assert (before.code == Reason.MISFIT).mean() > 0.1
    # A larger model error would end the last misfits, but cost more fixes as imprecise.
    assert (after.code == Reason.MISFIT).mean() < 0.06 and after.valid.mean() > 0.4
    assert after.figures()["coverage"] > 0.9
    assert not after.wrong.any()


def test_without_usable_held_out_fixes_the_command_says_why_and_writes_no_rig(tmp_path, capsys):
    rng, rig = np.random.default_rng(5), water.unstated("dipole")
    rig = parse_rig(rig.text.replace("[0.025, 0.525]", "[0.3, 0.525]"))
    runs = water.recordings(water.open_water, rig, STRENGTH, rng, count=6, windows=1)
    assert command(tmp_path, *write_places(tmp_path, rig, runs))
    assert "widen the region" in capsys.readouterr().err
    assert not (tmp_path / "rig-calibrated.toml").exists()


def test_the_command_learns_a_background_alone_and_new_gains_drop_it(tmp_path, capsys):
    rng, rig = np.random.default_rng(6), water.unstated("dipole")
    thruster = Run(water.tone(rig, 1e-3 * rng.standard_normal(16), rng, windows=5))
    (file,) = write_places(tmp_path, rig, [thruster])
    assert command(tmp_path, "--background", file) == 0
    assert "1 pattern(s) learnt" in capsys.readouterr().out
    learnt = load_rig(tmp_path / "rig-calibrated.toml")
    assert len(learnt.background) == 1
    runs = water.recordings(water.open_water, rig, STRENGTH, rng, 8, **faulty_channels(rng))
    result = calibrate(learnt, runs)
    assert not len(result.rig.background)
    assert any("background" in remark for remark in result.remarks)
