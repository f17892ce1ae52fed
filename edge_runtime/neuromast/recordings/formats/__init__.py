"""One module per file format, each with `read(file, schema, progress)` and some with `write`."""

import errno
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from neuromast.errors import NeuromastError
from neuromast.recordings.schema import Schema

Progress = Callable[[float], None]
MODULES = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat", ".log", ".lvm"), "delimited"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook"),
    **dict.fromkeys((".npz", ".npy"), "npz"),
    ".mat": "matlab",
    **dict.fromkeys((".h5", ".hdf5"), "hdf5"),
    ".tdms": "tdms",
    **dict.fromkeys((".wav", ".flac"), "wav"),
    ".mcap": "mcap_log",
    **dict.fromkeys((".db3", ".bag"), "bag"),
}
WRITTEN = (".csv", ".tsv", ".npz", ".mat", ".tdms", ".mcap")


def format_of(file: Path, reading: bool) -> ModuleType:
    """The module for this suffix. Loggers call their text files anything, so the rest is text."""
    suffix = file.suffix.lower()
    if not reading and suffix not in WRITTEN:
        raise NeuromastError(f"{file}: is not a recording's name; use {', '.join(WRITTEN)}")
    return import_module(f"{__name__}.{MODULES.get(suffix, 'delimited')}")


def open_table(
    file: Path, schema: Schema, what: str, progress: Progress = lambda share: None
) -> Iterator[Any]:
    """Blocks of Readings or, from a log that knows its sample indices, Pieces and Outages."""
    if file.is_dir():
        raise NeuromastError(f"{file}: is a folder; give {what}")
    if not file.exists():
        raise NeuromastError(f"{file}: no such file; give {what}")
    if not schema.sampled and MODULES.get(file.suffix.lower()) in ("mcap_log", "bag"):
        raise NeuromastError(f"{file}: is a log of samples; give the truth as a table")
    return format_of(file, reading=True).read(file, schema, progress)


def unknown_format(file: Path) -> NeuromastError:
    binary = [suffix for suffix, module in MODULES.items() if module != "delimited"]
    return NeuromastError(
        f"{file}: is in no format that can be read; save it as a text table (.csv, .tsv, .txt, "
        f".lvm) or as {', '.join(binary)}"
    )


@contextmanager
def reading_as(file: Path, kind: str) -> Iterator[None]:
    """Turn whatever a library raises for a damaged file into one message."""
    try:
        yield
    except (NeuromastError, ModuleNotFoundError, PermissionError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise NeuromastError(
                f"{tempfile.gettempdir()}: is too full to unpack {file}; make room, or set TMPDIR"
            ) from None
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise NeuromastError(
            f"{file}: cannot be read as {kind} ({cause}); check its suffix, or save it again"
        ) from error
