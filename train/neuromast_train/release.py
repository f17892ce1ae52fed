"""Tell one release from another, even between two commits with the same version number."""

import hashlib
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from pathlib import Path

TRAINING_PACKAGES = ("neuromast", "neuromast_train")


def source_digest(packages: Iterable[str], inputs: Iterable[bytes] = ()) -> str:
    """A checksum of these packages' files, and of any further inputs."""
    roots = (Path(import_module(name).__path__[0]) for name in packages)
    sources = [file.read_bytes() for root in roots for file in files_in(root)]
    return hashlib.sha256(b"\0".join([*inputs, *sources])).hexdigest()


@cache
def release() -> str:
    """The checksum of the code that simulates, trains and locates."""
    return source_digest(TRAINING_PACKAGES)


def files_in(folder: Path) -> list[Path]:
    """Its files at any depth, without hidden ones and Python's caches."""
    files = (file for file in folder.rglob("[!.]*") if file.parent.name != "__pycache__")
    return sorted(file for file in files if file.is_file())
