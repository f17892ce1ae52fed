"""Several sources: their truth in files, its pairing with fixes, and the figures."""

import csv
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neuromast import Fixes, load_bundle
from neuromast.cli.main import main
from neuromast.recordings import find_recordings, load_runs
from neuromast.rig import parse_rig
from neuromast.runtime.association import associate
from neuromast_train.evaluation.findings import findings_of
from neuromast_train.evaluation.methods import choose_methods
from neuromast_train.evaluation.run import evaluate


def with_count(rig, count):
    return parse_rig(rig.text.replace("[source]\n", f"[source]\ncount = {count}\n"))


def scored(rig, file, truth=None):
    recordings = find_recordings([file], rig, truth)
    return evaluate(rig, choose_methods(rig, ["mle"], recordings, 0.09, print), recordings)


@given(st.integers(1, 3), st.integers(1, 3), st.integers(0, 9999))
def test_valid_fixes_are_paired_by_the_least_total_distance(slots, count, seed):
    rng = np.random.default_rng(seed)
    fixes = Fixes.blank("mle", [], np.zeros(slots))
    fixes.slots, fixes.position[:], fixes.code[:] = (
        slots,
        rng.random((slots, 3)),
        rng.random(slots) < 0.3,
    )
    sources = np.where(rng.random((count, 1)) < 0.3, np.nan, rng.random((count, 4)))
    match = associate(fixes, np.tile(sources, (slots, 1, 1)), 3)
    valid, present = np.flatnonzero(fixes.valid), np.flatnonzero(np.isfinite(sources[:, 0]))
    assert len(set(match) - {-1}) == (match >= 0).sum() == min(slots, len(present))

    def total(pairs):
        return sum(np.linalg.norm(fixes.position[f] - sources[s, :3]) for f, s in pairs)

    size = min(len(valid), len(present))
    ours = [(f, match[f]) for f in valid if match[f] >= 0]
    least = min(
        total(zip(a, b, strict=True))
        for a in permutations(valid, size)
        for b in permutations(present, size)
    )
    assert len(ours) == size and total(ours) == pytest.approx(least, abs=1e-4)


def test_two_shakers_from_the_simulator_to_the_figures(dipole, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rig = with_count(dipole, 2)
    (tmp_path / "two.toml").write_text(rig.text)
    places = "--position 0.1 0.12 --position -0.1 0.1 --azimuth 1 --azimuth 2 --seconds 4"
    assert main(f"simulate two.toml {places} -o a.npz".split()) == 0
    (run,) = load_runs("a.npz", rig)
    np.testing.assert_allclose(run.all_truth[9], [0.1, 0.12, 0, 1, -0.1, 0.1, 0, 2])
    figures = scored(rig, "a.npz").methods[0].figures
    assert (figures["fixes"], figures["found_share"], figures["ghosts"]) == (8, 1, 0)
    assert figures["median_error"] < 0.001 and figures["direction_error"] < 0.05

    assert main(["locate", "two.toml", "a.npz", "-o", "fixes.csv", "--plot", "a.png"]) == 0
    assert "100.0% of the sources have a valid fix, with 0 ghosts" in capsys.readouterr().err
    rows = list(csv.DictReader((tmp_path / "fixes.csv").read_text().splitlines()))
    assert [row["source"] for row in rows] == ["0", "1"] * 4
    assert max(float(row["error"]) for row in rows) < 0.002

    # A sheet that omits one source makes its fixes ghosts, and one too many is never found.
    (tmp_path / "s.csv").write_text("file,x,y,source2_x,source2_y\na,,,-0.1,0.1\n")
    omitted = scored(rig, "a.npz", "s.csv")
    assert "4 valid fixes are ghosts, in a.npz" in findings_of(omitted)[-1].verdict
    header = "file,x,y,source2_x,source2_y,source3_x (cm),source3_y (cm)"
    (tmp_path / "s.csv").write_text(f"{header}\na,0.1,0.12,-0.1,0.1,30,40\n")
    assert scored(rig, "a.npz", "s.csv").methods[0].figures["found_share"] == pytest.approx(2 / 3)

    assert main(["calibrate", "two.toml", "a.npz", "-o", "c.toml"]) == 1
    assert "a.npz: has a second source" in capsys.readouterr().err

    assert (
        main(
            [
                "simulate",
                "two.toml",
                "--sources",
                "3",
                "--drift",
                "0",
                "0",
                "--drift",
                "1",
                "0",
                "-o",
                "b.npz",
            ]
        )
        == 1
    )
    assert "--drift is given 2 time(s) for 3 sources" in capsys.readouterr().err


def test_two_moving_objects_each_have_their_truth(tank, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rig = parse_rig("noise = 1e-5\n" + with_count(tank, 2).text)
    (tmp_path / "two.toml").write_text(rig.text)
    assert (
        main(["simulate", "two.toml", "--sources", "2", "--runs", "2", "--ideal", "-o", "a.csv"])
        == 0
    )
    run = load_runs("a.csv", rig)[0]
    assert np.isfinite(run.truth[:, 0] + run.other_truth[:, 0]).mean() > 0.3
    figures = scored(rig, "a.csv").methods[0].figures
    assert figures["found_share"] > 0.4 and figures["median_error"] < 0.005


def test_a_bundle_keeps_its_count_and_is_checked_with_one_source(
    tank, tmp_path, capsys, quick_scores
):
    (tmp_path / "two.toml").write_text(with_count(tank, 2).text)
    assert main(["export", str(tmp_path / "two.toml"), "-o", str(tmp_path / "b")]) == 0
    bundle = load_bundle(tmp_path / "b")
    assert bundle.rig.source.count == 2 and bundle.methods == ["mle", "track"]
    assert any("C library locates one source" in note for note in bundle.manifest["notes"])
