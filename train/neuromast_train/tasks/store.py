"""One file per finished task, stamped with the settings that made it."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from dask.tokenize import tokenize

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings.formats import reading_as
from neuromast.rig import Rig

Result = dict[str, Array]
VERSION = 1
_STAMP, _VERSION = "__settings__", "__version__"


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


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """A draft that takes the place of `file` only once it is whole and on disk."""
    draft = file.with_name(f".{file.name}.{os.getpid()}.partial")
    try:
        yield draft
        with draft.open("rb+") as stream:
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _file(self, key: str) -> Path:
        return self.folder / f"{quote(key, safe='+=,')}.npz"

    def load(self, key: str, settings: str) -> Result | None:
        """The saved result, if any. One that other settings made is refused."""
        file = self._file(key)
        if not file.exists():
            return None
        try:
            with reading_as(file, "a result"), np.load(file) as saved:
                result = dict(saved)
        except NeuromastError as error:
            raise NeuromastError(f"{file}: is damaged; delete it to have it made again") from error
        if result.pop(_VERSION, VERSION) > VERSION:
            raise NeuromastError(f"{file}: was written by a newer Neuromast; upgrade this one")
        if str(result.pop(_STAMP, "")) != settings:
            raise NeuromastError(
                f"{file}: holds a result of other settings; repeat the command that made it, "
                "or choose another folder"
            )
        return result

    def save(self, key: str, settings: str, result: Result) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        arrays: dict[str, Any] = {**result, _STAMP: settings, _VERSION: VERSION}
        with replacing(self._file(key)) as draft, draft.open("wb") as stream:
            np.savez(stream, **arrays)
