"""`neuromast evaluate`, on recordings from physics that is written apart from the product."""

import csv
import re

import numpy as np
import pytest

from neuromast import NeuromastError, load_bundle
from neuromast.cli.main import main
from neuromast.recordings import Run, find_recordings, write_recording
from neuromast.rig import parse_rig
from neuromast_train.evaluation import outputs, trials
from neuromast_train.evaluation.findings import findings_of
from neuromast_train.evaluation.methods import choose_methods
from neuromast_train.evaluation.report import write_report
from neuromast_train.evaluation.run import evaluate
from neuromast_train.simulator.tank import moving_runs
from recordings.lab import RATE, RIG, TEXT
from scenes import physics
from support import ROOT, SHARED_DATA, needs_shared_data

NOISE, RADIUS, SWING, COUNT = 5e-6, 0.01, 0.001, 40
RNG = np.random.default_rng(8)
STATES = RNG.uniform([-0.1, 0.07, 0, 0], [0.1, 0.13, 0, np.pi], (COUNT, 4))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A folder of files with no header, of which one is quiet."""
    home, rng = tmp_path_factory.mktemp("lab"), np.random.default_rng(9)
    (home / "day").mkdir()
    (home / "rig.toml").write_text(TEXT)
    for number, state in enumerate(STATES):
        motion = physics.shaking(state[:3], state[3], SWING, 20.0)
        felt = np.tile(physics.readings(RIG, motion, RADIUS, np.arange(10) / RATE), (100, 1))
        np.save(home / "day" / f"<{number}>.npy", physics.sampled(RIG, felt, NOISE, rng))
    np.savetxt(home / "day" / "quiet.txt", rng.normal(0, NOISE, (2000, 8)))
    return home


def sheet(lab, states=STATES):
    rows = [f"<{k}>,{x},{y},{azimuth}\n" for k, (x, y, _, azimuth) in enumerate(states)]
    (lab / "sheet.csv").write_text("file,x,y,azimuth\nquiet,,,\n" + "".join(rows))
    return lab / "sheet.csv"


def evaluated(opened, paths, truth=None, methods=("mle",), skip=0.0):
    rig = getattr(opened, "rig", opened)
    recordings = find_recordings(paths, rig, truth)
    return evaluate(rig, choose_methods(opened, methods, recordings, 0.09, print), recordings, skip)


def said(evaluation):
    return " ".join(" ".join([f.verdict, *f.advice]) for f in findings_of(evaluation))


def test_from_a_folder_and_a_sheet_to_a_report(lab, capsys):
    words = ["evaluate", *map(str, (lab / "rig.toml", lab / "day", "--truth", sheet(lab)))]
    (lab / "out").mkdir()
    (lab / "out" / "results.csv").write_text("mine")
    assert main([*words, "-o", str(lab / "out")]) == 1
    assert (lab / "out" / "results.csv").read_text() == "mine"
    assert main([*words, "-o", str(lab / "out"), "--force"]) == 0
    printed = capsys.readouterr()
    assert "mle: the 95% ellipses hold" in printed.out and "reading 41 recordings" in printed.err
    written = {file.name for file in (lab / "out").glob("[!.]*")}
    assert written == {name for name in outputs.FILES if not name.startswith("own_velocity")}
    rows = {
        r["method"]: r for r in csv.DictReader((lab / "out/results.csv").read_text().split("\n"))
    }
    assert list(rows) == ["mle", "qm", "track"]
    mle = {name: float(cell or "nan") for name, cell in list(rows["mle"].items())[1:-1]}
    assert (mle["fixes"], mle["empty_fixes"], mle["false_fixes"], mle["wrong"]) == (200, 10, 0, 0)
    assert mle["valid"] > 0.97 and mle["in_ellipse"] > 0.9 and mle["direction_error"] < 0.05
    assert mle["median_error_low"] < mle["median_error"] < mle["median_error_high"]

    # The rig states neither the noise nor the strength, so the limit rests on the recordings.
    bounds = [physics.cramer_rao(RIG, state, RADIUS, SWING, NOISE) for state in STATES]
    draws = [RNG.multivariate_normal([0, 0], bound, 500) for bound in bounds]
    limit = np.median(np.linalg.norm(draws, axis=2))
    assert mle["limit_median_error"] == pytest.approx(limit, rel=0.07)
    assert mle["median_error"] == pytest.approx(limit, rel=0.2)
    page = (lab / "out" / "report.html").read_text()
    assert page.count("data:image/png") == 4 and "http" not in page
    assert re.search(r"&lt;\d+&gt;\.npy", page) and not re.search(r"<\d+>", page)
    assert (lab / "out" / "error_maps.pdf").read_bytes().startswith(b"%PDF")


def test_workers_give_the_same_figures_and_a_bad_file_is_named(lab, tmp_path, monkeypatch):
    (tmp_path / "<0>.npy").write_bytes(b"junk")
    paths = [*sorted((lab / "day").iterdir())[1:], tmp_path]
    shared = evaluated(RIG, paths, sheet(lab))
    monkeypatch.setattr(trials, "MOST_WORKERS", 1)
    assert shared.methods[0].figures == evaluated(RIG, paths, sheet(lab)).methods[0].figures
    assert shared.methods[0].figures["fixes"] == 195 and "<0>.npy: cannot" in shared.failures[0]


def test_it_says_when_the_ellipses_fail_and_why(lab):
    shifted = evaluated(RIG, [lab / "day"], sheet(lab, STATES - [0.015, 0, 0, 0]))
    assert re.search(r"ellipses fail.*\(\+1[45]\.\d, [-+]0\.\d\) mm.*origin", said(shifted))
    assert shifted.methods[0].figures["wrong"] > 190
    mistaken = STATES.copy()
    mistaken[[3, 7], 0] += 0.05
    assert "Without <3>.npy, <7>.npy" in said(evaluated(RIG, [lab / "day"], sheet(lab, mistaken)))
    mistaken[3] = np.nan
    found = said(evaluated(RIG, [lab / "day"], sheet(lab, mistaken)))
    assert "5 of 15 fixes in empty water are valid, in <3>.npy" in found


def test_a_small_region_a_wrong_tone_and_a_mirror_are_named(lab):
    paths, truth = sorted((lab / "day").iterdir())[:12], sheet(lab)
    small = evaluated(parse_rig(TEXT.replace("[-0.3, 0.3]", "[-0.3, -0.04]")), paths, truth)
    assert "outside the region" in small.mistakes[0]
    assert small.methods[0].figures["valid_share"] > 0.9
    off = evaluated(parse_rig(TEXT.replace("20.0", "20.4")), paths, truth)
    assert "the tone is at 20 Hz" in off.mistakes[0]
    assert "mirrored in x" in said(evaluated(RIG, paths, sheet(lab, STATES * [-1, 1, 1, 1])))


def test_a_late_camera_is_named(tank, tmp_path):
    tank, runs = parse_rig("noise = 1e-4\n" + tank.text), []
    time = np.arange(round(3 * tank.sample_rate)) / tank.sample_rate
    for y in np.linspace(*tank.region[1], 8)[1:-1]:

        def motion(t, y=y):
            return np.column_stack([tank.source.speed * (t - 1.5), 0 * t + y, 0 * t])

        felt = physics.readings(tank, motion, tank.source.radius, time)
        truth = np.column_stack([motion(time), np.nan * time])
        runs.append(Run(physics.sampled(tank, felt, 1e-4, RNG), truth))
    late = [Run(run.samples, run.truth - [0.2 * tank.source.speed, 0, 0, 0]) for run in runs]
    for name, own in (("timely.npz", runs), ("late.npz", late)):
        write_recording(tmp_path / name, tank, enumerate(own))
    timely = evaluated(tank, [tmp_path / "timely.npz"])
    assert "as they should" in said(timely) and timely.methods[0].groups.kind == "runs"
    figures = timely.methods[0].figures
    assert figures["median_error"] == pytest.approx(figures["limit_median_error"], rel=0.3)
    assert figures["direction_error"] < 0.05
    assert re.search(r"0\.(19|2|21) s ahead", said(evaluated(tank, [tmp_path / "late.npz"])))


def test_the_published_methods_run_on_a_source_of_unstated_strength(lab):
    paths = sorted((lab / "day").iterdir())[:5]
    found = evaluated(RIG, paths, sheet(lab), ["published"], skip=3.5)
    errors = {method.name: method.figures["median_error_all"] for method in found.methods}
    assert len(errors) == 10 and found.methods[0].figures["fixes"] == 10
    assert errors["qm"] < 0.005 and max(errors["knn"], errors["lcmv"]) < errors["rnd"]
    strength = float(re.search(r"mle measured: (\S+)", " ".join(found.notes))[1])
    assert strength == pytest.approx(RADIUS**3 * np.pi * 20 * SWING, rel=0.05)


def test_a_bundle_brings_its_networks(tank, tmp_path):
    stored = ROOT / "tests" / "bundle" / "format1"
    bundle = load_bundle(stored / "bundle")
    write_recording(tmp_path / "a.npz", bundle.rig, enumerate(moving_runs(bundle.rig, 2, 1)))
    found = evaluated(bundle, [tmp_path / "a.npz"], methods=[])
    assert {method.name for method in found.methods} == set(bundle.methods)
    with pytest.raises(NeuromastError, match="published gn needs a vibrating source"):
        evaluated(bundle, [tmp_path / "a.npz"], methods=["gn"])


def test_a_report_with_no_valid_fix_and_no_limit(lab, tmp_path):
    deaf = parse_rig(TEXT.replace("frequency = 20.0", "frequency = 33.0"))
    found = evaluated(deaf, sorted((lab / "day").iterdir())[:2], sheet(lab))
    write_report(found, findings_of(found), tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "only 0% of its fixes are valid" in page and "no Cramér-Rao limit" in page


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "there is no truth for"),
        (["--method", "music"], "no method 'music'.* cwt"),
        (["--method", "lstm"], "holds no lstm"),
        (["--truth", "sheet.csv", "--skip", "60"], "--skip 60 leaves none"),
    ],
)
def test_refusals(lab, capsys, monkeypatch, options, words):
    monkeypatch.chdir(sheet(lab).parent)
    assert main(["evaluate", "rig.toml", "day/<1>.npy", "-o", "none", *options]) == 1
    assert re.search(words, capsys.readouterr().err) and not (lab / "none").exists()


@needs_shared_data
@pytest.mark.parametrize(("name", "millimetres"), [("set1", 0.25), ("set2", 0.31)])
def test_the_measured_magnet(name, millimetres):
    file = SHARED_DATA / "magnet" / name
    rig = parse_rig(file.with_suffix(".toml").read_text())
    (mle,) = evaluated(rig, [file.with_suffix(".csv")]).methods
    assert mle.figures["median_error"] * 1e3 == pytest.approx(millimetres, abs=0.01)
    assert mle.limit is None and mle.groups.kind == "stretches of one run"
