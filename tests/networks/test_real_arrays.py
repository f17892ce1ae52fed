"""Networks on arrays that no solver serves, or serves wrongly, with physics written apart."""

import shlex
import sys

import numpy as np
import pytest

from neuromast import Locator, NeuromastError, load_bundle
from neuromast.cli.main import main
from neuromast.recordings import Run
from neuromast.rig import parse_rig
from neuromast_export import make
from neuromast_export.bundle import export_bundle
from neuromast_export.models import export_model
from neuromast_train.networks import load_trained, train_network
from neuromast_train.networks.data.corpus import recorded_corpus
from neuromast_train.networks.preprocessing import draft_config
from neuromast_train.scoring import position_error
from neuromast_train.simulator.tank import moving_runs
from scenes import physics

PROBES = (
    "sample_rate = 60.0\nfix_rate = 5.0\n[region]\nx = [-0.2, 0.2]\ny = [0.04, 0.16]\n"
    '[source]\nkind = "moving"\n'
) + "".join(
    f'[[sensor]]\nname = "p{k}"\nkind = "pressure"\nposition = [{x}, 0]\ngain = 0.01\n'
    for k, x in enumerate((-0.1, 0.0, 0.1))
)
RIG = parse_rig(PROBES, "probes")

MIXED = (
    "sample_rate = 128.0\nfix_rate = 2.0\n[region]\nx = [-0.12, 0.12]\ny = [0.06, 0.14]\n"
    '[source]\nkind = "vibrating"\nwindow = 0.5\nfrequency = 20.0\n'
) + "".join(
    f'[[sensor]]\nname = "s{k}"\nposition = [{k / 20 - 0.15:.2f}, 0]\nlag = {0.3 * k:.1f}\n'
    + ('kind = "pressure"\n' if k % 2 else 'axes = "xy"\n')
    for k in range(7)
)


def swimmer(distance, rng, seconds=90):
    """It shuttles slowly and beats twice an interval, so that the means hardly show it."""
    phase = rng.uniform(0, 2 * np.pi)

    def centre(time):
        along = 0.19 * np.sin(2 * np.pi * time / 24 + phase)
        return np.column_stack([along, distance + 0 * time, 0 * time])

    time = np.arange(seconds * 60) / 60
    felt = physics.readings(RIG, physics.shaking(centre, np.pi / 2, 0.002, 10.0), 0.02, time)
    weather = 1e5 + rng.normal(0, 500, 3) + 0.02 * time[:, None]
    truth = np.column_stack([centre(time), np.nan * time])
    return Run(physics.sampled(RIG, felt + weather, 0.05, rng), truth)


@pytest.fixture(scope="module")
def runs():
    rng = np.random.default_rng(0)
    return [swimmer(distance, rng) for distance in np.linspace(0.05, 0.15, 11)]


@pytest.fixture(scope="module")
def bundle(runs, tmp_path_factory):
    home = tmp_path_factory.mktemp("probes")
    train_network(RIG, "lstm", home / "lstm", runs, effort=0.4)
    export_bundle(RIG, home / "bundle", [home / "lstm"])
    return home / "bundle"


def test_three_sensors_locate_a_swimmer_by_its_fluctuation(bundle):
    run = swimmer(0.083, np.random.default_rng(1), seconds=48)
    fixes = Locator(bundle).locate(run.samples)
    assert fixes.valid.mean() > 0.6
    assert position_error(fixes.position, run.truth[11::12])[fixes.valid].mean() < 0.015


def test_the_static_pressure_changes_no_fix(bundle):
    samples = swimmer(0.1, np.random.default_rng(2), seconds=10).samples
    shallow, deep = (Locator(bundle).locate(samples + mbar) for mbar in (0, [3e4, 3.1e4, 3e4]))
    np.testing.assert_allclose(deep.position, shallow.position, atol=1e-4)


def test_the_bundle_holds_networks_alone_and_says_why(bundle):
    opened = load_bundle(bundle)
    assert opened.methods == opened.manifest["firmware"]["methods"] == ["lstm"]
    assert "networks alone" in opened.manifest["notes"][0]
    assert not {"search_table.npz", "c/nm_fit.c"} & set(opened.manifest["files"])
    with pytest.raises(NeuromastError, match="lstm"):
        Locator(bundle, "mle")


def test_means_are_refused_where_the_fluctuation_matters(bundle):
    with pytest.raises(NeuromastError, match="give it the samples"):
        Locator(bundle).solve(np.ones((5, 3)))


def test_hil_plays_the_held_out_recordings_to_the_c(bundle, tmp_path):
    assert main(["hil", str(bundle), "--target", "c", "-o", str(tmp_path)]) == 0
    assert "held-out recordings" in (tmp_path / "report.html").read_text()


def test_no_held_out_sample_is_trained_on(runs):
    corpus = recorded_corpus(RIG, runs, 0)
    parts = corpus.train, corpus.validation, corpus.held_out
    rows = [{(run, start) for clip in part for run, start, _ in clip.spans} for part in parts]
    assert sum(map(len, rows)) == len(set.union(*rows)) == 11 * 450
    assert [len({run for run, _ in part}) for part in rows] == [11, 11, 11]
    assert sum(len(stretch.samples) for stretch in corpus.held_samples) == 12 * len(rows[2])


def test_a_sphere_that_does_not_oscillate_is_read_by_its_means(tank):
    config = draft_config(tank, "lstm", recorded_corpus(tank, moving_runs(tank, 20, 0), 0))
    assert (config.reads_fluctuation, config.high_pass_rate) == (False, 0)


@pytest.mark.slow
def test_recordings_of_empty_water_teach_what_to_refuse_and_are_checked_at_export(tank, tmp_path):
    """A pump's pulsing flow is strange to a network that has seen only passages."""
    rng, passages = np.random.default_rng(0), moving_runs(tank, 60, 0)

    def pump(seconds):
        time = np.arange(seconds * 250) / 250
        motion = physics.shaking(np.array([0.05, 0.08, 0]), 0.0, 0.1, 0.2)
        return Run(physics.sampled(tank, physics.readings(tank, motion, 0.04, time), 9e-4, rng))

    def false_share(name, recordings):
        model = train_network(tank, "elm", tmp_path / name, recordings, effort=0.1)
        return Locator(tank, model.method(tank)).locate(pump(30).samples).valid.mean()

    assert false_share("without", passages) > 0.02
    assert false_share("with", [*passages, pump(100)]) < 0.002
    figures = export_model(tank, tmp_path / "with", tmp_path / "models")
    assert (figures["empty_fixes"], figures["failures"]) == (313, [])


def test_without_a_network_such_a_rig_has_no_bundle(tmp_path):
    with pytest.raises(NeuromastError, match="--model"):
        export_bundle(RIG, tmp_path / "bundle")


@pytest.mark.slow
def test_the_recordings_and_not_the_simulator_pick_the_default(tmp_path):
    """Pressure, velocity and lags together, with true gains far from those in the rig."""
    rig, rng = parse_rig(MIXED, "mixed"), np.random.default_rng(0)
    gains, noise = rng.uniform(0.5, 1.6, len(rig.channels)), np.where(rig.pressure, 0.02, 2e-6)
    time, runs = np.arange(128) / 128, []
    for x, y in rng.uniform(*rig.bounds, (250, 2)):
        motion = physics.shaking(np.array([x, y, 0]), 0.0, 0.001, 20.0)
        felt = physics.readings(rig, motion, 0.02, time) * gains + 1e5 * rig.pressure
        runs.append(Run(physics.sampled(rig, felt, noise, rng), np.tile([x, y, 0, 0], (128, 1))))
    train_network(rig, "elm", tmp_path / "elm", runs, effort=0.1)
    manifest = export_bundle(rig, tmp_path / "bundle", [tmp_path / "elm"])
    elm, mle = (manifest["methods"][name]["on_recordings"] for name in ("elm", "mle"))
    assert all("on_recordings" in figures for figures in manifest["methods"].values())
    assert elm["fixes"] == mle["fixes"] > 40
    assert manifest["methods"]["mle"]["valid_share"] > 0.7 > mle["valid_share"]
    assert (manifest["default_method"], elm["mean_error"] < 0.01) == ("elm", True)
    assert "NM_DEFAULT_METHOD NM_ELM" in (tmp_path / "bundle/c/neuromast.h").read_text()
    for change in ("lag = 0.35", "lag = 0.3\ndelay = 1e-3", "lag = 0.3\nreference = [0, 0]"):
        with pytest.raises(NeuromastError, match="another rig"):
            load_trained(tmp_path / "elm").check_rig(parse_rig(MIXED.replace("lag = 0.3", change)))


def test_make_trains_on_the_recordings_again_only_if_they_change(tmp_path, monkeypatch):
    commands, files = [], [tmp_path / name for name in ("a day.csv", "b.csv")]

    def call(words):
        commands.append(words[3:])
        make.Path(words[-1]).mkdir(parents=True, exist_ok=True)

    def trainings():
        commands.clear()
        make.main()
        return [words[2:-2] for words in commands if words[0] == "train"]

    for file in (*files, tmp_path / "rig.toml"):
        file.write_text(PROBES)
    recordings = f"{shlex.quote(str(files[0]))} {tmp_path}/b*.csv"
    words = [tmp_path / "build", "--rig", tmp_path / "rig.toml", "--recordings", recordings]
    monkeypatch.setattr(sys, "argv", ["make", *map(str, words)])
    monkeypatch.setattr(make.subprocess, "call", call)
    assert trainings() == [[*map(str, files), "--model", "lstm"]]
    assert trainings() == []
    files[1].write_text("changed")
    assert len(trainings()) == 1
