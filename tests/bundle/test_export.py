import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from neuromast import Locator, NeuromastError, load_bundle
from neuromast.cli.main import main
from neuromast.rig import preset_text
from neuromast_export import make
from neuromast_export.bundle import export_bundle, writer
from neuromast_export.bundle.staging import staged
from neuromast_train.simulator.vibrating import random_states, vibrating_amplitudes
from support import preset_with


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    (folder / "my <rig>.toml").write_text(preset_text("dipole"))
    make.build([folder / "my <rig>.toml"], folder / "build", None, [])
    return folder / "build" / "my <rig>"


@pytest.fixture
def bundle(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "bundle")


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_bundle_gives_its_rigs_fixes_and_records_its_accuracy(exported, dipole):
    rng = np.random.default_rng(0)
    amplitudes = vibrating_amplitudes(dipole, random_states(dipole, 50, rng), rng)
    ours, theirs = (Locator(source).solve(amplitudes) for source in (exported, dipole))
    np.testing.assert_array_equal(ours.position, theirs.position)
    methods = load_bundle(exported).manifest["methods"]
    assert methods["track"]["median_error"] < methods["mle"]["median_error"] < 0.008
    assert methods["mle"]["median_error"] < methods["qm"]["median_error"]
    report = (exported / "report.html").read_text(encoding="utf-8")
    assert "my &lt;rig&gt;" in report
    assert "data:image/png" in report and "median error of the valid fixes" in report


def test_an_unchanged_rig_is_not_built_again(exported, capsys):
    make.build([exported.parent.parent / "my <rig>.toml"], exported.parent, None, [])
    assert "up to date" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["rig.toml", "search_table.npz", "manifest.json"])
@pytest.mark.parametrize("harm", ["cut", "remove"])
def test_a_damaged_bundle_is_refused_by_file_name(bundle, name, harm):
    file = bundle / name
    file.write_bytes(file.read_bytes()[:-30]) if harm == "cut" else file.unlink()
    with pytest.raises(NeuromastError, match=name):
        load_bundle(bundle)


def test_a_newer_format_is_refused(bundle):
    (bundle / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(NeuromastError, match=r"manifest.json: has format version 99.*upgrade"):
        load_bundle(bundle)


def test_a_solver_out_of_tolerance_fails_the_export_and_leaves_the_old_bundle(
    bundle, monkeypatch, quick_scores
):
    rig, before = preset_with(window=0.125), contents(bundle.parent)
    table = writer.tuned_table(rig)
    stuck = replace(table, points=np.roll(table.points, 40, axis=1), steps=2)
    monkeypatch.setattr(writer, "tuned_table", lambda rig: stuck)
    with pytest.raises(NeuromastError, match=r"not written. Out of tolerance: mle"):
        export_bundle(rig, bundle)
    assert contents(bundle.parent) == before


def test_replacing_a_bundle_keeps_what_the_user_put_in_it(bundle):
    (bundle / "c" / "notes.txt").write_text("mine")
    with staged(bundle) as folder:
        (folder / "rig.toml").write_text("new")
    assert list(contents(bundle).values()) in ([b"new", b"mine"], [b"mine", b"new"])


def test_a_folder_that_is_no_bundle_is_never_replaced(tmp_path, capsys):
    (tmp_path / "rig.toml").write_text(preset_text("dipole"))
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    before = contents(tmp_path)
    assert main(["export", str(tmp_path / "rig.toml"), "-o", str(tmp_path)]) == 1
    assert "is not a bundle" in capsys.readouterr().err
    assert contents(tmp_path) == before
