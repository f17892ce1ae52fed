"""No confident wrong fix in scenes that break the solvers' assumptions, on the host or in C."""

import tracemalloc
from functools import cache

import numpy as np
import pytest

from firmware.kit import write_c
from neuromast import Fixes, Locator, NeuromastError
from neuromast.fixes import Reason
from neuromast.methods.fit import tuning
from neuromast.rig import parse_rig, preset_text
from neuromast_export.firmware.native import NativeLibrary
from neuromast_train.scoring import azimuth_error
from scenes import navier_stokes, solvers, sources
from scenes.physics import readings, sampled, shaking
from scenes.solvers import HERTZ, NOISE, RADIUS, SECOND, SWING, edited, stated, unstated
from support import needs_shared_data

NEAR = np.array([0.03, 0.12, 0.0])
SCENES = solvers.SCENES | sources.SCENES


@pytest.fixture(scope="module")
def in_c(tmp_path_factory):
    library = cache(lambda rig: NativeLibrary(write_c(rig, tmp_path_factory.mktemp("c"))))
    return lambda rig, method, samples: library(rig).locate(rig, method, samples)


@pytest.fixture(params=["host", "c"])
def locate(request, in_c):
    return in_c if request.param == "c" else solvers.on_the_host


@pytest.mark.parametrize("name", SCENES)
def test_a_valid_fix_can_be_steered_by(name, in_c):
    rows = list(solvers.play(name, SCENES[name], 600 if "towed" in name else 300, in_c=in_c))
    assert all(row.passes for row in rows), "\n".join(map(str, rows))
    assert all(row.valid >= SCENES[name].least_valid * row.fixes for row in rows)


@needs_shared_data
@pytest.mark.parametrize("method", ["mle", "track"])
@pytest.mark.parametrize("without", ["none", "radius|speed"])
def test_the_ellipse_holds_the_centre_of_a_body_with_a_real_wake(method, without):
    found = navier_stokes.outcomes(Locator(edited("tank", without), method), every=12)
    assert found["les, first crossing"].figures()["valid_share"] > 0.4
    for figures in (flow.figures() for flow in found.values()):
        assert figures["wrong_share"] <= 0.01
        assert figures["coverage"] > 0.9


def test_a_source_that_moves_too_far_asks_for_a_shorter_window(locate):
    rng = np.random.default_rng(0)
    felt = solvers.shaker(unstated(), lambda t: NEAR + (t[:, None] - 0.5) * [0.3, 0, 0], rng)
    fixes = locate(unstated(), "mle", sampled(unstated(), felt, NOISE, rng))
    assert "shorten source.window" in fixes.reason[0]


@pytest.mark.parametrize("offset", [-2.6, -1.95, -1.0, 0.1, 0.5, 2.0])
def test_a_tone_is_followed_within_two_bins_and_always_measured(offset, locate):
    rng = np.random.default_rng(0)
    samples = sampled(stated(), solvers.shaker(stated(), NEAR, rng, HERTZ + offset), NOISE, rng)
    followed, refused = (locate(rig, "mle", samples) for rig in (unstated(), stated()))
    assert followed.valid[0] == (abs(offset) <= 2)
    assert np.linalg.norm(followed.position[0] - NEAR) < 1e-3
    assert refused.code[0] == Reason.FREQUENCY
    for fixes in (followed, refused):
        assert fixes.frequency[0] == pytest.approx(HERTZ + offset, abs=0.01)


def test_no_source_is_kept_for_quiet_water(locate):
    rng, tank = np.random.default_rng(0), solvers.TANK
    for rig, noise in ((unstated(), NOISE), (tank, solvers.TANK_NOISE)):
        time = np.arange(40 * rig.window_samples)[:, None] / rig.sample_rate
        carrier = np.cos(2 * np.pi * (rig.source.frequency or 0) * time)
        patterns = rng.standard_normal((40, 16)).repeat(rig.window_samples, axis=0)
        for level, share in ((0, 1), (3 * noise, 0), (1000 * noise, 0)):
            fixes = locate(rig, "mle", sampled(rig, level * patterns * carrier, noise, rng))
            assert np.mean([str(r).startswith("no_source") for r in fixes.reason]) == share
    roaring = sampled(stated(), np.zeros((2048, 16)), 100 * NOISE, rng)
    assert locate(stated(), "mle", roaring).code[0] == Reason.MISFIT


@pytest.mark.parametrize("hertz", [21.3, 81.0, 333.3])
def test_a_source_at_another_frequency_is_never_no_source(hertz, locate):
    rng = np.random.default_rng(0)
    samples = sampled(unstated(), solvers.shaker(unstated(), NEAR / 2, rng, hertz), NOISE, rng)
    assert locate(unstated(), "mle", samples).code[0] in (Reason.FREQUENCY, Reason.MISFIT)
    time = np.arange(320) / solvers.TANK.sample_rate
    felt = readings(solvers.TANK, shaking(NEAR / 2, 1.0, 0.002, hertz), 0.02, time)
    fixes = locate(solvers.TANK, "mle", sampled(solvers.TANK, felt, solvers.TANK_NOISE, rng))
    assert Reason.NO_SOURCE not in fixes.code


def test_hum_turbulence_and_a_distant_sound_are_no_source():
    rng, rig = np.random.default_rng(0), unstated()
    time = np.arange(20 * 2048)[:, None] / 2048
    hum = sum(np.cos(2 * np.pi * 50.02 * k * time) * rng.normal(0, 3, 16) for k in (2, 3, 5))
    sound = 50 * np.cos(2 * np.pi * 210.4 * time) * rig.axes[:, 0]
    eddies = 0.05 * rng.standard_normal((len(time), 3)).cumsum(axis=0) @ rng.normal(0, 1, (3, 16))
    band = edited("dipole", "radius|amplitude|phase", frequency="[15.0, 90.0]")
    samples = sampled(rig, NOISE * (hum + sound + eddies), NOISE, rng)
    assert (Locator(rig).locate(samples).code == Reason.NO_TONE).all()
    assert (Locator(band).locate(samples).code == Reason.NO_TONE).mean() > 0.8
    samples[:2048] += solvers.shaker(rig, NEAR, rng, 177.0)
    assert Locator(band).locate(samples[:2048]).code[0] == Reason.FREQUENCY


def test_a_shaken_array_locates_a_source_where_the_water_is_not_still(locate):
    rig, rng = (
        parse_rig(unstated().text + "[background]\nstill = false\n"),
        np.random.default_rng(0),
    )
    shake = np.cos(2 * np.pi * HERTZ * SECOND + 1)[:, None] * (rig.axes @ [3e-3, 2e-3, 0])
    felt = [solvers.shaker(rig, NEAR, rng) + shake, shake]
    samples = sampled(rig, np.concatenate(felt), NOISE, rng)
    fixes = locate(rig, "mle", samples)
    assert fixes.code.tolist() == [Reason.OK, Reason.NO_TONE]
    assert np.linalg.norm(fixes.position[0] - NEAR) < 1e-3
    assert not Locator(unstated()).locate(samples).valid.any()


SLOW = edited("dipole", sample_rate="256.0", noise="3e-6")


def clocked(error, seconds, silent=range(0)):
    """A source at azimuth 4, whose clock runs this share fast."""
    time = np.arange(seconds * 256) / 256
    felt = readings(SLOW, shaking(NEAR, 4.0, SWING, HERTZ * (1 + error)), RADIUS, time)
    felt[silent.start * 256 : silent.stop * 256] = 0
    return sampled(SLOW, felt, 3e-6, np.random.default_rng(0))


@pytest.mark.parametrize("silent", [range(0), range(3, 108), range(108)], ids=str)
def test_a_drifting_clock_gives_an_axis_and_never_the_opposite_direction(silent, locate):
    fixes = locate(SLOW, "mle", clocked(1e-4, 130, silent))
    assert fixes.valid.sum() == 130 - len(silent)
    assert (azimuth_error(fixes.azimuth, 4.0)[fixes.valid & fixes.signed] < 0.05).all()
    assert not fixes.signed[-20:].any()
    assert azimuth_error(fixes.azimuth[-20:], 4.0 - np.pi).max() < 0.05


def test_a_shared_clock_keeps_its_sign_and_regains_it_after_a_silence(locate):
    assert locate(SLOW, "mle", clocked(0, 130, range(10, 100))).signed.all()
    assert locate(SLOW, "mle", clocked(0, 130, range(100))).signed[105:].all()


def test_a_stream_that_lost_its_phase_gives_an_axis():
    samples, stream = clocked(0, 5), Locator(SLOW).stream()
    before = stream.push(samples[:512])
    stream.lose_phase()
    # Three samples are half a cycle.
    fixes = Fixes.join([before, stream.push(samples[515:])])
    assert fixes.valid.all()
    assert [record["signed"] for record in fixes.records()] == [True, True, False, False]
    np.testing.assert_allclose(fixes.azimuth, [4, 4, 4 - np.pi, 4 - np.pi], atol=0.05)


def test_a_rig_that_the_solver_cannot_search_is_refused(monkeypatch):
    monkeypatch.setattr(tuning, "EFFORTS", ((2.0, 2, 12),))
    monkeypatch.setattr(tuning, "MOST_WRONG", 0)
    rig = parse_rig(edited("dipole", "radius|amplitude", axes='"x"').text)
    with pytest.raises(NeuromastError, match=r"cannot be trusted on this array.* of 1000"):
        Locator(rig)


def test_a_stated_model_error_gives_poor_sensors_honest_fixes(in_c):
    rig, rng = parse_rig("model_error = 0.12\n" + unstated().text), np.random.default_rng(0)
    places = np.c_[rng.uniform([-0.15, 0.04], [0.15, 0.12], (150, 2)), np.zeros(150)]
    felt = [
        solvers.shaker(rig, place, rng, time=SECOND) * rng.normal(1, 0.12, 16) for place in places
    ]
    samples = sampled(rig, np.concatenate(felt), NOISE, rng)
    assert Locator(unstated()).locate(samples).valid.mean() < 0.5
    for locate in (solvers.on_the_host, in_c):
        row = solvers.Row.of("poor sensors", locate(rig, "mle", samples), places)
        assert row.passes
        assert row.valid > 0.8 * row.fixes


def test_a_moving_rigs_memory_grows_no_faster_than_its_sensors():
    def peak(count):
        header = preset_text("tank").partition("[[sensor]]")[0]
        sensor = '[[sensor]]\nname = "s{}"\nposition = [{}, 0]\naxes = "xy"\n'
        places = enumerate(np.linspace(-0.25, 0.25, count))
        rig = parse_rig(header + "".join(sensor.format(*place) for place in places))
        # Two objects fit no dipole, so every quiet sensor is suspected of being dead.
        time, rng = np.arange(250) / rig.sample_rate, np.random.default_rng(0)
        felt = sum(
            readings(rig, lambda t, x=x: [x, 0.06, 0] + t[:, None] * [0.1, 0, 0], 0.02, time)
            for x in (-0.25, -0.1)
        )
        locator, samples = Locator(rig), sampled(rig, felt, 1e-3, rng)
        tracemalloc.start()
        locator.locate(samples)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(192) < 2.5 * peak(96)
