"""Build a bundle as a draft, so that a failed export leaves the old one whole.

The rule of `neuromast.writing` holds here too. A bundle's manifest serves as its ledger, so the
rule follows the bundle wherever it is copied.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from neuromast.bundle import MANIFEST, RIG_FILE
from neuromast.errors import NeuromastError
from neuromast.writing import WORKSPACE_PREFIX, atomic_folder, checksum, refuse_to_replace

OWN_CHECKSUM = "manifest_sha256"


@contextmanager
def staged(target: Path, rig_text: str | None = None) -> Iterator[Path]:
    """An empty folder whose files replace the bundle at `target` if the block ends well.

    What the user added to the old bundle is left untouched. Its rig may have been edited if it
    now reads `rig_text`, because exporting that loses nothing.
    """

    def outdated(draft: Path) -> set[str]:
        _check_unchanged(target, rig_text)
        listed = {*(_old_manifest(target) or {"files": ()})["files"], MANIFEST}
        # A manifest can be edited, so only files that lie in the bundle count as its own.
        ours = {name for name in listed if (target / name).resolve().is_relative_to(home)}
        for name in (file.relative_to(draft) for file in draft.rglob("*") if file.is_file()):
            if (target / name).is_dir():
                raise NeuromastError(f"{target / name}: is a folder; move it out of the bundle")
            if name.as_posix() not in ours and os.path.lexists(target / name):
                why = "exists already, and is not from `neuromast export`"
                refuse_to_replace(target / name, why)
        return ours

    home = target.resolve()
    if target.exists() and not target.is_dir():
        raise NeuromastError(f"{target}: exists and is not a bundle; choose a new folder")
    with atomic_folder(target, outdated) as draft:
        _check_unchanged(target, rig_text)
        yield draft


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
    if (manifest := _old_manifest(target)) is None:
        if target.exists() and any(
            not entry.name.startswith(WORKSPACE_PREFIX) for entry in target.iterdir()
        ):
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
