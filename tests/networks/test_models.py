"""Small models, trained once, then exported and put through what service brings."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

from firmware.kit import write_c
from neuromast import Locator
from neuromast.cli.main import main
from neuromast.errors import NeuromastError
from neuromast.fixes import Fixes, Reason
from neuromast.networks import load_network
from neuromast.networks.features import scaled
from neuromast.networks.zero import Zero
from neuromast.recordings import write_recording
from neuromast.rig import preset_text
from neuromast_export.firmware.native import NativeLibrary
from neuromast_export.models import export_model
from neuromast_export.models.tflite import tflite_model
from neuromast_export.models.verify import failures
from neuromast_train.networks import load_trained, store, train_network
from neuromast_train.networks.data.clips import clip_of
from neuromast_train.networks.learning import rounds
from neuromast_train.networks.learning.layers import rounded_layers
from neuromast_train.networks.scores import score
from neuromast_train.scoring import azimuth_error, position_error
from neuromast_train.simulator.tank import TankOptions, moving_runs, moving_stream
from neuromast_train.simulator.vibrating import random_states, vibrating_amplitudes
from scenes import networks as scenes
from scenes.rows import Row
from scenes.vehicle import own_flow
from support import preset_with, unavailable


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("networks")


@pytest.fixture(scope="module")
def lstm(tank, home):
    train_network(tank, "lstm", home / "lstm", effort=0.06)
    return export_model(tank, home / "lstm", home / "models")


@pytest.fixture(scope="module")
def locator(tank, home, lstm):
    return Locator(tank, load_network("lstm", tank, home / "models"))


@pytest.fixture(scope="module")
def stream(tank):
    return moving_stream(tank, 120, seed=99)


def judged(rig, fixes, run):
    return score(fixes, [clip_of(rig, run, simulated=True)], rig)


def wrong_share(rig, fixes, run):
    return judged(rig, fixes, run)["wrong"] / len(fixes)


def test_the_exported_lstm_is_within_tolerance(lstm):
    assert lstm["failures"] == []
    assert lstm["mean_error"] < 0.025
    assert lstm["mean_error"] <= 1.05 * lstm["float_mean_error"]
    assert lstm["bytes"] <= 64_000
    assert lstm["onnx_difference"] < 1e-5
    assert "FULLY_CONNECTED" in lstm["operators"]
    json.dumps(lstm, allow_nan=False)


def test_it_runs_in_tflite_micro(lstm):
    if not find_spec("tflite_micro"):
        unavailable("tflite-micro is not installed")
    assert lstm["arena_bytes"] < 20_000
    assert lstm["micro_difference"] < 1e-3


def test_the_file_holds_integers_only(lstm, home):
    from ai_edge_litert.interpreter import Interpreter

    tensors = Interpreter(str(home / "models/lstm.tflite")).get_tensor_details()
    assert {np.dtype(tensor["dtype"]).name for tensor in tensors} == {"int8", "int16", "int64"}


def test_it_runs_in_the_interpreter_of_a_32_bit_pi(lstm, home):
    python = os.environ.get("TFLITE_RUNTIME_PYTHON")
    if not python:
        unavailable("set TFLITE_RUNTIME_PYTHON to a Python that has tflite-runtime 2.14")
    script = """if True:
        import importlib, sys, numpy as np
        lite = importlib.import_module(sys.argv[1] + ".interpreter").Interpreter(sys.argv[2])
        lite.allocate_tensors()
        for tensor in lite.get_input_details():
            lite.set_tensor(tensor["index"], np.full(tensor["shape"], 900, np.int16))
        lite.invoke()
        print(lite.get_tensor(lite.get_output_details()[0]["index"]).tolist())
    """
    old, new = (
        json.loads(subprocess.check_output([*words, home / "models/lstm.tflite"]))
        for words in (
            [python, "-c", script, "tflite_runtime"],
            [sys.executable, "-c", script, "ai_edge_litert"],
        )
    )
    np.testing.assert_allclose(old, new, atol=8)


def test_running_a_network_does_not_import_tensorflow(lstm, home):
    script = (
        "import sys; from neuromast.rig import load_preset; import neuromast.networks as n;"
        "n.load_network('lstm', load_preset('tank'), sys.argv[1]);"
        "assert not {'tensorflow', 'scipy', 'neuromast_train'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, home / "models"], check=True)


def test_a_stream_of_objects_is_followed(tank, locator, stream):
    found = judged(tank, locator.locate(stream.samples), stream)
    assert found["valid_share"] > 0.2, "so brief a training is safe only for the clearest objects"
    assert found["mean_error"] < 0.025
    assert found["coverage"] > 0.85


def test_neither_chunks_nor_later_samples_change_a_fix(locator, stream):
    samples = stream.samples[:3000].copy()
    samples[700:760] = np.nan
    whole, live = locator.locate(samples), locator.stream()
    pieces = Fixes.join([live.push(part) for part in np.split(samples[:2000], [5, 21, 710, 1303])])
    np.testing.assert_array_equal(pieces.code, whole.code[: len(pieces)])
    np.testing.assert_array_equal(pieces.position, whole.position[: len(pieces)])


def test_it_recovers_within_two_seconds_of_a_gap(tank, locator):
    before, after = [], []
    for run in moving_runs(tank, 30, 5):
        before.append(locator.locate(run.samples)[62:70])
        run.samples[320:480] = np.nan
        fixes = locator.locate(run.samples)
        assert (fixes.code[20:30] == Reason.GAP).all()
        after.append(fixes[62:70])
    before, after = Fixes.join(before), Fixes.join(after)
    assert after.valid.sum() >= 0.7 * before.valid.sum()
    assert np.median(position_error(after.position, before.position)) < 0.01


def test_empty_water_gives_no_fixes(tank, locator):
    water = moving_stream(tank, 200, 7, TankOptions(empty=True))
    assert locator.locate(water.samples).valid.mean() <= 2e-3


@pytest.mark.parametrize("fault", ["offset", "stuck", "dead", "louder", "noise"])
def test_faults_give_no_confident_wrong_fixes(tank, locator, stream, fault):
    samples, rng = stream.samples.copy(), np.random.default_rng(0)
    if fault == "offset":
        samples += rng.normal(0, 0.003, 16)
    elif fault == "stuck":
        samples[:, 8] = 0.01 + 1e-3 * rng.standard_normal(len(samples))
    elif fault == "dead":
        samples[3000:, 8:10] = np.nan
    elif fault == "louder":
        samples *= 1000
    else:
        samples = rng.normal(0, 0.03, samples.shape)
    fixes = locator.locate(samples)
    assert wrong_share(tank, fixes, stream) < 0.01
    if fault in ("offset", "dead"):
        usual = judged(tank, locator.locate(stream.samples), stream)["valid_share"]
        assert judged(tank, fixes, stream)["valid_share"] > 0.5 * usual, "it should carry on"


@pytest.mark.parametrize("scene", scenes.TANK_SCENES)
def test_no_scene_gives_confident_wrong_fixes(locator, scene):
    """Refusing everything does not pass: a plain crossing follows each scene that is refused."""
    play = scenes.TANK_SCENES[scene]
    row = Row.of(scene, *scenes.played(locator, play, runs=8))
    # Wrong fixes come in bursts, so these few runs cannot show 1 in 300. The benchmark does.
    assert row.wrong <= 0.02 * (row.valid if row.findable else row.fixes)
    if row.valid - row.wrong <= 0.08 * row.fixes:
        then = scenes.under_way(scenes.crosses) if "under way" in scene else scenes.crosses
        row = Row.of(scene, *scenes.played(locator, scenes.in_turn(play, then), runs=4))
    assert row.valid - row.wrong > 0.08 * row.fixes


def test_a_body_that_keeps_station_never_becomes_the_zero(tank, lstm, home, tmp_path):
    model, rng = load_trained(home / "lstm"), np.random.default_rng(3)
    library = NativeLibrary(write_c(tank, tmp_path, [model]))
    for _ in range(4):
        samples = rng.normal(scenes.keeps_station(tank, rng)[0], scenes.NOISE).astype(np.float32)
        ours = Locator(tank, model.method(tank)).locate(samples)
        for fixes in (ours, library.locate(tank, "lstm", samples)):
            assert not (fixes.code[-60:] == Reason.NO_SOURCE).any()
    offsets = samples - samples.mean(axis=0) + np.resize([4e-3, 4e-3, -4e-3], 16) + own_speed(tank)
    ours = Locator(tank, model.method(tank)).locate(offsets)
    for fixes in (ours, library.locate(tank, "lstm", offsets.astype(np.float32))):
        assert (fixes.code[-60:] == Reason.NO_SOURCE).mean() > 0.9


def own_speed(rig):
    return -0.4 * rig.axes[:, 0]


def test_a_strong_strange_flow_is_not_called_clear_water(tank, locator):
    felt, _ = scenes.wave(0.45, 0.8)(tank, np.random.default_rng(0))
    noise = np.random.default_rng(1).normal(0, scenes.NOISE, felt.shape)
    assert (locator.locate(noise + 5 * felt).code == Reason.UNFAMILIAR).mean() > 0.95
    assert (locator.locate(noise).code == Reason.NO_SOURCE).mean() > 0.95


def test_the_sensor_model_refuses_what_a_credulous_network_accepts(tank, lstm, home, tmp_path):
    model = load_trained(home / "lstm")
    limits = {"least_score": -9, "least_score_under_way": -9, "sigma": 0.003}
    model.config = replace(model.config, **limits)
    # It is as sure of every fix, too: its deviations are that sigma.
    model.layers[-1].kernel[:, 5:8], model.layers[-1].bias[5:8] = 0, 0
    rng, library = np.random.default_rng(0), NativeLibrary(write_c(tank, tmp_path, [model]))
    model.layers = rounded_layers(model.layers)
    sphere, wave = scenes.crosses(tank, rng)[0], 4 * scenes.wave(0.45, 0.8)(tank, rng)[0]
    rough = np.tile(np.resize([0.01, 0.01, -0.01, -0.01], 16), (500, 1))
    for felt, least, most in ((sphere, 0, 0.2), (wave, 0.9, 1), (rough, 0.9, 1)):
        samples = rng.normal(felt, scenes.NOISE).astype(np.float32)
        samples[-100:, :2] = np.nan
        ours = Locator(tank, model.method(tank)).locate(samples).code
        assert least <= np.isin(ours, [Reason.MISFIT, Reason.OUTSIDE_REGION]).mean() <= most
        assert (ours == Reason.MISFIT).any() or not least
        assert (library.locate(tank, "lstm", samples).code == ours).mean() > 0.97


def test_own_motion_changes_no_fix_of_a_network_that_removes_it(tank, lstm, home, tmp_path):
    model, rng = load_trained(home / "lstm"), np.random.default_rng(0)
    model.layers = rounded_layers(model.layers)
    felt, truth = scenes.towed(tank, [np.array([x, 0.07, 0]) for x in (-0.31, 0.31)])
    still = rng.normal(felt, scenes.NOISE)
    still[900:, :2] = np.nan
    time = np.arange(len(still)) / 250
    one, other = ((still + own_flow(tank, time, rng)).astype(np.float32) for _ in range(2))
    first, ours = (Locator(tank, model.method(tank)).locate(s) for s in (one, other))
    theirs = NativeLibrary(write_c(tank, tmp_path, [model])).locate(tank, "lstm", other)
    places = truth[np.rint(first.time * 250).astype(int)]
    assert np.median(position_error(first.position, places)) < 0.04
    for fixes in (ours, theirs):
        assert (fixes.code == first.code).mean() > 0.95
        assert np.median(position_error(fixes.position, first.position)) < 2e-4


@pytest.mark.slow
def test_a_shaker_that_turns_after_the_recordings_is_not_misplaced():
    rig = preset_with(sample_rate=256.0, window=0.5, fix_rate=2.0, noise=2e-6)
    for row in scenes.turned_shaker(rig, 200, effort=0.25):
        assert row.wrong <= 1, row
        assert row.valid > 0.3 * row.fixes, row


def test_the_zero_settles_on_the_offsets_and_not_on_slow_noise(tank, locator):
    config, water = locator.method.config, moving_stream(tank, 300, 7, TankOptions(empty=True))
    flow = scaled(config, clip_of(tank, water).values)
    for size in (0, 1, 20):
        offsets = size * config.noise * np.resize([1, -1, -1], len(config.noise))
        zeros = flow + offsets - Zero(config).subtract(flow + offsets, np.arange(len(flow)) == 0)
        misses = (zeros[1000:] - offsets - flow.mean(axis=0)) / config.noise
        assert np.sqrt(np.mean(misses**2)) < 0.5


def test_too_many_dead_channels_are_named(locator, stream):
    samples = stream.samples[:1000].copy()
    samples[:, 6:12] = np.nan
    assert (locator.locate(samples).code == Reason.TOO_FEW_CHANNELS).all()


def test_a_model_for_another_rig_is_refused(lstm, home):
    with pytest.raises(NeuromastError, match=r"another rig.*region"):
        export_model(preset_with("tank", y="[0.05, 0.2]"), home / "lstm", home / "refused")
    assert not (home / "refused").exists()


@pytest.mark.parametrize("name", ["model.json", "weights.npz", "held_out.npz"])
def test_a_damaged_model_is_refused_by_name(lstm, home, tmp_path, name):
    file = shutil.copytree(home / "lstm", tmp_path / "copy") / name
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(NeuromastError, match=f"{name}: damaged"):
        load_trained(file.parent)


@pytest.mark.parametrize("name", ["lstm.tflite", "lstm.json"])
def test_a_damaged_export_is_refused_by_name(tank, lstm, home, tmp_path, name):
    file = shutil.copytree(home / "models", tmp_path / "copy") / name
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(NeuromastError, match=f"{name}: damaged"):
        load_network("lstm", tank, file.parent)


def test_a_newer_model_is_refused(tmp_path):
    (tmp_path / "model.json").write_text('{"format_version": 99}')
    with pytest.raises(NeuromastError, match="upgrade"):
        load_trained(tmp_path)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"float_mean_error": 1e-3}, "quantised"),
        ({"valid_share": 0.1}, "only 10%"),
        ({"false_alarm_share": 0.02}, "empty water"),
        ({"coverage": 0.5}, "overconfident"),
        ({"mean_error": None}, "no valid fix"),
    ],
)
def test_figures_out_of_tolerance_fail(lstm, change, complaint):
    (sentence,) = failures("lstm", lstm | change, 0.62)
    assert complaint in sentence


@pytest.mark.parametrize("name", ["mlp", "elm"])
def test_a_vibrating_source_trains_and_exports(dipole, home, name):
    train_network(dipole, name, home / name, effort=0.04)
    assert export_model(dipole, home / name, home / "models")["failures"] == []
    rng = np.random.default_rng(8)
    states = random_states(dipole, 400, rng)
    amplitudes = vibrating_amplitudes(dipole, states, rng)
    locator = Locator(dipole, load_network(name, dipole, home / "models"))
    fixes, turned = locator.solve(amplitudes), locator.solve(-amplitudes)
    assert np.median(position_error(fixes.position, states)[fixes.valid]) < 0.06
    assert np.median(azimuth_error(fixes.azimuth, states[:, 3])[fixes.valid]) < 0.4
    np.testing.assert_allclose(azimuth_error(turned.azimuth, fixes.azimuth), np.pi)
    assert not locator.locate(rng.normal(0, 1e-3, (20 * 2048, 16))).valid.any()


@pytest.mark.parametrize(("name", "saves"), [("mlp", 1), ("elm", 1), ("elm", 3)])
@pytest.mark.slow
def test_training_resumes_to_the_very_same_weights(dipole, tmp_path, monkeypatch, name, saves):
    save, count, last = store.Checkpoint.save, 0, None

    def counted(self, arrays):
        nonlocal count
        save(self, arrays)
        count += 1
        if count == last:
            raise KeyboardInterrupt

    monkeypatch.setattr(store.Checkpoint, "save", counted)
    whole = train_network(dipole, name, tmp_path / "whole", effort=0.001)
    needed, count, last = count, 0, saves
    with pytest.raises(KeyboardInterrupt):
        train_network(dipole, name, tmp_path / "parts", effort=0.001)
    with pytest.raises(NeuromastError, match="this is no model"):
        load_trained(tmp_path / "parts")
    resumed = train_network(dipole, name, tmp_path / "parts", effort=0.001)
    assert count == needed, "no step is done twice"
    assert resumed.description["curve"] == whole.description["curve"]
    np.testing.assert_array_equal(resumed.layers[-1].kernel, whole.layers[-1].kernel)


@pytest.mark.slow
def test_the_command_learns_from_a_recording_in_other_units(tank, lstm, home, tmp_path, capsys):
    """Its sensors read in counts about 2,000, at another rate, and it starts from the simulator."""
    text = preset_text("tank").replace("250.0", "80.0").replace("15.625", "20.0")
    (tmp_path / "rig.toml").write_text(text)
    rig = preset_with("tank", sample_rate=80.0, fix_rate=20.0)
    runs = [replace(run, samples=2000 + 1e5 * run.samples) for run in moving_runs(rig, 40, 3)]
    write_recording(tmp_path / "runs.npz", rig, enumerate(runs))
    words = ["train", tmp_path / "rig.toml", tmp_path / "runs.npz", "-o", tmp_path / "model"]
    assert main([*map(str, words), "--effort", "0.1", "--start", str(home / "lstm")]) == 0
    assert "Held-out mean error" in capsys.readouterr().out
    assert all((tmp_path / "model" / plot).stat().st_size > 5000 for plot in store.PLOTS)
    figures = export_model(rig, tmp_path / "model", tmp_path / "models")
    assert figures["trained_on"] == "recordings"
    assert figures["mean_error"] < 0.03


@pytest.mark.slow
def test_export_refuses_the_papers_recipe(tank, tmp_path):
    (tmp_path / "rig.toml").write_text(preset_text("tank"))
    words = ["train", str(tmp_path / "rig.toml"), "-o", str(tmp_path / "paper")]
    assert main([*words, "--recipe", "paper", "--effort", "0.005"]) == 0
    with pytest.raises(NeuromastError, match=r"not causal.*median"):
        export_model(tank, tmp_path / "paper", tmp_path / "models")


def test_training_leaves_a_users_files_alone(dipole, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(NeuromastError, match="not part of a trained model"):
        train_network(dipole, "elm", tmp_path, effort=0.01)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_vibrating_source_has_no_lstm(dipole, tmp_path):
    with pytest.raises(NeuromastError, match="choose mlp or elm"):
        train_network(dipole, "lstm", tmp_path)


@pytest.mark.parametrize("channels", [6, 16, 48, 192])
def test_the_lstms_file_fits_64_kb_with_any_array(lstm, home, channels):
    config = replace(load_trained(home / "lstm").config, channels=np.arange(channels))
    layers = rounds.first_layers(config, seed=0)
    assert 50_000 < len(tflite_model(config, layers, [1.0] * len(layers))[0]) <= 64_000
