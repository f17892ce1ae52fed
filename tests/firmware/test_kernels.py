"""The C library, built for this machine, against NumPy."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firmware.kit import SOURCE, agreeing, line_rig, random_network, write_c
from neuromast import Locator
from neuromast.fixes import Fault, Reason
from neuromast.link import wire
from neuromast.rig import parse_rig
from neuromast_export.firmware.golden_scenes import make_goldens
from neuromast_export.firmware.native import NativeLibrary
from neuromast_train.scoring import azimuth_error, position_error
from neuromast_train.simulator.tank import TankOptions, moving_stream
from neuromast_train.simulator.vibrating import (
    Sphere,
    random_states,
    vibrating_amplitudes,
    vibrating_run,
)
from support import inside_ellipse

NEAR = np.array([0.05, 0.1, 0.0, 1.0])


@pytest.fixture(scope="module")
def library(dipole, tmp_path_factory):
    return NativeLibrary(write_c(dipole, tmp_path_factory.mktemp("dipole")))


def windows(rig, states, seed=0, sphere=None):
    held = np.repeat(np.atleast_2d(states), rig.window_samples, axis=0)
    run = vibrating_run(rig, held, len(held), np.random.default_rng(seed), sphere)
    return run.samples.astype(np.float32)


@pytest.mark.parametrize("method", ["mle", "qm"])
def test_c_agrees_with_numpy_on_10000_states(dipole, library, method):
    rng = np.random.default_rng(5)
    amplitudes = vibrating_amplitudes(dipole, random_states(dipole, 10_000, rng), rng)
    amplitudes[::10, 6:8] = np.nan
    ours = Locator(dipole, method).solve(amplitudes)
    theirs = library.solve(dipole, method, amplitudes)
    assert agreeing(ours, theirs) >= 0.999
    both = ours.valid & theirs.valid
    spread = np.abs(theirs.covariance - ours.covariance)[both].max(axis=(1, 2))
    assert np.quantile(spread / np.trace(ours.covariance[both], axis1=1, axis2=2), 0.99) < 0.02
    assert np.quantile(azimuth_error(theirs.azimuth, ours.azimuth)[both], 0.99) < 1e-3
    assert np.median(np.abs(theirs.strength / ours.strength - 1)[both]) < 1e-4
    assert np.median(np.abs(theirs.snr - ours.snr)[both]) < 1e-3


def disturbed(rig, added):
    """Sources, their samples with this added in a fixed pattern, and the host's fixes."""
    states = random_states(rig, 30, np.random.default_rng(2))
    samples, pattern = windows(rig, states), np.random.default_rng(1).normal(size=16)
    samples += added(np.arange(len(samples))[:, None] / rig.sample_rate) * pattern
    return states, samples, Locator(rig).locate(samples)


@pytest.mark.parametrize("drift", [0, 0.01])
def test_the_front_end_agrees(dipole, library, drift):
    _, samples, ours = disturbed(dipole, lambda t: drift * (30 + t % 1 - 2 * (t % 1) ** 2))
    theirs = library.locate(dipole, "mle", samples)
    assert ours.valid.mean() > 0.6
    assert agreeing(ours, theirs) == 1
    np.testing.assert_allclose(theirs.frequency[ours.valid], ours.frequency[ours.valid], atol=0.01)


# The last four lie near multiples of the rates of the knots and of the blocks, from the tone.
@pytest.mark.parametrize("hertz", [12.4, 50.3, 79.4, 81.3, 111.3, 173.5])
def test_under_loud_hum_c_is_as_accurate_as_the_host(dipole, library, hertz):
    # Each side measures the noise in bins of its own, so their weights and fixes differ a little.
    states, samples, ours = disturbed(dipole, lambda t: 1e-3 * np.cos(2 * np.pi * hertz * t))
    theirs = library.locate(dipole, "mle", samples)
    valid, errors = theirs.valid, [position_error(f.position, states) for f in (ours, theirs)]
    assert valid.sum() >= 0.9 * ours.valid.sum() > 10
    assert np.median(errors[1] / errors[0]) < 1.1
    assert inside_ellipse(theirs.position, theirs.covariance, states)[valid].mean() > 0.9


@pytest.mark.parametrize("holes", ["first frame", "most that is bridged", "rows", "cells"])
def test_missing_samples_are_bridged_as_the_host_does(dipole, library, holes):
    _, samples, whole = disturbed(dipole, lambda t: 0.3 + 0.01 * t)
    by_window, rng = samples.reshape(-1, 2048, 16), np.random.default_rng(0)
    places = {
        "first frame": np.s_[:, :16],
        "most that is bridged": np.s_[:, 1003:1105],
        "rows": rng.random(by_window.shape[:2]) < 0.03,
        "cells": rng.random(by_window.shape) < 0.002,
    }
    by_window[places[holes]] = 1e30 if holes == "cells" else np.nan
    ours, theirs = Locator(dipole).locate(samples), library.locate(dipole, "mle", samples)
    assert theirs.valid.sum() >= whole.valid.sum() - 2 and not theirs.faults.any()
    assert agreeing(ours, theirs) > 0.95


def test_one_sample_more_than_is_bridged_is_a_gap(dipole, library):
    samples = windows(dipole, NEAR)
    samples[1003:1106] = np.nan
    assert library.locate(dipole, "mle", samples).code.tolist() == [Reason.GAP]


def test_a_dead_sensor_that_gives_noise_is_left_out(dipole, library):
    _, samples, _ = disturbed(dipole, lambda t: 0)
    samples[:, 6:8] = np.random.default_rng(0).normal(0, 1e-5, (len(samples), 2))
    ours, theirs = Locator(dipole).locate(samples), library.locate(dipole, "mle", samples)
    assert (theirs.faults[:, 6] == Fault.SILENT).mean() > 0.5
    assert (theirs.faults == ours.faults).all() and agreeing(ours, theirs) == 1


def test_the_golden_vectors_cover_every_reason_and_fault_of_a_solver(dipole):
    goldens = make_goldens({"mle": Locator(dipole)}, {})
    of_a_link = {Reason.NO_DATA, Reason.WRONG_RIG}
    of_other_methods = {Reason.NO_SOURCE, Reason.UNFAMILIAR, Reason.WARMING_UP, Reason.NO_METHOD}
    reasons = {golden.fix.code[0] for golden in goldens}
    assert reasons == set(Reason) - of_a_link - of_other_methods
    assert {golden.fix.faults.max() for golden in goldens} == set(Fault)


def test_bad_channels_are_left_out(dipole, library):
    samples = windows(dipole, NEAR)
    samples[:, 0] = 0.25
    samples[:300, 3] = np.nan
    samples[:, 9] = np.minimum(samples[:, 9], 0.7 * samples[:, 9].max())
    samples[:, 15] += np.random.default_rng(0).normal(0, 0.01, len(samples))
    ours, theirs = Locator(dipole).locate(samples), library.locate(dipole, "mle", samples)
    expected = [Fault.FLAT, Fault.MISSING, Fault.CLIPPED, Fault.NOISY]
    assert theirs.faults[0, [0, 3, 9, 15]].tolist() == expected
    assert (theirs.faults == ours.faults).all()
    assert agreeing(ours, theirs) == 1


def test_coarse_counts_are_not_taken_for_clipping(dipole, library):
    samples = windows(dipole, [NEAR] * 5)
    steps = np.abs(samples).max(axis=0) / np.geomspace(3, 300, 16)
    assert not library.locate(dipole, "mle", np.rint(samples / steps) * steps).faults.any()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"frequency": 45.3}, Reason.FREQUENCY),
        ({"phase": 1.0}, Reason.PHASE),
        ({"radius": 0.013}, Reason.STRENGTH),
        ({"radius": 1e-5}, Reason.NO_TONE),
    ],
)
def test_what_contradicts_the_rig_is_invalid(dipole, library, change, reason):
    samples = windows(dipole, NEAR, sphere=replace(Sphere.of(dipole), **change))
    assert library.locate(dipole, "mle", samples).code.tolist() == [reason]


def test_a_phase_holds_through_the_wrap_of_the_index(dipole, library):
    first, link = 2**32 - 3000, library.link()
    run = vibrating_run(dipole, NEAR, 3000 + 2048, np.random.default_rng(0), first_index=first)
    link.write(wire.encode_samples(dipole, run.samples, first))
    fixes = wire.decode_fixes(dipole, wire.Decoder().feed(link.read()), "mle")
    assert fixes.valid.tolist() == [True, True]
    assert np.abs(fixes.position - NEAR[:3]).max() < 1e-3


def cube_rig():
    places = [(x, y, 0.02 * (x > 0)) for x in (-0.1, 0, 0.1) for y in (-0.05, 0.05)]
    sensors = "".join(
        f'[[sensor]]\nname = "s{k}"\nposition = {list(place)}\naxes = "{"xyz"[k % 2 :]}"\n'
        for k, place in enumerate(places)
    )
    region = "x = [-0.1, 0.1]\ny = [-0.1, 0.1]\nz = [0.08, 0.16]"
    head = "sample_rate = 200\nfix_rate = 1.5\nnoise = 1e-6"
    return parse_rig(f"{head}\n[region]\n{region}\n[source]\n{SOURCE}\n{sensors}", "cube")


def counting_rig():
    """ADC counts, overlapping windows of an odd length, and neither noise nor strength stated."""
    sensor = "gain = [-2e5, 3e5]\noffset = 32768\nrange = [0, 65535]"
    return line_rig(source=SOURCE.replace("0.5", "0.537"), sensor=sensor, rate=1000, fixes=7)


@pytest.mark.parametrize("make", [cube_rig, counting_rig])
def test_other_rigs_agree(make, tmp_path):
    rig = make()
    library = NativeLibrary(write_c(rig, tmp_path))
    assert library.link().trouble is None
    states = random_states(rig, 12, np.random.default_rng(3), margin=0.1)
    runs = [windows(rig, [state] * 2, seed) for seed, state in enumerate(states)]
    if make is counting_rig:
        runs[0][100, 2] = 65535
    for method in ("mle", "qm")[: 4 - rig.dimensions]:
        host = Locator(rig, method)
        pairs = [(host.locate(run), library.locate(rig, method, run)) for run in runs]
        ours, theirs = (side[0].join(side) for side in zip(*pairs, strict=True))
        assert ours.valid.mean() > 0.5
        assert (ours.faults == theirs.faults).all()
        assert agreeing(ours, theirs) > 0.95


def test_a_moving_source_and_its_networks_agree(tank, tmp_path):
    run = moving_stream(tank, 60, seed=4, options=TankOptions(ideal=True))
    samples, scale = run.samples.astype(np.float32), float(run.samples.std())
    samples[3000:3100] = np.nan
    samples[5000:6000, :2] = 0
    samples[8000:] += 3 * scale
    plans = {"lstm": [("relu", 20), ("tanh", 9), ("lstm", 11)], "elm": [("relu", 700)]}
    models = [random_network(tank, name, plan, scale) for name, plan in plans.items()]
    library = NativeLibrary(write_c(tank, tmp_path, models))
    assert agreeing(Locator(tank).locate(samples), library.locate(tank, "mle", samples)) > 0.99
    for model in models:
        ours = Locator(tank, model.method(tank)).locate(samples)
        theirs = library.locate(tank, model.name, samples)
        assert len(set(ours.code)) >= 3
        assert (ours.code == theirs.code).mean() > 0.97
        assert agreeing(ours, theirs, network=True) > 0.9
        both = ours.valid & theirs.valid
        np.testing.assert_allclose(theirs.covariance[both], ours.covariance[both], atol=5e-5)


class Frame(ctypes.Structure):
    _fields_ = (
        *(("version", ctypes.c_uint8), ("kind", ctypes.c_uint8), ("length", ctypes.c_uint16)),
        *(("channels", ctypes.c_uint16), ("session", ctypes.c_uint16)),
        *(("fingerprint", ctypes.c_uint32), ("index", ctypes.c_uint32)),
        ("payload", ctypes.c_void_p),
    )


FRAMES = st.tuples(st.integers(0, 7), st.sampled_from([0, 16, 32, 64, 72, 1024]), st.integers(0, 9))
NOISE = st.lists(st.sampled_from([b"\xa5", b"\x4e", wire.SYNC, b"\0", b"\xff"])).map(b"".join)


@given(st.lists(st.tuples(FRAMES, NOISE), max_size=12), st.integers(1, 1500), st.randoms())
def test_the_decoder_finds_the_frames_that_pythons_does(dipole, library, parts, piece, random):
    stream = b""
    for (kind, length, fate), noise in parts:
        payload = np.random.default_rng(length).bytes(length)
        frame = bytearray(wire.encode_frame(dipole, kind, payload, len(stream), fate))
        at = random.randrange(len(frame))
        frame[at] ^= fate == 0
        stream += frame[: at if fate == 1 else None] + noise
    decoder, frame, found = library.new_link(), Frame(), []
    for start in range(0, len(stream), piece):
        data = bytes(stream[start : start + piece])
        cursor = ctypes.c_char_p(data), ctypes.c_size_t(len(data))
        while library.functions.nm_decode(decoder, *map(ctypes.byref, (*cursor, frame))):
            header = frame.version, frame.kind, frame.fingerprint, frame.index, frame.channels
            found.append((*header, frame.session, ctypes.string_at(frame.payload, frame.length)))
    assert found == wire.Decoder().feed(stream)


@given(
    st.floats(2**-100, 2**100, width=32), st.floats(-80, 80, width=32), st.integers(0, 2**32 - 1)
)
def test_the_maths_is_float32_accurate(library, size, power, phase):
    def call(name, *values):
        function = getattr(library.functions, name)
        function.restype = ctypes.c_float
        return function(*map(ctypes.c_float, values))

    assert call("nm_log", size) == pytest.approx(np.log(size), rel=1e-6, abs=1e-7)
    assert call("nm_exp", power) == pytest.approx(np.exp(power), rel=1e-5)
    cosine, sine, angle = ctypes.c_float(), ctypes.c_float(), phase * 2 * np.pi / 2**32
    library.functions.nm_turn(ctypes.c_uint32(phase), ctypes.byref(cosine), ctypes.byref(sine))
    assert (cosine.value, sine.value) == pytest.approx((np.cos(angle), np.sin(angle)), abs=2e-7)
    assert azimuth_error(call("nm_atan2", size * sine.value, size * cosine.value), angle) < 1e-6
