"""One module per file format, each with `read(file, rig, progress)` and `write`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

from neuromast.errors import NeuromastError

Progress = Callable[[float], None]
MODULES = {
    ".csv": "delimited",
    ".tsv": "delimited",
    ".npz": "npz",
    ".mat": "matlab",
    ".tdms": "tdms",
    ".mcap": "mcap_log",
}
_NOT_TEXT = (".xls", ".xlsx", ".ods", ".npy", ".h5", ".hdf5", ".parquet", ".gz", ".zip", ".db3")


def format_of(file: Path, reading: bool) -> ModuleType:
    """The module for this suffix. Loggers call their text files anything, so the rest is text."""
    suffix = file.suffix.lower()
    if suffix not in MODULES and (not reading or suffix in _NOT_TEXT):
        raise NeuromastError(f"{file}: is not a recording's name; use {', '.join(MODULES)}")
    return import_module(f"{__name__}.{MODULES.get(suffix, 'delimited')}")


@contextmanager
def reading_as(file: Path, kind: str) -> Iterator[None]:
    """Turn whatever a library raises for a damaged file into one message."""
    try:
        yield
    except (NeuromastError, ModuleNotFoundError, PermissionError):
        raise
    except Exception as error:
        cause = str(error) or type(error).__name__
        raise NeuromastError(
            f"{file}: cannot be read as {kind} ({cause}); check its suffix, or save it again"
        ) from error
