import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from threadpoolctl import threadpool_limits

from neuromast import Locator
from neuromast.errors import NeuromastError
from neuromast.frontend import amplitude_evidence
from neuromast_train.baselines import Cwt, Elm, Gn, Knn, Lcmv, Lsq, Mlp, Nr, Rnd
from neuromast_train.baselines.cwt import _gaussian, _gaussian_slopes
from neuromast_train.baselines.front_end import WindowEvidence
from neuromast_train.scoring import azimuth_error, position_error
from neuromast_train.simulator.vibrating import random_states, vibrating_amplitudes, vibrating_run
from neuromast_train.study.windows import WindowSimulator
from support import inside_ellipse, preset_with

FRONT = {"x": "[-0.15, 0.15]", "y": "[0.1, 0.25]"}


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with threadpool_limits(1):
        yield


def examples(rig, count, seed, within=None):
    rng = np.random.default_rng(seed)
    states = random_states(within or rig, count, rng)
    return vibrating_amplitudes(rig, states, rng), states


@pytest.mark.parametrize(
    ("kind", "settings", "metres", "radians"),
    [
        (Gn, {}, 0.002, 0.02),
        (Nr, {}, 0.01, 0.1),
        (Lsq, {}, 0.002, 0.02),
        (Lcmv, {}, 0.02, 0.15),
        (Knn, {}, 0.015, 0.1),
        (Elm, {"nodes": 300}, 0.015, 0.3),
        (Mlp, {"nodes": 48, "layers": 2, "batch": 64, "epochs": 12, "rate": 0.004}, 0.04, 0.3),
    ],
)
def test_methods_find_sources_in_front_of_the_array(dipole, kind, settings, metres, radians):
    front = preset_with(**FRONT)
    method = kind(dipole, **settings).fit(*examples(dipole, 3000, 0, front))
    amplitudes, states = examples(dipole, 60, 1, front)
    fixes = Locator(dipole, method).solve(amplitudes)
    assert np.median(position_error(fixes.position, states)) < metres
    assert np.median(azimuth_error(fixes.azimuth, states[:, 3])) < radians


@pytest.mark.parametrize("kind", [Gn, Lcmv])
def test_a_baseline_locates_from_samples(dipole, kind):
    state = np.array([0.05, 0.15, 0.0, 5.3])
    method = kind(dipole).fit(*examples(dipole, 3000, 0, preset_with(**FRONT)))
    run = vibrating_run(dipole, state, 4096, np.random.default_rng(2))
    fixes = Locator(dipole, method).locate(run.samples)
    assert fixes.valid.tolist() == [True, True]
    assert (position_error(fixes.position, state[None]) < 0.025).all()
    assert (azimuth_error(fixes.azimuth, state[3]) < 0.2).all()
    assert json.loads(json.dumps(next(fixes.records()), allow_nan=False))["method"] == kind.name


def test_wrong_predictions_are_not_passed_as_valid(dipole):
    amplitudes, states = examples(dipole, 1000, 3)
    for kind in (Rnd, Gn):
        fixes = Locator(dipole, kind(dipole)).solve(amplitudes)
        valid, wrong = fixes[fixes.valid], position_error(fixes.position, states) > 0.25
        assert wrong.sum() > 30
        assert not fixes.valid[wrong].any()
        assert inside_ellipse(valid.position, valid.covariance, states[fixes.valid]).mean() > 0.9


def test_lcmv_picks_the_template_of_equation_7(dipole):
    amplitudes, training = examples(dipole, 1500, 4)
    windows = WindowSimulator(dipole).windows(examples(dipole, 50, 5)[1], (0,), covariance=True)
    evidence = amplitude_evidence(dipole, windows.paper)
    method = Lcmv(dipole).fit(amplitudes, training)
    fixes = method.estimate(WindowEvidence(**vars(evidence), covariance=windows.covariance))
    templates = amplitudes / np.abs(amplitudes).max(axis=1, keepdims=True)
    costs = (templates.T * np.linalg.solve(windows.covariance, templates.T[None])).sum(axis=1)
    assert np.allclose(fixes.position, training[costs.argmin(axis=1), :3])


def test_cwt_uses_the_papers_wavelets_and_finds_a_source_on_a_dense_array(dipole):
    along = np.linspace(-0.5, 0.5, 41)
    channels = [
        replace(like, name=f"s{k}_{like.name[-1]}", sensor=f"s{k}", position=(x, 0.0, 0.0))
        for k, x in enumerate(along)
        for like in dipole.channels[:2]
    ]
    rig = replace(dipole, channels=tuple(channels))
    method = Cwt(rig, t_min=0.8, t_max=1.0, c_x=0.6, c_y=0.366).fit(*examples(rig, 4000, 6))
    rho = (along - 0.1) / -0.2
    even, odd, navelet = np.array([2 * rho**2 - 1, 3 * rho, 2 - rho**2]) / (rho**2 + 1) ** 2.5
    wavelets = method._wavelets_at(np.array([[0.1, 0.2]])).reshape(4, -1) * np.sqrt(0.2)
    assert np.allclose(wavelets, [w / np.abs(w).max() for w in (even, odd, odd, navelet)])
    states = np.array([[0.0, 0.1, 0, 0.0], [0.1, 0.1, 0, 1.6], [-0.1, 0.12, 0, 3.1]])
    fixes = Locator(rig, method).solve(vibrating_amplitudes(rig, states, None))
    assert (position_error(fixes.position, states) < 0.05).all()
    assert (azimuth_error(fixes.azimuth, states[:, 3]) < 0.2).all()


def test_gaussian_slopes_match_differences():
    rng = np.random.default_rng(7)
    unknowns, places = np.array([0.8, 30, 0.4, 0.7, 0.1, 0.2, 0.1]), rng.uniform(-1, 1, (2, 20))
    numerical = approx_fprime(unknowns, lambda u: _gaussian(u, places)[0], 1e-7)
    assert np.allclose(_gaussian_slopes(unknowns, places), numerical, atol=1e-5)


def test_a_scaled_and_shifted_rig_gives_scaled_and_shifted_fits(dipole):
    shift = np.array([2.0, -1.0, 0.0])
    channels = [
        replace(c, position=tuple(3 * np.array(c.position) + shift)) for c in dipole.channels
    ]
    region = tuple(map(tuple, (3 * dipole.bounds + shift[:2]).T))
    large = replace(dipole, channels=tuple(channels), region=region)
    amplitudes = examples(dipole, 40, 8, preset_with(**FRONT))[0]
    small = Locator(dipole, Gn(dipole)).solve(amplitudes).position
    scaled = Locator(large, Gn(large)).solve(amplitudes / 27).position
    assert np.median(np.abs(3 * small + shift - scaled)[:, :2]) < 1e-9


def test_a_row_with_a_missing_channel_gets_no_estimate(dipole):
    amplitudes = examples(dipole, 3, 9, preset_with(**FRONT))[0]
    amplitudes[1, 4] = np.nan
    fixes = Locator(dipole, Knn(dipole).fit(*examples(dipole, 200, 0))).solve(amplitudes)
    assert np.isnan(fixes.position[:, 0]).tolist() == [False, True, False]
    assert fixes.reason[1].startswith("too_few_channels")


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda rig: Locator(rig, Knn(rig)).solve(np.ones(16)), "not trained"),
        (lambda rig: Knn(rig, neighbours=2.5), "whole number from 1 to 20"),
        (lambda rig: Knn(rig, k=2), "it has neighbours"),
        (lambda rig: Knn(rig).fit(np.ones((5, 16)), np.ones((5, 3))), r"states \(n, 4\)"),
        (lambda rig: Gn(preset_with(radius=None, amplitude=None)), "stated frequency, radius"),
    ],
)
def test_misuse_is_explained(dipole, misuse, message):
    with pytest.raises(NeuromastError, match=message):
        misuse(dipole)
