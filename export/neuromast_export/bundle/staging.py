"""Build a bundle beside its place, so that a failed export leaves the old one whole."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from neuromast.bundle import MANIFEST, RIG_FILE, SEARCH_TABLE
from neuromast.errors import NeuromastError


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """An empty folder that replaces `target` if the block ends well.

    Only a bundle is ever replaced, and files that the user put into it are carried over.
    """
    place = target.resolve()
    is_bundle = ((place / RIG_FILE).exists() and (place / SEARCH_TABLE).exists()) or _listed(place)
    if place.exists() and not is_bundle and (not place.is_dir() or any(place.iterdir())):
        raise NeuromastError(f"{target}: exists and is not a bundle; choose a new folder")
    place.parent.mkdir(parents=True, exist_ok=True)
    work = Path(tempfile.mkdtemp(prefix=f".{place.name}.", dir=place.parent))
    new, old = work / "new", work / "old"
    new.mkdir()
    try:
        yield new
        if place.exists():
            _carry_over(place, new)
            place.rename(old)
        new.rename(place)
    finally:
        if old.exists() and not place.exists():
            old.rename(place)
        shutil.rmtree(work)


def _listed(folder: Path) -> set[str]:
    """The files that an earlier export wrote here, as far as its manifest tells."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if RIG_FILE in manifest["files"] and manifest["format_version"]:
            return set(manifest["files"])
    return set()


def _carry_over(old: Path, new: Path) -> None:
    ours = _listed(old) | {MANIFEST}
    for file in old.rglob("*"):
        name = file.relative_to(old)
        foreign = name.as_posix() not in ours and not os.path.lexists(new / name)
        if foreign and (file.is_symlink() or file.is_file()):
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, new / name, follow_symlinks=False)
