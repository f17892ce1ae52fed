"""Build a bundle beside its place, so that a failed export leaves the old one whole.

The rule of `neuromast.writing` holds here too. A bundle's manifest serves as its ledger, so the
rule follows the bundle wherever it is copied.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from neuromast.bundle import MANIFEST, RIG_FILE
from neuromast.errors import NeuromastError
from neuromast.writing import atomic, checksum, refuse_to_replace

OWN_CHECKSUM = "manifest_sha256"


@contextmanager
def staged(target: Path, rig_text: str | None = None) -> Iterator[Path]:
    """An empty folder that replaces `target` if the block ends well.

    Files that the user added to the old bundle are carried over. Its rig may have been edited if
    it now reads `rig_text`, because exporting that loses nothing.
    """
    with atomic(target) as new:
        _check_unchanged(target, rig_text)
        new.mkdir()
        yield new
        _check_unchanged(target, rig_text)
        if target.exists():
            _carry_over(target, new)


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    """Add the checksums of the folder's files and of the manifest itself, and write it."""
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    manifest["files"] = {file.relative_to(folder).as_posix(): checksum(file) for file in files}
    manifest[OWN_CHECKSUM] = _own_checksum(manifest)
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


def _own_checksum(manifest: dict[str, Any]) -> str:
    rest = {key: value for key, value in manifest.items() if key != OWN_CHECKSUM}
    return hashlib.sha256(json.dumps(rest).encode()).hexdigest()


def _old_manifest(folder: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["files"].get(RIG_FILE) and manifest["format_version"]:
            return manifest
    return None


def _check_unchanged(target: Path, rig_text: str | None) -> None:
    if target.exists() and not target.is_dir():
        raise NeuromastError(f"{target}: exists and is not a bundle; choose a new folder")
    if (manifest := _old_manifest(target)) is None:
        if target.exists() and any(target.iterdir()):
            refuse_to_replace(target, "exists and is not a bundle")
        return
    changed = [
        name
        for name, expected in manifest["files"].items()
        if (target / name).is_file() and checksum(target / name) != expected
    ]
    if RIG_FILE in changed and (target / RIG_FILE).read_text("utf-8", "replace") == rig_text:
        changed.remove(RIG_FILE)
    if manifest.get(OWN_CHECKSUM) not in (None, _own_checksum(manifest)):
        changed.append(MANIFEST)
    if changed:
        others = f", as was {', '.join(changed[1:])}" if changed[1:] else ""
        why = f"was changed after `neuromast export` wrote it{others}"
        refuse_to_replace(target / changed[0], why)


def _carry_over(old: Path, new: Path) -> None:
    ours = {*(_old_manifest(old) or {"files": ()})["files"], MANIFEST}
    for file in old.rglob("*"):
        name = file.relative_to(old)
        if name.as_posix() in ours or not (file.is_symlink() or file.is_file()):
            continue
        if os.path.lexists(new / name):
            refuse_to_replace(file, "exists already, and is not from `neuromast export`")
        else:
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, new / name, follow_symlinks=False)
