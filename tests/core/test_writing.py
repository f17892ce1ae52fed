import errno
import json
import shutil
import subprocess
import sys

import pytest

from neuromast import NeuromastError, load_bundle
from neuromast.cli.main import main
from neuromast.rig import preset_text
from neuromast.writing import (
    LEDGER,
    atomic,
    check_folder,
    replacing,
    replacing_folder,
    write_text,
    writing_as,
)
from neuromast_export.bundle.staging import staged, write_manifest
from neuromast_train.networks import store
from support import ROOT

FORMAT_1 = ROOT / "tests" / "bundle" / "format1"


def names(folder):
    return sorted(file.name for file in folder.iterdir() if file.name != LEDGER)


@pytest.mark.parametrize(
    "words",
    [
        "simulate rig.toml --runs 1 -o out.npz",
        "locate rig.toml in.npz -o out.csv",
        "locate rig.toml in.npz --plot out.svg",
        "coverage rig.toml -o out.svg",
    ],
)
def test_a_command_replaces_only_its_own_unchanged_file(words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rig.toml").write_text(preset_text("dipole"))
    assert main(["simulate", "rig.toml", "--runs", "1", "-o", "in.npz"]) == 0
    words = words.split()
    file = tmp_path / words[-1]
    file.write_text("mine")
    assert main(words) == 1 and file.read_text() == "mine"
    assert main([*words, "--force"]) == 0
    assert main(words) == 0
    file.write_bytes(edited := file.read_bytes() + b"\n")
    assert main(words) == 1 and file.read_bytes() == edited
    assert "was changed" in capsys.readouterr().err
    assert names(tmp_path) == sorted(["in.npz", "rig.toml", file.name])


def test_one_command_does_not_replace_anothers_file(tmp_path):
    with writing_as("simulate"):
        write_text(tmp_path / "a.csv", "samples")
    with writing_as("locate"), pytest.raises(NeuromastError, match="not from `neuromast locate`"):
        write_text(tmp_path / "a.csv", "fixes")


def test_a_file_that_is_saved_during_the_run_stays(tmp_path):
    file = tmp_path / "a.txt"
    with writing_as("locate"), pytest.raises(NeuromastError), replacing(file) as draft:
        draft.write_text("ours")
        file.write_text("mine")
    assert file.read_text() == "mine" and names(tmp_path) == ["a.txt"]


def test_a_link_and_a_files_permissions_survive(tmp_path):
    real, link = tmp_path / "real.txt", tmp_path / "link.txt"
    real.touch(0o600)
    link.symlink_to(real)
    with writing_as("locate"):
        for text in "ab":
            write_text(link, text)
    assert link.is_symlink() and real.read_text() == "b" and real.stat().st_mode & 0o777 == 0o600


def test_the_ledger_survives_damage_and_stays_small(tmp_path):
    stale = (json.dumps(["a.txt", "locate", str(number)]) + "\n" for number in range(2000))
    (tmp_path / LEDGER).write_bytes(b"\xff{\n3\n[1]\n" + "".join(stale).encode())
    with writing_as("locate"):
        for text in "abc":
            write_text(tmp_path / "a.txt", text)
    assert len((tmp_path / LEDGER).read_text().splitlines()) < 5


def killed_while(code, folder):
    start = "import os, pathlib\nfrom neuromast.writing import atomic\n"
    assert subprocess.run([sys.executable, "-c", start + code], cwd=folder).returncode == 9


def test_a_killed_runs_draft_is_cleared_and_a_running_ones_is_not(tmp_path):
    with atomic(tmp_path / "running") as draft:
        draft.write_text("whole")
        code = "with atomic(pathlib.Path('a')) as draft: draft.write_text('half'); os._exit(9)"
        killed_while(code, tmp_path)
        assert len(names(tmp_path)) == 2
        write_text(tmp_path / "b", "whole")
    assert names(tmp_path) == ["b", "running"]


def write_folder(folder, text, files="ab"):
    with writing_as("evaluate"), replacing_folder(folder, "abc") as draft:
        for name in files:
            write_text(draft / name, text)


@pytest.mark.parametrize("renames", range(6))
def test_old_and_new_files_are_never_mixed_wherever_a_swap_is_killed(tmp_path, renames):
    write_folder(folder := tmp_path / "out", "old", "abc")
    code = f"""
from neuromast.writing import replacing_folder, writing_as
rename, left = pathlib.Path.rename, iter(range({renames}))
pathlib.Path.rename = lambda *paths: os._exit(9) if next(left, None) is None else rename(*paths)
with writing_as("evaluate"), replacing_folder(pathlib.Path("out"), "abc") as draft:
    for name in "ab": (draft / name).write_text("new")
"""
    killed_while(code, tmp_path)
    assert len({file.read_text() for file in folder.glob("?")}) <= 1
    with writing_as("evaluate"):
        check_folder(folder, "abc")
    found = {name: (folder / name).read_text() for name in names(folder)}
    assert found in (dict.fromkeys("abc", "old"), dict.fromkeys("ab", "new"))


def test_a_folder_that_fails_does_not_appear_and_a_later_one_drops_stale_files(tmp_path):
    with pytest.raises(TypeError):
        write_folder(tmp_path / "out", None)
    assert names(tmp_path) == []
    write_folder(tmp_path / "out", "old", "abc")
    write_folder(tmp_path / "out", "new")
    assert names(tmp_path / "out") == ["a", "b"]


def export(bundle, force=False, rig_text="rig", files=()):
    with writing_as("export", force), staged(bundle, rig_text) as folder:
        for name in ("rig.toml", *files):
            (folder / name).write_text(rig_text)
        write_manifest(folder, {"format_version": 1, "default_method": "mle"})


@pytest.mark.parametrize("name", ["rig.toml", "models/lstm.json"])
def test_a_bundle_of_the_first_release_is_replaced_until_it_is_edited(name, tmp_path):
    export(shutil.copytree(FORMAT_1 / "bundle", tmp_path / "untouched"))
    bundle = shutil.copytree(FORMAT_1 / "bundle", tmp_path / "edited")
    load_bundle(bundle)
    (bundle / name).write_text("mine")
    with pytest.raises(NeuromastError, match=f"{name}: was changed.*--force"):
        export(bundle)
    assert (bundle / name).read_text() == "mine"
    export(bundle, force=True)
    assert names(bundle) == ["manifest.json", "rig.toml"]


def test_export_keeps_an_edited_manifest_and_a_file_whose_name_it_now_needs(tmp_path):
    export(bundle := tmp_path / "bundle")
    (bundle / "rig.toml").write_text("edited in place")
    export(bundle, rig_text="edited in place")
    (bundle / "report.html").write_text("mine")
    with pytest.raises(NeuromastError, match=r"report\.html: exists"):
        export(bundle, files=["report.html"])
    manifest = bundle / "manifest.json"
    manifest.write_text(manifest.read_text().replace("mle", "qm"))
    with pytest.raises(NeuromastError, match=r"manifest\.json: was changed"):
        export(bundle)


def test_export_leaves_the_users_entries_as_they_are(tmp_path):
    export(bundle := tmp_path / "bundle", files=["old.txt"])
    (bundle / ".git" / "refs").mkdir(parents=True)
    (bundle / "notes").write_text("mine")
    inodes = [path.stat().st_ino for path in (bundle, bundle / "notes")]
    export(bundle)
    assert names(bundle) == [".git", "manifest.json", "notes", "rig.toml"]
    assert (bundle / ".git" / "refs").is_dir()
    assert [path.stat().st_ino for path in (bundle, bundle / "notes")] == inodes


def test_a_failed_retraining_leaves_the_model_that_it_started_from(tmp_path):
    def save(model, effort):
        with writing_as("train"), store.replacing_model(model) as draft:
            store.save_model(draft, {"effort": effort}, weights={"bias": [effort]})
            if effort > 1:
                raise OSError(errno.ENOSPC, "No space left on device")

    save(model := tmp_path / "m", 1)
    before = {file.name: file.read_bytes() for file in model.iterdir()}
    with pytest.raises(NeuromastError, match="m: No space left"):
        save(model, 2)
    assert {file.name: file.read_bytes() for file in model.iterdir()} == before


def test_two_outputs_cannot_share_a_name(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rig.toml").write_text(preset_text("dipole"))
    assert main(["locate", "rig.toml", "in.npz", "-o", "z.png", "--plot", "./z.png"]) == 1
    assert "two outputs" in capsys.readouterr().err


def test_a_full_disk_is_named_though_a_library_then_fails_in_its_own_way(tmp_path):
    with pytest.raises(NeuromastError, match=r"a\.pdf: No space"), replacing(tmp_path / "a.pdf"):
        try:
            raise OSError(errno.ENOSPC, "No space left on device")
        finally:
            raise AttributeError("'Stream' object has no attribute 'pos'")
    assert not list(tmp_path.iterdir())
