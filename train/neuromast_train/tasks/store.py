"""One file per finished task, stamped with the settings that made it."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from dask.tokenize import tokenize

from neuromast.arrays import Array
from neuromast.errors import NeuromastError, refuse_newer
from neuromast.recordings.formats import reading_as
from neuromast.rig import Rig
from neuromast.writing import atomic, forced
from neuromast_train.release import release

Result = dict[str, Array]
VERSION = 1
_STAMP, _VERSION, _RELEASE = "__settings__", "__version__", "__release__"


def digest(value: object) -> str:
    """A fingerprint of a task or its settings that is the same in every process."""
    return hashlib.sha256(repr(_plain(value)).encode()).hexdigest()


def _plain(value: Any) -> object:
    # Dask's own tokens may change with its release, which would orphan a half-finished study.
    if value is None or isinstance(value, str | bytes | int | float | range | np.generic | Path):
        return str(value)
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, partial):
        return _plain((value.func, value.args, value.keywords))
    if isinstance(value, Mapping):
        return sorted((str(key), _plain(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if is_dataclass(value) and not isinstance(value, type):
        # A rig is the same rig under another file name or with other comments.
        ignored = ("origin", "text") if isinstance(value, Rig) else ()
        names = [field.name for field in fields(value) if field.name not in ignored]
        return type(value).__name__, _plain({name: getattr(value, name) for name in names})
    name = getattr(value, "__qualname__", "<")
    return tokenize(value) if "<" in name or hasattr(value, "__self__") else name


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _file(self, key: str) -> Path:
        return self.folder / f"{quote(key, safe='+=,')}.npz"

    def load(self, key: str, settings: str) -> Result | None:
        """The saved result, if any. One that other settings or another release made is refused."""
        file = self._file(key)
        if not file.exists():
            return None
        try:
            with reading_as(file, "a result"), np.load(file) as saved:
                result = dict(saved)
        except NeuromastError as error:
            raise NeuromastError(f"{file}: is damaged; delete it to have it made again") from error
        refuse_newer(file, int(result.pop(_VERSION, VERSION)), VERSION)
        if str(result.pop(_RELEASE, "")) != release():
            if forced():
                return None
            raise NeuromastError(
                f"{file}: was computed by another release of Neuromast, and a study does not mix "
                "releases; choose another folder, or add --force to compute it all again"
            )
        if str(result.pop(_STAMP, "")) != settings:
            raise NeuromastError(
                f"{file}: holds a result of other settings; repeat the command that made it, "
                "or choose another folder"
            )
        return result

    def save(self, key: str, settings: str, result: Result) -> None:
        arrays: dict[str, Any] = {**result, _STAMP: settings, _VERSION: VERSION}
        arrays[_RELEASE] = release()
        with atomic(self._file(key)) as draft, draft.open("wb") as stream:
            np.savez(stream, **arrays)
