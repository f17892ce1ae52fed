"""Pressure sensors, lags and delays, against physics that the product does not share."""

from dataclasses import replace

import numpy as np
import pytest

from firmware.kit import agreeing, write_c
from neuromast import Locator, NeuromastError
from neuromast.recordings import Run
from neuromast.rig import parse_rig
from neuromast_export.firmware.native import NativeLibrary
from neuromast_train.calibration import calibrate
from neuromast_train.scoring import azimuth_error, position_error
from neuromast_train.simulator.vibrating import (
    Sphere,
    random_states,
    vibrating_amplitudes,
    vibrating_flow,
)
from scenes.physics import cramer_rao, readings, sampled, shaking
from support import inside_ellipse

RADIUS, SWING, HERTZ = 0.025, 0.002, 15.0
SOURCE = f'kind = "vibrating"\nwindow = 1.0\nfrequency = {HERTZ}'
KNOWN = f"{SOURCE}\nradius = {RADIUS}\namplitude = {SWING}\nphase = 0.0"
NEAR = np.array([0.03, 0.08, 0.0, 4.0])


def absolute(k, x):
    return 'kind = "pressure"\ngain = 0.01\nnoise = 0.008'


def differential(k, x):
    port = f"[{x + 0.03}, 0]" if k % 2 else f"[{x}, -0.03]"
    return f'kind = "pressure"\nreference = {port}\nnoise = 0.2'


def mixed(k, x):
    return absolute(k, x) if k % 2 else 'axes = "xy"\nnoise = 2e-4'


def lagging(k, x):
    lag = np.sin(3.0 * k) if k % 2 else [0.2 * k, -0.5]
    return f"{mixed(k, x)}\nlag = {lag}\ndelay = {k / 1600}"


ARRAYS = [absolute, differential, mixed, lagging]


def row_of(sensor, source=SOURCE, noise=True):
    text = "sample_rate = 200\nfix_rate = 1\ndensity = 1025\n"
    text += f"[region]\nx = [-0.25, 0.25]\ny = [0.04, 0.25]\n[source]\n{source}\n"
    for k, x in enumerate(np.linspace(-0.2, 0.2, 8)):
        text += f'[[sensor]]\nname = "s{k}"\nposition = [{x}, 0]\n{sensor(k, x)}\n'
    return parse_rig(text if noise else text.replace("\nnoise", "\n# noise"), "row")


def record(rig, states, seed=0, hertz=HERTZ, noise=None, static=1e5):
    """A window per state, with the static pressure on every absolute sensor."""
    time = np.arange(len(states) * 200) / 200
    held = states.repeat(200, axis=0)
    direction = SWING * np.c_[np.cos(held[:, 3]), np.sin(held[:, 3]), 0 * time]
    felt = readings(
        rig,
        lambda t: held[:, :3] + np.sin(2 * np.pi * hertz * t)[:, None] * direction,
        RADIUS,
        time,
    )
    felt += [static * (c.kind == "pressure" and not c.reference) for c in rig.channels]
    noise = rig.sample_noise if noise is None else noise
    return sampled(rig, felt, noise, np.random.default_rng(seed))


@pytest.mark.parametrize("sensor", ARRAYS)
def test_every_kind_of_array_reaches_its_limit_with_honest_ellipses(sensor):
    rig, rng = replace(row_of(sensor), calibrated=True), np.random.default_rng(1)
    places = random_states(rig, 100, rng)
    states = places.repeat(15, axis=0)
    fixes = Locator(rig).locate(record(rig, states))
    bounds = [cramer_rao(rig, place, RADIUS, SWING, rig.sample_noise) for place in places]
    limit = np.sqrt(np.linalg.eigvalsh(bounds) @ rng.standard_normal((2, 400)) ** 2)
    assert np.median(position_error(fixes.position, states)) < 1.1 * np.median(limit)
    assert fixes.valid.mean() > 0.6
    assert (
        0.92 < inside_ellipse(fixes.position, fixes.covariance, states)[fixes.valid].mean() < 0.99
    )


@pytest.mark.parametrize("sensor", ARRAYS)
def test_the_simulator_agrees_with_the_reference(sensor):
    rig, sphere = row_of(sensor), Sphere(RADIUS, SWING, HERTZ, 0.0)
    expected = readings(rig, shaking(NEAR[:3], NEAR[3], SWING, HERTZ), RADIUS, np.arange(200) / 200)
    flow = vibrating_flow(rig, np.tile(NEAR, (200, 1)), sphere)
    assert (np.abs(flow - expected).max(axis=0) < 1e-3 * np.abs(expected).max(axis=0)).all()
    fix = Locator(rig).solve(vibrating_amplitudes(rig, NEAR[None], None, sphere))
    assert position_error(fix.position, NEAR[None])[0] < 2e-4


@pytest.mark.parametrize("method", ["mle", "track"])
@pytest.mark.parametrize("sensor", ARRAYS)
def test_a_stated_strength_and_phase_hold_in_pascals(sensor, method):
    rig = row_of(sensor, KNOWN)
    fixes = Locator(rig, method).locate(record(rig, np.tile(NEAR, (3, 1))))
    assert fixes.valid.all()
    assert azimuth_error(fixes.azimuth, NEAR[3]).max() < 0.1
    np.testing.assert_allclose(fixes.strength, rig.source.strength, rtol=0.03)


@pytest.mark.parametrize("hertz", [8.3, 31.6])
def test_mixed_sensors_search_a_band_with_no_stated_noise(hertz):
    real = row_of(lambda k, x: f"{mixed(k, x)}\ndelay = {k / 1600}")
    band = SOURCE.replace(str(HERTZ), "[6.0, 40.0]")
    rig = row_of(lambda k, x: f"{mixed(k, x)}\ndelay = {k / 1600}", band, noise=False)
    fixes = Locator(rig).locate(record(real, np.tile(NEAR, (5, 1)), hertz=hertz))
    assert fixes.valid.all()
    assert not fixes.faults.any()
    assert position_error(fixes.position, NEAR[None]).max() < 0.005
    np.testing.assert_allclose(fixes.strength, RADIUS**3 * np.pi * hertz * SWING, rtol=0.15)


def test_a_static_pressure_costs_a_faint_tone_no_precision(tmp_path):
    rig = row_of(lambda k, x: 'kind = "pressure"\nnoise = 0.02')
    states = np.tile([0.05, 0.2, 0.0, 1.5], (400, 1))
    clean = record(rig, states, noise=0.0, static=0.0)
    clean /= np.abs(clean).max()
    clean += np.random.default_rng(0).normal(0, 0.02, clean.shape)
    library, loaded = NativeLibrary(write_c(rig, tmp_path)), clean + 1e5
    plain = Locator(rig).locate(clean)
    np.testing.assert_allclose(Locator(rig).locate(loaded).position, plain.position, atol=1e-8)
    in_c = library.locate(rig, "mle", loaded)
    assert in_c.valid.all()
    errors = [np.linalg.norm(position_error(f.position, states)) for f in (in_c, plain)]
    assert errors[0] < 1.03 * errors[1]


@pytest.mark.parametrize(("sensor", "noise"), [(differential, True), (lagging, False)])
def test_c_agrees_with_the_host(sensor, noise, tmp_path):
    rig, real = row_of(sensor, KNOWN, noise), row_of(sensor)
    samples = record(real, random_states(rig, 60, np.random.default_rng(2))).astype(np.float32)
    library = NativeLibrary(write_c(rig, tmp_path))
    assert library.link().trouble is None
    assert agreeing(Locator(rig).locate(samples), library.locate(rig, "mle", samples)) > 0.9


@pytest.mark.parametrize("stated", [True, False])
def test_a_large_stated_gain_is_not_taken_for_noise(stated):
    def sensor(k, x):
        return f'kind = "pressure"\nnoise = 0.8\ngain = {50 if k == 0 else 1}'

    rig = row_of(sensor, noise=stated)
    fixes = Locator(rig).locate(record(rig, np.tile(NEAR, (20, 1)), noise=0.8))
    assert fixes.valid.all()
    assert not fixes.faults.any()


def test_calibration_finds_the_gains_of_mixed_lagging_sensors():
    rig, rng = row_of(lagging, KNOWN), np.random.default_rng(3)
    real = rig.with_channels(gain=rig.gains * rng.uniform(0.8, 1.2, len(rig.channels)))
    places = np.c_[np.linspace(-0.2, 0.2, 14), np.full(14, 0.07), np.zeros(14), np.arange(14.0)]
    states = places.repeat(3, axis=0)
    run = Run(record(real, states), states.repeat(200, axis=0))
    found = parse_rig(calibrate(rig, [run]).text)
    np.testing.assert_allclose(found.gains, real.gains, rtol=0.03)


@pytest.mark.parametrize(
    ("rig", "method", "message"),
    [
        (row_of(mixed), "qm", "qm needs velocity sensors"),
        (row_of(absolute, 'kind = "moving"'), "mle", "moving source with pressure.*lstm"),
        (row_of(mixed, 'kind = "moving"'), "track", "moving source with pressure.*lstm"),
        (parse_rig(row_of(absolute).text.replace("[0.04,", "[-0.25,")), "mle", "mirror.* y = 0"),
    ],
)
def test_what_pressure_cannot_serve_is_refused(rig, method, message):
    with pytest.raises(NeuromastError, match=message):
        Locator(rig, method)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('kind = "pressure"\naxes = "x"', 'axes is for kind = "velocity"'),
        ('axes = "x"\nreference = [0, 1]', 'reference is for kind = "pressure"'),
        ('kind = "pressure"\nreference = [-0.2, 0]', "own position"),
        ('kind = "pressure"\nlag = 20', "lag is in radians"),
        ('kind = "pressure"\ndelay = 24', "delay is in seconds"),
        ('kind = "pressure"\nlag = [0.1, 0.2]', "lag must hold 1 numbers"),
        ('kind = "pressure"\nnoise = 1', "noise is stated for pressure sensors only"),
    ],
)
def test_a_misstated_sensor_is_refused_by_its_key(keys, message):
    with pytest.raises(NeuromastError, match=message):
        row_of(lambda k, x: 'axes = "xy"' if k else keys)
