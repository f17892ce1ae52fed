"""Several sources at once, against physics that the product does not share."""

from itertools import pairwise

import numpy as np
import pytest

from neuromast import Fixes, Locator, NeuromastError
from neuromast.fixes import Reason
from scenes.physics import readings, sampled, shaking
from scenes.rows import Row
from scenes.solvers import HERTZ, NOISE, RADIUS, SWING, TANK
from scenes.vehicle import (
    apart,
    dipole_for,
    misses,
    nearest_source,
    on_pressure,
    pressure_line,
    several,
    two_frequencies,
    with_source_keys,
)

TWO = dipole_for(2)
BAND = dipole_for(2, frequency="[15.0, 120.0]")


@pytest.mark.parametrize(
    ("rig", "sources", "options", "least"),
    [
        (TWO, 2, lambda rng: {}, 0.95),
        (TWO, 2, lambda rng: {"delays": rng.uniform(0, 1 / HERTZ, 2)}, 0.95),
        (BAND, 2, lambda rng: {"hertz": two_frequencies(rng)}, 0.98),
        (BAND, 2, lambda rng: {"hertz": rng.uniform(20, 45) + rng.uniform(0, 4, 2)}, 0.98),
        (TWO, 1, lambda rng: {}, 0.99),
        (dipole_for(3), 2, lambda rng: {}, 0.95),
    ],
    ids=[
        "in step",
        "out of step",
        "two frequencies",
        "close frequencies",
        "one of two",
        "two of three",
    ],
)
def test_every_source_is_found_and_no_other(rig, sources, options, least):
    rng = np.random.default_rng(0)
    places = np.array([apart(sources, rng) for _ in range(100)])
    fixes = Locator(rig).locate(
        np.concatenate([several(rig, p, rng, **options(rng)) for p in places])
    )
    counts = fixes.valid.reshape(100, rig.source.count).sum(axis=1)
    assert ((misses(fixes, places).max(axis=1) < 0.01) & (counts == sources)).mean() >= least
    assert Row.of("several", fixes, nearest_source(fixes, places)).passes
    assert fixes.source.tolist() == list(range(rig.source.count)) * 100


def test_poor_sensors_make_no_second_source():
    rng = np.random.default_rng(1)
    places = np.array([apart(1, rng) for _ in range(60)])
    samples = np.concatenate([several(TWO, p, rng) * rng.normal(1, 0.02, 16) for p in places])
    counts = Locator(TWO).locate(samples).valid.reshape(60, 2).sum(axis=1)
    assert counts.max() == 1
    assert counts.mean() > 0.95


def test_a_source_too_faint_to_tell_from_gain_errors_leaves_its_slot_ambiguous():
    rng = np.random.default_rng(6)
    pair = np.array([[-0.1, 0.05, 0.0], [0.15, 0.3, 0.0]])
    fixes = Locator(TWO).locate(np.concatenate([several(TWO, pair, rng) for _ in range(20)]))
    assert fixes.valid[::2].all()
    assert Reason.NO_TONE not in fixes.code


def test_a_line_that_cannot_separate_two_sources_gives_no_wrong_fix_of_them():
    rig, rng = pressure_line(8, count=2), np.random.default_rng(7)
    places = np.array([apart(2, rng) for _ in range(1500)])
    fixes = Locator(rig).locate(np.concatenate([on_pressure(rig, p, rng) for p in places]))
    assert Row.of("pressure", fixes, nearest_source(fixes, places)).wrong == 0
    assert Reason.NO_TONE not in fixes.code


def test_a_pair_too_close_to_separate_gives_no_confident_point_between_them():
    rng = np.random.default_rng(2)
    middles = np.c_[rng.uniform([-0.2, 0.25], [0.2, 0.4], (100, 2)), np.zeros(100)]
    places = middles[:, None] + [[-0.04, 0, 0], [0.04, 0, 0]]
    fixes = Locator(TWO).locate(np.concatenate([several(TWO, p, rng) for p in places]))
    assert Row.of("close", fixes, nearest_source(fixes, places)).wrong <= 1


def test_the_output_has_a_slot_for_each_source_whatever_the_chunks():
    rng = np.random.default_rng(3)
    runs = [several(BAND, apart(k, rng), rng, [33.0, 71.0, 95.0][:k]) for k in (1, 2, 3, 2)]
    samples = np.concatenate([*runs, sampled(BAND, 0 * runs[0], NOISE, rng)])
    samples[3 * 2048 : 4 * 2048] = np.nan
    for method in ("mle", "track"):
        whole, stream = Locator(BAND, method).locate(samples), Locator(BAND, method).stream()
        cuts = pairwise([0, 100, 2048, 5000, 9000, None])
        pieces = Fixes.join([stream.push(samples[a:b]) for a, b in cuts])
        np.testing.assert_allclose(pieces.position, whole.position, atol=1e-9)
        assert [record["source"] for record in pieces.records()] == [0, 1] * 5
        empty, gap = Reason.NO_TONE, Reason.GAP
        assert whole.code.tolist() == [0, empty, 0, 0, 0, 0, gap, gap, empty, empty]
        assert whole.other_sources.tolist() == [0, 0, 0, 0, 1, 1, 0, 0, 0, 0]
    with pytest.raises(NeuromastError, match="qm locates one source"):
        Locator(TWO, "qm")


def line(start, velocity):
    return lambda time: np.array([*start, 0]) + time[:, None] * [*velocity, 0]


def test_the_side_bands_of_one_passing_source_are_no_two_tones():
    rng, time, counts = np.random.default_rng(5), np.arange(2048) / 2048, []
    locator = Locator(BAND)
    for speed in np.geomspace(0.003, 0.3, 30):
        path = line([-speed / 2, rng.uniform(0.06, 0.2)], [speed, 0])
        felt = readings(BAND, shaking(path, rng.uniform(0, 6), SWING, HERTZ), RADIUS, time)
        fixes = locator.locate(sampled(BAND, felt, NOISE, rng))
        counts.append((np.abs(fixes.frequency[fixes.valid] - HERTZ) > 0.1).sum())
    assert not any(counts)


def slots_kept(fixes, paths, lag):
    """For each slot, the paths that its valid fixes lie on."""
    truth = np.array([path(fixes.time - lag) for path in paths])
    errors = np.linalg.norm(truth - fixes.position, axis=2)
    assert np.quantile(errors.min(axis=0)[fixes.valid], 0.98) < 0.02
    clear = fixes.valid & (errors.max(axis=0) > 0.05)
    return [set(errors.argmin(axis=0)[clear & (fixes.source == k)].tolist()) for k in range(2)]


@pytest.mark.parametrize("hertz", [(45.0, 45.0), (33.0, 71.0)])
def test_track_keeps_the_slots_through_a_crossing_an_arrival_and_a_departure(hertz):
    rng, time = np.random.default_rng(4), np.arange(60 * 256) / 256
    rig = dipole_for(
        2, sample_rate="256.0", frequency="45.0" if hertz[0] == 45 else "[15.0, 120.0]"
    )
    paths = line([-0.15, 0.08], [0.005, 0]), line([0.15, 0.14], [-0.005, 0])
    first, second = (
        readings(rig, shaking(path, azimuth, SWING, f), RADIUS, time)
        for path, azimuth, f in zip(paths, (0.4, 2.0), hertz, strict=True)
    )
    felt = first * (time < 52)[:, None] + second * (time >= 5)[:, None]
    fixes = Locator(rig, "track").locate(sampled(rig, felt, NOISE, rng))
    assert slots_kept(fixes, paths, 0.5) == [{0}, {1}]
    valid = fixes.valid.reshape(60, 2)
    assert valid[:5].tolist() == [[True, False]] * 5
    assert valid[-6:].tolist() == [[False, True]] * 6
    assert valid[5:52].mean() > 0.8


def test_two_moving_objects_keep_their_slots():
    rng, rig = np.random.default_rng(5), with_source_keys(TANK, "count = 2")
    time = np.arange(52 * 16) / rig.sample_rate
    paths = line([-0.22, 0.06], [0.13, 0]), line([0.22, 0.12], [-0.13, 0])
    felt = sum(
        readings(rig, path, radius, time) for path, radius in zip(paths, (0.02, 0.03), strict=True)
    )
    fixes = Locator(rig, "track").locate(sampled(rig, felt, 2e-5, rng))
    assert sorted(map(list, slots_kept(fixes, paths, 0))) == [[0], [1]]
    assert fixes.valid.mean() > 0.6
