"""format1/ was written by release 0.1.0. It is never regenerated: later releases must open it."""

from pathlib import Path

import numpy as np

from neuromast import Locator, load_bundle
from neuromast.recordings import load_runs
from neuromast_export.models import export_model
from neuromast_train.networks import train_network
from neuromast_train.scoring import position_error
from neuromast_train.simulator.tank import moving_runs

STORED = Path(__file__).parent / "format1"


def test_a_stored_bundle_locates_a_stored_recording():
    bundle = load_bundle(STORED / "bundle")
    (run,) = load_runs(STORED / "passage.npz", bundle.rig)
    fixes = Locator(bundle).locate(run.samples)
    assert (fixes.method, fixes.valid.sum() > 20) == ("lstm", True)
    assert np.median(position_error(fixes.position, run.truth[15::16])[fixes.valid]) < 0.01
    stored, rebuilt = (
        Locator(source, "mle").locate(run.samples) for source in (bundle, bundle.rig)
    )
    assert np.median(position_error(stored.position, rebuilt.position)) < 1e-3


def test_a_stored_model_exports_and_starts_another(tank, tmp_path):
    figures = export_model(tank, STORED / "trained", tmp_path / "models")
    assert (figures["failures"], figures["mean_error"] < 0.01) == ([], True)
    runs = moving_runs(tank, 30, 0)
    again = train_network(
        tank, "lstm", tmp_path / "new", runs, effort=0.01, start=STORED / "trained"
    )
    assert again.description["held_out"]["mean_error"] < 0.015
