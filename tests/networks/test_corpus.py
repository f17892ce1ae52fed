import numpy as np
import pytest

from neuromast.errors import NeuromastError
from neuromast.networks.features import relative_flow, scaled
from neuromast.recordings import Run
from neuromast.rig import parse_rig, preset_text
from neuromast_train.networks.data.clips import Clip, clip_of
from neuromast_train.networks.data.corpus import recorded_corpus
from neuromast_train.networks.data.simulated import simulated_corpus, trains_under_way
from neuromast_train.networks.preprocessing import draft_config
from neuromast_train.simulator.tank import TankOptions, moving_runs, moving_stream, repeated_runs
from neuromast_train.simulator.vibrating import vibrating_run
from support import preset_with


def lines(clips):
    """Each clip's path, as its y at both ends of the tank."""
    fits = (np.polyfit(*clip.truth[clip.labelled, :2].T, 1) for clip in clips)
    return {tuple(np.polyval(fit, [-0.31, 0.31]).round(4)) for fit in fits}


def test_no_path_is_in_two_parts_of_the_split(tank):
    corpus = recorded_corpus(tank, repeated_runs(tank, 20, seed=0, repeats=2)[0], seed=0)
    parts = [lines(part) for part in (corpus.train, corpus.validation, corpus.held_out)]
    assert all(parts)
    assert sum(map(len, parts)) == len(set.union(*parts)) == 20
    assert not corpus.notes


def test_one_long_recording_is_cut_between_its_passes(tank):
    corpus = recorded_corpus(tank, [moving_stream(tank, 200, 0)], seed=0)
    clips = corpus.train + corpus.validation + corpus.held_out
    assert sum(map(len, clips)) == 3125
    assert all(np.diff(np.flatnonzero(clip.labelled)).max() == 1 for clip in clips)
    assert not Clip.join(clips).empty.any(), "a row without truth is context, not empty water"


def test_too_few_paths_are_split_in_time_with_a_warning(tank):
    corpus = recorded_corpus(tank, repeated_runs(tank, 1, seed=0, repeats=2)[0], seed=0)
    assert corpus.held_out
    assert "other paths" in corpus.notes[0]


def test_truth_in_the_wrong_unit_is_refused(tank):
    runs = [Run(run.samples, 100 * run.truth) for run in moving_runs(tank, 3, 0)]
    with pytest.raises(NeuromastError, match="in metres"):
        recorded_corpus(tank, runs, 0)


def test_a_track_that_is_mostly_outside_the_region_gives_examples_to_refuse(tank):
    runs = moving_runs(preset_with("tank", x="[-1.3, 1.3]", radius=0.03), 12, 0)
    clips = Clip.join(recorded_corpus(tank, runs, 0).train)
    assert clips.empty.sum() > 2 * clips.labelled.sum() > 1000
    assert np.abs(clips.truth[clips.labelled, 0]).max() < 0.4


def test_recorded_empty_water_is_learnt_from_and_held_out(tank):
    corpus = recorded_corpus(tank, moving_runs(tank, 12, 0), 0)
    water = moving_stream(tank, 64, 1, TankOptions(empty=True))
    corpus.add_water(tank, [water, Run(water.samples)])
    parts = corpus.water, corpus.validation, corpus.held_out
    rows = [sum(len(clip) for clip in part if clip.empty.all()) for part in parts]
    assert rows == [1200, 400, 400]
    assert "2 recorded run(s)" in corpus.notes[-1]


def test_too_little_truth_is_refused(tank):
    with pytest.raises(NeuromastError, match="source_x, source_y"):
        recorded_corpus(tank, moving_runs(tank, 1, 0), 0)


def test_a_missing_azimuth_comes_from_the_motion(tank):
    (run,) = moving_runs(tank, 1, 0)
    bare = Run(run.samples, run.truth * [1, 1, np.nan, np.nan])
    found, stated = (clip_of(tank, r).truth[25:60] for r in (bare, run))
    np.testing.assert_allclose(np.cos(found[:, 3] - stated[:, 3]), 1, atol=1e-6)


@pytest.mark.parametrize("azimuth", [0.4, 0.4 + np.pi])
def test_with_no_phase_the_label_takes_the_sign_of_the_amplitudes(dipole, azimuth):
    run = vibrating_run(dipole, np.array([0.05, 0.1, 0, azimuth]), 2048, np.random.default_rng(0))
    signed, unsigned = clip_of(dipole, run), clip_of(preset_with(phase=None), run)
    sign = np.sign(signed.values[0] @ unsigned.values[0])
    assert np.cos(unsigned.truth[0, 3] - azimuth) == pytest.approx(sign)


def test_the_config_finds_the_offsets_and_leaves_out_a_dead_channel(tank):
    runs = moving_runs(tank, 30, 0)
    for run in runs:
        run.samples += 0.5
        run.samples[:, 2] = np.nan
    corpus = recorded_corpus(tank, runs, 0)
    config = draft_config(tank, "lstm", corpus)
    assert 2 not in config.channels
    assert "s2_x" in corpus.notes[0]
    np.testing.assert_allclose(config.baseline, 0.5, atol=1.5e-3)


@pytest.mark.parametrize(
    ("key", "name", "under_way"),
    [
        ("", "lstm", True),
        ("", "elm", False),
        ("still = true", "lstm", False),
        ("still = false", "elm", True),
    ],
)
def test_a_network_trains_under_way_unless_the_water_is_still(key, name, under_way):
    rig = parse_rig(f"{preset_text('tank')}[background]\n{key}\n")
    assert trains_under_way(rig, name) == under_way


def test_the_vehicles_own_flow_is_removed_under_way_and_nothing_at_rest(tank):
    corpus = simulated_corpus(tank, 0, share=0.01)
    passed = (np.diff(c.truth[c.labelled, 0]) for c in corpus.under_way if c.labelled.any())
    assert min(np.median(steps) for steps in passed) * 15.625 < -0.25
    config = draft_config(tank, "lstm", corpus)
    values = Clip.join(corpus.held_out).values
    at_rest, moving = relative_flow(config, scaled(config, values))
    assert moving.mean() < 0.01
    np.testing.assert_array_equal(at_rest[~moving], scaled(config, values)[~moving])
    slow, fast = (
        relative_flow(config, scaled(config, values + speed * tank.axes[:, 0]))
        for speed in (0.1, 0.5)
    )
    assert slow[1].all()
    np.testing.assert_allclose(slow[0], fast[0], atol=1e-6)


@pytest.mark.parametrize(("speed", "least", "most"), [(0.13, 0.15, 0.45), (None, 0.65, 0.95)])
def test_the_simulator_varies_what_the_rig_leaves_open(speed, least, most):
    def share_at_other_speeds(clips):
        places = (clip.truth[clip.labelled, :2] for clip in clips if clip.labelled.any())
        steps = [np.median(np.linalg.norm(np.diff(p, axis=0), axis=1)) for p in places]
        return np.mean(np.abs(np.array(steps) * 15.625 / 0.13 - 1) > 0.01)

    corpus = simulated_corpus(preset_with("tank", speed=speed), 0, share=0.01)
    assert least < share_at_other_speeds(corpus.train) < most
    assert (share_at_other_speeds(corpus.held_out) > 0) == (speed is None)
