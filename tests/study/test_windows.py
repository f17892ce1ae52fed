"""The short cut past the samples, against real samples."""

import numpy as np
import pytest
from scipy import stats

from neuromast_train.baselines import paper_amplitudes
from neuromast_train.simulator.vibrating import Sphere, vibrating_flow
from neuromast_train.study.windows import BLOCK, WindowSimulator
from support import preset_with

NEAR = np.array([0.03, 0.026, 0.0, 1.0])
FAR = np.array([0.3, 0.3, 0.0, 4.0])


def samples_of(rig, state):
    return vibrating_flow(rig, np.tile(state, (rig.window_samples, 1)), Sphere.of(rig))


def test_front_end_is_the_papers_fft(dipole):
    rng = np.random.default_rng(0)
    # The paper's first sample is at t = 1/2048 s.
    flow = vibrating_flow(dipole, np.tile(NEAR, (2049, 1)), Sphere.of(dipole))
    spectrum = np.fft.rfft(flow[1:] * np.hamming(2048)[:, None], axis=0)[45]
    expected = np.sign(np.angle(spectrum)) * np.abs(spectrum) * 2 / np.hamming(2048).sum()
    assert np.allclose(paper_amplitudes(dipole, flow[None, :-1])[0], expected, rtol=1e-3)
    # Its sign rests on a small phase, so it errs even where the amplitude stands well clear.
    tone = 1.5e-6 * np.cos(2 * np.pi * 45 * np.arange(2048) / 2048)[:, None]
    weak = paper_amplitudes(dipole, tone + 1e-5 * rng.standard_normal((40, 2048, 16)))
    assert 0.2 < (weak < 0).mean() < 0.36


@pytest.mark.parametrize("changes", [{}, {"frequency": 37.3, "phase": 1.1, "window": 0.3}])
def test_noiseless_windows_match_samples(changes):
    rig = preset_with(**changes)
    for state in (NEAR, FAR):
        samples = samples_of(rig, state)
        windows = WindowSimulator(rig).windows(state[None], None, covariance=True)
        covariance = samples.T @ samples / len(samples)
        paper = paper_amplitudes(rig, samples[None])
        assert np.allclose(windows.paper, paper, atol=1e-6 * np.abs(paper).max(), rtol=0)
        assert np.allclose(windows.covariance, covariance, atol=1e-6 * covariance.max(), rtol=0)


def test_noise_has_the_distribution_of_real_samples():
    rig, count = preset_with(window=0.125, frequency=48.0), 2000
    rng = np.random.default_rng(1)
    samples = samples_of(rig, FAR) + 1e-5 * rng.standard_normal((count, rig.window_samples, 16))
    carrier = np.cos(2 * np.pi * 48 * np.arange(rig.window_samples) / rig.sample_rate)
    real = (
        paper_amplitudes(rig, samples),
        2 * carrier @ samples / len(carrier),
        samples.swapaxes(1, 2) @ samples / len(carrier),
    )
    drawn = WindowSimulator(rig).windows(np.tile(FAR, (count, 1)), (1,), covariance=True)

    def summaries(paper, projected, covariance):
        spectrum = np.linalg.eigvalsh(covariance)
        # The last two depend on the outputs all coming from the same samples.
        rest = covariance - projected[:, :, None] * projected[:, None] / 2
        return [
            *(paper[:, 0], paper[:, -1], projected[:, -1], covariance[:, 3, 9]),
            *(spectrum[:, 0], spectrum[:, -1]),
            *(np.abs(paper[:, -1]) - np.abs(projected[:, -1]), rest[:, -1, -1]),
        ]

    for ours, theirs in zip(summaries(*drawn), summaries(*real), strict=True):
        assert stats.ks_2samp(ours, theirs).pvalue > 1e-3


def test_a_states_noise_does_not_depend_on_the_split(dipole):
    simulator, states = WindowSimulator(dipole), np.tile(FAR, (2 * BLOCK, 1))
    whole = simulator.windows(states, (5,), covariance=True)
    part = simulator.windows(states[BLOCK : BLOCK + 7], (5,), BLOCK, covariance=True)
    for all_rows, some in zip(whole, part, strict=True):
        assert np.allclose(all_rows[BLOCK : BLOCK + 7], some, rtol=1e-9, atol=0)
    assert not np.allclose(whole.paper[0], whole.paper[BLOCK], atol=0)
