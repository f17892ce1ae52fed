"""The one exception that users are meant to read."""

from pathlib import Path


class NeuromastError(ValueError):
    """Bad input. The message names the file, the place in it, and what to do."""


def refuse_newer(file: Path, version: int, newest: int) -> None:
    """Refuse a stored file whose format version is above the newest that this release reads."""
    if version > newest:
        raise NeuromastError(
            f"{file}: has format version {version}, which is newer than this release's {newest}; "
            "upgrade neuromast"
        )
