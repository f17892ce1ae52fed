"""C must give the host's answers on any ordinary rig, and not only on the presets."""

import numpy as np
import pytest

from firmware.drawn_rigs import drawn_rig, missed_goldens
from firmware.kit import line_rig, write_c
from neuromast import Locator
from neuromast.fixes import Fault, Reason
from neuromast_export.firmware.native import NativeLibrary
from neuromast_train.simulator.vibrating import random_states, vibrating_amplitudes, vibrating_run

SOURCE = np.array([0.03, 0.08, 0.0, 1.0])
FIVE_CHANNELS, TONE_IN_STEP, MOVING, STRENGTH_AND_NO_NOISE = 12, 16, 25, 2101


@pytest.mark.parametrize("seed", [FIVE_CHANNELS, TONE_IN_STEP, MOVING])
def test_no_golden_vector_is_missed(seed, tmp_path):
    assert missed_goldens(drawn_rig(seed), tmp_path) == []


@pytest.mark.parametrize("rate", [100, 200, 400])
def test_clipping_shows_when_the_tone_keeps_step_with_the_sampling(rate):
    source = 'kind = "vibrating"\nwindow = 1.0\nfrequency = 20.0\nradius = 0.02\namplitude = 0.001'
    rig = line_rig(top="noise = 1e-5", source=source, rate=rate, fixes=1)
    samples = vibrating_run(rig, SOURCE, rate, np.random.default_rng(0)).samples
    samples[:, 7] = np.minimum(samples[:, 7], samples[:, 7].max() / 2)
    fixes = Locator(rig).locate(samples)
    assert fixes.valid.all() and fixes.faults[0, 7] == Fault.CLIPPED


def test_a_fix_that_no_spare_channel_checks_is_refused_even_if_it_is_alone():
    rig = drawn_rig(FIVE_CHANNELS)
    amplitudes = 1e-3 * rig.response().readings(SOURCE[:3, None], np.array([[0.6], [0.8], [0]])).T
    assert Locator(rig).solve(amplitudes).valid.all()
    amplitudes[0, 0] = np.nan
    assert Locator(rig).solve(amplitudes).code[0] == Reason.TOO_FEW_CHANNELS


def test_a_stated_strength_stands_in_for_a_spare_channel_only_where_the_noise_is_known(tmp_path):
    rig, rng = drawn_rig(STRENGTH_AND_NO_NOISE), np.random.default_rng(0)
    known = rig.with_channels(noise=[1e-5] * 5)
    amplitudes = vibrating_amplitudes(known, random_states(rig, 200, rng), rng)
    amplitudes[:, 0] = np.nan
    assert Locator(known).solve(amplitudes).valid.mean() > 0.5
    in_c = NativeLibrary(write_c(rig, tmp_path)).solve(rig, "mle", amplitudes)
    for fixes in (Locator(rig).solve(amplitudes), in_c):
        assert (fixes.code == Reason.TOO_FEW_CHANNELS).all()
