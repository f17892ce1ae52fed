"""A vehicle's own flow and its thruster, against physics that the product does not share."""

import numpy as np
import pytest

from firmware.kit import agreeing, write_c
from neuromast import Fixes, Locator, NeuromastError
from neuromast.fixes import Reason
from neuromast.recordings import Run
from neuromast.rig import parse_rig
from neuromast_export.firmware.native import NativeLibrary
from neuromast_train.calibration.background import learn_background
from scenes import vehicle
from scenes.physics import sampled
from scenes.rows import Row
from scenes.solvers import HERTZ, NOISE, TANK, edited, shaker
from scenes.vehicle import thrusting


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return NativeLibrary(write_c(TANK, tmp_path_factory.mktemp("tank")))


def test_under_way_mle_reaches_the_limit_with_those_unknowns(library):
    rng = np.random.default_rng(0)
    takes = list(vehicle.under_way(TANK, 3000, rng))
    for take in takes[::5]:
        take.samples[:, 8:10] = np.nan
    samples, truth = (np.concatenate([take[k] for take in takes]) for k in (1, 2))
    fixes, in_c = Locator(TANK).locate(samples), library.locate(TANK, "mle", samples)
    limit = vehicle.median_limit(TANK, takes, rng)
    whole = ~fixes.faults.any(axis=1)
    assert np.median(np.linalg.norm(fixes.position - truth, axis=1)[whole]) < 1.1 * limit
    row = Row.of("under way", fixes, truth)
    assert row.passes
    assert row.valid > 0.35 * row.fixes
    assert agreeing(fixes, in_c) > 0.98


@pytest.mark.parametrize("method", ["mle", "track"])
def test_empty_water_under_way_is_clear(method):
    takes = vehicle.under_way(TANK, 2000, np.random.default_rng(1), empty=True)
    fixes = Locator(TANK, method).locate(np.concatenate([take.samples for take in takes]))
    assert not fixes.valid.any()
    assert (fixes.code == Reason.NO_SOURCE).mean() > 0.99


def test_still_water_gets_its_precision_back_and_few_channels_are_spared():
    still = parse_rig(TANK.text + "[background]\nstill = true\n")
    takes = list(vehicle.towed(TANK, 3e-4)(1500, np.random.default_rng(2)))
    samples, truth = (np.concatenate([take[k] for take in takes]) for k in (1, 2))
    default, stated = (
        np.median(np.linalg.norm(Locator(rig).locate(samples).position - truth, axis=1))
        for rig in (TANK, still)
    )
    assert stated < default < 1.4 * stated
    assert [len(rig.background) for rig in (TANK, still, edited("tank", axes='"x"'))] == [3, 0, 0]


def test_the_patterns_of_imperfect_sensors_are_learnt_from_manoeuvres():
    rng = np.random.default_rng(3)
    gains, time = rng.normal(1, 0.02, 16), np.arange(5000) / TANK.sample_rate
    manoeuvres = [
        Run(sampled(TANK, vehicle.own_flow(TANK, time, rng) * gains, vehicle.TANK_NOISE, rng), None)
        for _ in range(4)
    ]
    learnt = parse_rig(learn_background(TANK, manoeuvres).text)
    assert 1 <= len(learnt.stated_background.patterns) <= 3
    takes = list(vehicle.under_way(TANK, 1000, rng))
    samples, truth = (np.concatenate([take[k] for take in takes]) for k in (1, 2))
    before, after = (Row.of("", Locator(r).locate(samples * gains), truth) for r in (TANK, learnt))
    assert after.passes
    assert after.valid > max(0.25 * after.fixes, 3 * before.valid)


@pytest.mark.parametrize("frequency", ["[15.0, 120.0]", "45.0"])
@pytest.mark.slow
def test_a_learnt_thruster_is_no_ghost_at_other_speeds_and_hides_no_target(frequency, tmp_path):
    rng = np.random.default_rng(4)
    rig = edited("dipole", "radius|amplitude|phase", frequency=frequency, axes='"x"')
    targets, level, recorded = vehicle.thruster_trial(rig, 60, rng)
    result = learn_background(rig, [Run(recorded, None)])
    learnt = parse_rig(result.text)
    assert len(learnt.background) == 2
    assert "within 1 cm goes from" in result.remarks[-1]
    speeds = rng.uniform(16, 65, 200) if rig.source.band else rng.uniform(42, 48, 200)
    alone = thrusting(rig, speeds, level, rng)
    assert (Locator(rig).locate(alone).code != Reason.NO_TONE).mean() > 0.5
    beside = thrusting(rig, speeds[:60], level, rng, targets)
    found = [(Locator(learnt).locate(alone), Locator(learnt).locate(beside))]
    if not rig.source.band:
        library = NativeLibrary(write_c(learnt, tmp_path))
        assert library.link().trouble is None
        found.append([library.locate(learnt, "mle", samples) for samples in (alone, beside)])
    for ghosts, fixes in found:
        assert not ghosts.valid.any()
        row = Row.of("a thruster", fixes, targets)
        assert row.passes
        assert row.valid > 0.7 * row.fixes


def test_an_ignored_band_holds_no_source():
    rng, rig = np.random.default_rng(5), edited("dipole", "radius|amplitude|phase")
    band = edited("dipole", "radius|amplitude|phase", frequency="[15.0, 120.0]")
    near, far = np.array([0.0, 0.06, 0.0]), np.array([0.1, 0.15, 0.0])
    loud = shaker(band, near, rng, 70.0)
    samples = sampled(band, np.r_[loud, loud + shaker(band, far, rng)], NOISE, rng)
    plain = Locator(band).locate(samples)
    assert plain.frequency == pytest.approx(70, abs=0.01)
    assert [record.get("other_sources") for record in plain.records()] == [None, 1]
    fixes = Locator(vehicle.with_source_keys(band, "ignore = [[68.0, 72.0]]")).locate(samples)
    assert fixes.code.tolist() == [Reason.NO_TONE, Reason.OK]
    assert fixes.frequency[1] == pytest.approx(HERTZ, abs=0.01)
    beside = sampled(rig, shaker(rig, far, rng, 46.5), NOISE, rng)
    deaf = vehicle.with_source_keys(rig, "ignore = [[46.0, 47.0]]")
    assert Fixes.join([Locator(r).locate(beside) for r in (rig, deaf)]).valid.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("keys", "tables", "message"),
    [
        ("count = 4", "", "source.count is 4; the limit is 3"),
        ("count = 1.5", "", "source.count must be a whole number"),
        ("ignore = [68, 72]", "", "source.ignore must be a list of bands"),
        ("ignore = [[44, 46]]", "", "leaves nothing of source.frequency"),
        ("", "[background]\npatterns = [[1, 2]]", "lists of 16 numbers"),
        ("", "[background]\nstil = true", "did you mean still"),
    ],
)
def test_a_misstated_key_is_named(keys, tables, message):
    with pytest.raises(NeuromastError, match=message):
        parse_rig(vehicle.with_source_keys(edited("dipole"), keys).text + tables)


def test_a_thruster_beside_a_targets_tone_does_not_make_its_overtone_a_source():
    rng = np.random.default_rng(6)
    rig = edited("dipole", "radius|amplitude|phase", frequency="[15.0, 120.0]", axes='"x"')
    targets, level, _ = vehicle.thruster_trial(rig, 40, rng)
    fixes = Locator(rig).locate(thrusting(rig, rng.uniform(42, 48, 40), level, rng, targets))
    assert not (fixes.valid & (fixes.frequency > 60)).any()
