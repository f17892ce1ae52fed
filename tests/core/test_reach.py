"""The ranges that `coverage` states, against what a method and an independent flow give."""

import re

import numpy as np
import pytest

from neuromast import Locator
from neuromast.cli.main import main
from neuromast.fixes import Reason
from neuromast.rig import parse_rig
from neuromast_train.coverage import region
from neuromast_train.coverage.reach import AssumedSource, reach_of
from scenes import cruise
from scenes import surroundings as water


@pytest.mark.parametrize(("share", "felt"), [(0.6, True), (1.6, False)])
def test_mle_locates_within_the_stated_range_and_feels_nothing_well_beyond(share, felt):
    rig, rng = water.on_sphere(x=(0.11, 0.6)), np.random.default_rng(0)
    rig = parse_rig("model_error = 0\n" + rig.text)
    source = AssumedSource.of(rig, 0.01, 0.5, None)
    reach = reach_of(rig, source)
    distance = 0.1 + share * np.median(reach.located if felt else reach.detected)
    ways = np.c_[np.ones(40), rng.uniform(-0.4, 0.4, (40, 2))]
    places = distance * ways / np.linalg.norm(ways, axis=1, keepdims=True)
    moments = water.random_sources(rig, 40, source.strength, rng)[1]
    amplitudes = water.amplitudes(water.beside_sphere(0.1), rig, places, moments)
    fixes = Locator(rig).locate(np.vstack([water.tone(rig, row, rng) for row in amplitudes]))
    assert np.mean(fixes.valid if felt else fixes.code == Reason.NO_TONE) > 0.6


@pytest.mark.slow
def test_coverage_names_its_source_and_the_range_of_a_body_on_pressure(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(region, "PASSING_CELLS", 100)
    rig, file = cruise.reference_rig(), tmp_path / "hull.toml"
    file.write_text(rig.text)
    assert main(["coverage", str(file), "--speed", "0.6", "-o", str(tmp_path / "map.png")]) == 0
    printed = capsys.readouterr().out
    assert "a sphere of 5 cm radius that moves at 0.6 m/s" in printed
    assert "Its radius is assumed" in printed
    detected, located = map(float, re.findall(r"up to (\d+) cm from the skin", printed))
    assert 5 < located <= detected
    # At the stated range, the independent flow gives about the power that detection takes.
    trip = cruise.voyage(rig, 0.6, np.random.default_rng(0), (0.75, 0.75), vigour=0)
    path = np.outer(trip.time - 0.3, [-1.35, 0, 0]) + np.array([0.3, 0.08 + detected / 100, 0])
    sphere = cruise.Sphere(0.05, path, 0 * path + [-0.6, 0, 0])
    added = cruise.pressures(rig, trip, sphere) - cruise.pressures(rig, trip)
    assert 1 < ((added / 2.8) ** 2).sum() / 64 < 8
