"""format1/ and format2/ were written by releases 0.1.0 and 0.2.0, and are never regenerated."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from neuromast import Locator, load_bundle
from neuromast.recordings import load_runs
from neuromast.rig import parse_rig, preset_text
from neuromast_export.models import export_model
from neuromast_train.networks import train_network
from neuromast_train.scoring import position_error
from neuromast_train.simulator.tank import TankOptions, moving_runs

HERE = Path(__file__).parent
each_format = pytest.mark.parametrize("name", ["format1", "format2"])


@each_format
def test_a_stored_bundle_gives_the_positions_that_it_gave_then(name, caplog):
    bundle = load_bundle(HERE / name / "bundle")
    (run,) = load_runs(HERE / "format1/passage.npz", bundle.rig)
    fixes = Locator(bundle).locate(run.samples)
    assert (fixes.method, fixes.valid.sum() > 5) == ("lstm", True)
    assert np.median(position_error(fixes.position, run.truth[15::16])[fixes.valid]) < 0.01
    then = np.load(HERE / "format2/positions.npz")[name]
    np.testing.assert_allclose(fixes.position, then, atol=1e-4)
    assert "knows no real wake" in caplog.text
    stored, rebuilt = (
        Locator(source, "mle").locate(run.samples) for source in (bundle, bundle.rig)
    )
    assert np.median(position_error(stored.position, rebuilt.position)) < 1e-3


@each_format
def test_a_stored_model_exports(tank, tmp_path, name, caplog):
    figures = export_model(tank, HERE / name / "trained", tmp_path / "models")
    assert (figures["failures"], figures["mean_error"] < 0.01) == ([], True)
    assert "knows no real wake" in caplog.text


def test_a_model_from_still_water_is_not_verified_for_a_rig_under_way(tmp_path):
    rig = parse_rig(preset_text("tank") + "[background]\nspeed = [0.3, 0.5]\n")
    folder = shutil.copytree(HERE / "format1/trained", tmp_path / "model")
    assert not export_model(rig, folder, tmp_path)["under_way"]["passed"]
    file = folder / "model.json"
    file.write_text(file.read_text().replace('"recordings"', '"simulator"'))
    (failure,) = export_model(rig, folder, tmp_path)["failures"]
    assert "fails under way" in failure


@pytest.mark.slow
def test_a_stored_model_starts_another(tank, tmp_path):
    runs = moving_runs(tank, 30, 0, TankOptions(body="potential"))
    again = train_network(
        tank, "lstm", tmp_path / "new", runs, effort=0.01, start=HERE / "format1/trained"
    )
    assert again.description["held_out"]["mean_error"] < 0.015
