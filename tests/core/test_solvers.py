import re

import numpy as np
import pytest
from scipy.io import loadmat

from neuromast import Locator, NeuromastError, load_rig
from neuromast.fixes import Reason
from neuromast.recordings import load_runs
from neuromast.rig import parse_rig, preset_text
from neuromast_train.coverage.bound import bound_errors
from neuromast_train.scoring import area_under, azimuth_error, position_error
from neuromast_train.simulator.vibrating import random_states, vibrating_amplitudes
from support import SHARED_DATA, inside_ellipse, needs_shared_data, preset_with

UNSTATED = {"radius": None, "amplitude": None, "phase": None}
PLANE = "x = [-0.3, 0.3]\ny = [0.03, 0.3]"
SPACE = PLANE + "\nz = [-0.15, 0.15]"


def array_rig(places, axes="xy", region=PLANE, turns=None):
    text = f"sample_rate = 1000\nfix_rate = 1\nnoise = 1e-5\n[region]\n{region}\n"
    text += '[source]\nkind = "vibrating"\nwindow = 1\nfrequency = 40\n'
    for number, place in enumerate(places.tolist()):
        text += f'[[sensor]]\nname = "s{number}"\nposition = {place}\naxes = "{axes}"\n'
        text += f"rotation = {0 if turns is None else turns[number]}\n"
    return parse_rig(text)


def line(count, bend=0.0):
    x = np.linspace(-0.2, 0.2, count)
    return np.c_[x, -bend * x**2]


def patch(across, up):
    return np.array([(x, 0, z) for x in line(across)[:, 0] for z in np.linspace(-0.08, 0.08, up)])


def alternating():
    letters = iter("xy" * 4)
    text = re.sub('(?m)^axes = "xy"', lambda _: f'axes = "{next(letters)}"', preset_text("dipole"))
    return parse_rig(text)


def trial(rig, count=3000, method="mle", real=None, seed=0):
    rng = np.random.default_rng(seed)
    states = random_states(rig, count, rng)
    return Locator(rig, method).solve(vibrating_amplitudes(real or rig, states, rng)), states


def coverage(fixes, states, size=2):
    valid = fixes.valid
    return inside_ellipse(
        fixes.position[valid], fixes.covariance[valid], states[valid], size
    ).mean()


@pytest.fixture(scope="module")
def study_states():
    b, d, azimuth = loadmat(SHARED_DATA / "quadrature-study" / "test_sources.mat")["test_sources"].T
    return np.c_[b, d, 0 * b, azimuth]


@needs_shared_data
@pytest.mark.parametrize(
    ("method", "rig", "least"),
    [
        ("qm", preset_with(), 0.21),
        ("mle", preset_with(), 0.31),
        ("mle", preset_with(**UNSTATED), 0.25),
        ("mle", preset_with(axes='"x"'), 0.20),
        ("mle", preset_with(axes='"y"'), 0.20),
        ("mle", alternating(), 0.255),
        ("mle", preset_with(noise=1e-4), 0.13),
        ("mle", preset_with(noise=1e-3), 0.056),
        ("mle", preset_with(noise=1.8e-2), 0.016),
    ],
)
@pytest.mark.slow
def test_the_area_on_the_published_states(method, rig, least, study_states):
    amplitudes = vibrating_amplitudes(rig, study_states, np.random.default_rng(7))
    errors = position_error(Locator(rig, method).solve(amplitudes).position, study_states)
    assert area_under(study_states, errors) >= least


@needs_shared_data
@pytest.mark.parametrize("name", ["set1", "set2"])
def test_every_measured_magnet_pose_is_found(name):
    rig = load_rig(SHARED_DATA / "magnet" / f"{name}.toml")
    (run,) = load_runs(SHARED_DATA / "magnet" / f"{name}.csv", rig)
    fixes = Locator(rig).locate(run.samples)
    errors = position_error(fixes.position, run.truth)
    assert fixes.valid.all()
    assert np.median(errors) < 0.5e-3
    assert errors.max() < 1.5e-3


@pytest.mark.parametrize(
    "rig",
    [
        preset_with(),
        array_rig(line(4)),
        array_rig(line(64)),
        array_rig(line(10, 1.5) ** [3, 1] * [25, 1], turns=np.linspace(-1, 2, 10)),
        array_rig(line(7, 1.5), "x", turns=np.sin(np.arange(7))),
        array_rig(line(8), "xyz", SPACE),
        array_rig(patch(2, 2), "xyz", SPACE),
        array_rig(patch(4, 2), "xy"),
    ],
    ids=["preset", "4", "64", "curved", "one axis", "3D line", "3D patch", "off the plane"],
)
def test_any_array_reaches_the_limit_with_honest_ellipses(rig):
    fixes, states = trial(parse_rig("model_error = 0\n" + rig.text))
    limit = bound_errors(rig, states, np.random.default_rng(1))
    assert np.median(position_error(fixes.position, states)) < 1.15 * np.median(limit)
    assert fixes.valid.mean() > 0.8
    assert 0.92 < coverage(fixes, states, rig.dimensions) < 0.99


@pytest.mark.parametrize("method", ["mle", "qm"])
def test_ellipses_hold_close_to_the_array(method):
    rig = preset_with(x="[-0.25, 0.25]", y="[0.025, 0.1]")
    assert coverage(*trial(rig, method=method)) > 0.9


@pytest.mark.parametrize("method", ["mle", "qm"])
def test_the_direction_is_an_axis_only_without_a_phase(method):
    near = {"x": "[-0.15, 0.15]", "y": "[0.05, 0.15]"}
    fixes, states = trial(preset_with(**near), 300, method)
    assert np.percentile(azimuth_error(fixes.azimuth, states[:, 3]), 90) < 0.03
    fixes, states = trial(preset_with(**near, **UNSTATED), 300, method)
    assert ((fixes.azimuth >= 0) & (fixes.azimuth < np.pi)).all()
    assert np.percentile(azimuth_error(2 * fixes.azimuth, 2 * states[:, 3]), 90) < 0.06
    assert np.median(fixes.strength) == pytest.approx(preset_with().source.strength, rel=0.01)


def test_qm_serves_a_straight_array_at_any_angle_and_in_any_order():
    places = np.random.default_rng(0).permutation(line(8))[:, ::-1]
    rig = array_rig(places, region="x = [-0.2, -0.05]\ny = [-0.15, 0.15]", turns=np.arange(8) / 2)
    fixes, states = trial(rig, 300, "qm")
    assert np.median(position_error(fixes.position, states)) < 1e-3


@pytest.mark.parametrize("method", ["mle", "qm"])
def test_one_window_gives_what_a_batch_gives(dipole, method):
    rng = np.random.default_rng(3)
    amplitudes = vibrating_amplitudes(dipole, random_states(dipole, 2100, rng), rng)
    amplitudes[-20:, 4] = np.nan
    locator = Locator(dipole, method)
    batch = locator.solve(amplitudes)[-40:]
    singles = np.concatenate([locator.solve(row).position for row in amplitudes[-40:]])
    np.testing.assert_allclose(singles[batch.valid], batch.position[batch.valid], atol=2e-4)
    assert batch.left_out(-1) == {"s3_x": "missing"}


@pytest.mark.parametrize(
    ("rig", "method", "message"),
    [
        (array_rig(line(8, 1.5)), "qm", "not straight; use the method mle"),
        (array_rig(line(8), "x"), "qm", "two-axis .* use the method mle"),
        (preset_with("tank"), "qm", "vibrating source.* use the method mle"),
        (array_rig(line(2)), "mle", "4 channels cannot determine"),
        (array_rig(line(8), "x", SPACE), "mle", "cannot determine a position in 3D"),
        (array_rig(line(8), "xy", SPACE), "mle", "mirror ambiguity.* z = 0"),
        (array_rig(line(8), "y", "x = [-1, 1]\ny = [-1, 1]"), "mle", "mirror ambiguity.* y = 0"),
        (preset_with(), "lstm", "holds no lstm model"),
        (preset_with(), "best", "no method 'best'"),
    ],
)
def test_what_cannot_work_is_refused(rig, method, message):
    with pytest.raises(NeuromastError, match=message):
        Locator(rig, method)


@pytest.mark.parametrize("method", ["mle", "qm", "track"])
def test_hopeless_amplitudes_give_invalid_fixes_and_no_warning(dipole, method, recwarn):
    rows = np.array([0, np.nan, np.inf, 1e300, 1e-300, 1.0])[:, None].repeat(16, axis=1)
    locator = Locator(dipole, method)
    assert not locator.solve(rows).valid.any()
    assert not any(locator.solve(row).valid.any() for row in rows)
    assert len(locator.solve(rows[:0])) == 0
    assert not recwarn.list


def test_a_wrong_shape_is_named(dipole):
    with pytest.raises(NeuromastError, match=r"shape \(n, 16\).*not \(16, 3000\)"):
        Locator(dipole).locate(np.zeros((16, 3000)))
    with pytest.raises(NeuromastError, match="shorter than one window"):
        Locator(dipole).locate(np.zeros((2047, 16)))


@pytest.mark.parametrize("method", ["mle", "qm"])
@pytest.mark.parametrize("outside", [(0, 0.7), (0.65, 0.1), (0.1, -0.1), (0.03, 0.015)])
def test_a_source_outside_the_region_is_invalid(method, outside):
    rig, rng = preset_with(noise=1e-6, **UNSTATED), np.random.default_rng(0)
    states = np.c_[np.tile([*outside, 0], (200, 1)), rng.uniform(0, 7, 200)]
    fixes = Locator(rig, method).solve(vibrating_amplitudes(rig, states, rng))
    assert set(fixes.code) <= {Reason.OUTSIDE_REGION, Reason.MISFIT}
    assert all(record["x"] is None for record in fixes.records())


def test_two_sources_are_invalid():
    rig, rng = preset_with(**UNSTATED), np.random.default_rng(0)
    left, right = (
        np.c_[np.tile([x, 0.1, 0], (300, 1)), rng.uniform(0, 7, 300)] for x in (-0.12, 0.12)
    )
    both = vibrating_amplitudes(rig, left, rng) + vibrating_amplitudes(rig, right, None)
    assert not Locator(rig).solve(both).valid.any()


@pytest.mark.parametrize("radius", [0.008, 0.011, 0.013])
def test_a_wrong_stated_strength_is_named_or_covered(dipole, radius):
    fixes, states = trial(dipole, real=preset_with(radius=radius))
    near = np.hypot(*states[:, :2].T) < 0.25
    assert not fixes.valid[near].any()
    assert "source.radius" in fixes.reason[near][0]
    kept, truth = fixes[fixes.valid], states[fixes.valid]
    assert (~inside_ellipse(kept.position, 4 * kept.covariance, truth)).sum() < 0.005 * len(fixes)


def test_gain_errors_of_three_percent_still_give_valid_fixes(dipole):
    rng = np.random.default_rng(0)
    states = random_states(preset_with(x="[-0.3, 0.3]", y="[0.04, 0.3]"), 3000, rng)
    amplitudes = vibrating_amplitudes(dipole, states, rng)
    fixes = Locator(dipole).solve(amplitudes * rng.choice([0.97, 1.03], amplitudes.shape))
    assert fixes.valid.mean() > 0.95
    assert coverage(fixes, states) > 0.85


@pytest.mark.parametrize("method", ["mle", "track"])
def test_a_sensor_that_gives_only_noise_is_left_out_and_named(dipole, method):
    rng, states = np.random.default_rng(0), np.tile([0.0, 0.12, 0, 1], (5, 1))
    amplitudes = vibrating_amplitudes(dipole, states, rng)
    amplitudes[2:, 6:8] = rng.normal(0, dipole.fix_noise[0], (3, 2))
    given = amplitudes.copy()
    fixes = Locator(dipole, method).solve(amplitudes)
    assert fixes.valid.all()
    assert position_error(fixes.position, states).max() < 1e-3
    assert [fixes.left_out(row) for row in (1, 2)] == [{}, {"s4_x": "silent", "s4_y": "silent"}]
    np.testing.assert_array_equal(amplitudes, given)


@pytest.mark.parametrize("noise", [0, 3.1e-7], ids=["flat", "silent"])
def test_a_dead_inner_sensor_costs_little_area(dipole, noise):
    rng = np.random.default_rng(0)
    states = random_states(dipole, 30_000, rng)
    amplitudes = vibrating_amplitudes(dipole, states, rng)
    broken = amplitudes.copy()
    broken[:, 6:8] = rng.normal(0, noise, (len(states), 2))
    whole, dead = (
        area_under(states, position_error(Locator(dipole).solve(a).position, states))
        for a in (amplitudes, broken)
    )
    assert dead > 0.95 * whole
