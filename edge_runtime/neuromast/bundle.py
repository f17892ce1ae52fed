"""Open a bundle, after checking that it is whole."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from neuromast.errors import NeuromastError, refuse_newer
from neuromast.rig import Rig, load_rig
from neuromast.writing import checksum

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
RIG_FILE = "rig.toml"
SEARCH_TABLE = "search_table.npz"
SURROUNDINGS = "surroundings.npz"
_REMEDY = "copy the bundle again, or export it anew"


@dataclass(frozen=True)
class Bundle:
    """A verified bundle folder. `manifest` is the content of its manifest.json."""

    path: Path
    rig: Rig
    manifest: dict[str, Any]

    @property
    def methods(self) -> list[str]:
        """The names that a Locator takes with this bundle."""
        return list(self.manifest["methods"])

    @property
    def default_method(self) -> str:
        return self.manifest["default_method"]

    def with_one_source(self) -> "Bundle":
        return replace(self, rig=self.rig.with_one_source())


def load_bundle(path: str | os.PathLike[str]) -> Bundle:
    """Open the folder that `neuromast export` wrote, and verify each file's checksum.

    Raises:
        NeuromastError: If it is damaged, incomplete or too new. The message names the file.

    Example:
        >>> bundle = load_bundle("bundle")
        >>> "mle" in bundle.methods, bundle.rig.source.kind
        (True, 'moving')
    """
    folder = Path(path)
    manifest = _read_manifest(folder / MANIFEST)
    for name, expected in manifest["files"].items():
        file = folder / name
        if not file.is_file():
            raise NeuromastError(f"{file}: missing from the bundle; {_REMEDY}")
        if checksum(file) != expected:
            raise NeuromastError(
                f"{file}: damaged or edited, as its checksum differs from the manifest's; {_REMEDY}"
            )
    rig = load_rig(folder / RIG_FILE)
    if SURROUNDINGS in manifest["files"]:
        rig.solutions.load(folder / SURROUNDINGS)
    return Bundle(folder, rig, manifest)


def load_rig_or_bundle(path: str | os.PathLike[str]) -> Rig | Bundle:
    return load_bundle(path) if Path(path).is_dir() else load_rig(path)


def _read_manifest(file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise NeuromastError(f"{file}: missing, so this is no bundle; `neuromast export` makes one")
    try:
        manifest = json.loads(file.read_bytes())
        refuse_newer(file, manifest["format_version"], FORMAT_VERSION)
        sound = (
            RIG_FILE in manifest["files"]
            and (SEARCH_TABLE in manifest["files"] or "mle" not in manifest["methods"])
            and manifest["default_method"] in manifest["methods"]
        )
    except NeuromastError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError):
        sound = False
    if not sound:
        raise NeuromastError(f"{file}: damaged; {_REMEDY}")
    return manifest
