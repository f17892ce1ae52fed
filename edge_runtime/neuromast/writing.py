"""How every command writes a file: whole or not at all, and never over a user's work.

A command replaces a file only if the same command wrote it and nobody has changed it since, or if
it is given `--force`. It knows its files by their checksums, which a hidden ledger in each folder
holds. Outside a command, a Python function replaces the file that it is told to write.
"""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from neuromast.errors import NeuromastError

LEDGER = ".neuromast-written"
WORKSPACE_PREFIX = ".neuromast-draft-"
MAX_STALE_ENTRIES = 1000
ONE_RUN_SECONDS = 30.0
"""Files that a command writes as it ends are no further apart in time than this."""
_command: ContextVar[str | None] = ContextVar("command", default=None)
_force: ContextVar[bool] = ContextVar("force", default=False)


@contextmanager
def writing_as(command: str, force: bool = False) -> Iterator[None]:
    """Apply the rule to all that is written in this block."""
    tokens = _command.set(command), _force.set(force)
    try:
        yield
    finally:
        _command.reset(tokens[0])
        _force.reset(tokens[1])


def forced() -> bool:
    """Whether the running command was given `--force`."""
    return _force.get()


def refuse_to_replace(path: Path, why: str) -> None:
    """Stop the command, unless it was given `--force`."""
    if not forced():
        raise NeuromastError(f"{path}: {why}; choose another name, or add --force to replace it")


def check_replaceable(*files: Path) -> None:
    """Refuse now what `replacing` would refuse, so that no long job is run for nothing."""
    command = _command.get()
    for file in files:
        place = file.resolve()
        if place.exists() and not place.is_file():
            raise NeuromastError(f"{file}: is not a file; choose another name")
        if command is None or forced() or not place.exists() or not place.stat().st_size:
            continue
        entries = _read_ledger(place.parent)
        known = [digest for *origin, digest in entries if origin == [place.name, command]]
        if not known:
            refuse_to_replace(file, f"exists already, and is not from `neuromast {command}`")
        elif checksum(place) not in known:
            refuse_to_replace(file, f"was changed after `neuromast {command}` wrote it")


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `file` if the rule allows it."""
    check_replaceable(file)
    with atomic(file) as draft:
        yield draft
        # The user may have saved the file while the draft was being written.
        check_replaceable(file)
        _record(file.resolve(), draft)


def write_text(file: Path, text: str) -> None:
    with replacing(file) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """A path at which to make a file or a folder, which replaces `target` if the block ends well.

    It has the target's name. The rule is not applied, so this is for a command's private state, and
    for a caller that has checked for itself.
    """
    place = target.resolve()
    try:
        with workspace(place.parent) as scratch:
            draft, old = scratch / place.name, scratch.with_name("old")
            yield draft
            for file in draft.rglob("*") if draft.is_dir() else [draft]:
                _sync(file)
            if place.exists():
                shutil.copymode(place, draft)
            if place.is_dir() and draft.is_dir():
                old.mkdir()
                place.rename(old / place.name)
            draft.replace(place)
    except OSError as error:
        if error.filename is not None and WORKSPACE_PREFIX not in str(error.filename):
            raise
        raise NeuromastError(f"{target}: {error.strerror or error}; write it elsewhere") from None


def adopt(files: Sequence[Path], last: Sequence[Path]) -> None:
    """Take over a folder of this command's files that has no ledger, as older releases left it.

    The files in `last` were written as that run ended, so a file that is clearly newer than one of
    them has been changed since.
    """
    if all(file.is_file() for file in last) and not (last[0].parent / LEDGER).exists():
        end = min(file.stat().st_mtime for file in last) + ONE_RUN_SECONDS
        for file in files:
            if file.is_file() and file.stat().st_mtime <= end:
                _record(file.resolve(), file)


def checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _record(place: Path, content: Path) -> None:
    """Entries are appended, so that neither a parallel run nor a crash loses an earlier one."""
    # A draft that is written inside another draft is recorded by the outer one.
    if (command := _command.get()) is not None and WORKSPACE_PREFIX not in str(place):
        entry = json.dumps([place.name, command, checksum(content)])
        # Where the ledger is another user's, the only cost is that the next run needs --force.
        with suppress(PermissionError), (place.parent / LEDGER).open("a") as ledger:
            ledger.write(entry + "\n")


def _read_ledger(folder: Path) -> list[list[str]]:
    entries = []
    with suppress(OSError):
        for line in (folder / LEDGER).read_bytes().splitlines():
            with suppress(ValueError, TypeError):
                name, command, digest = map(str, json.loads(line))
                entries.append([name, command, digest])
    latest = {entry[0]: entry for entry in entries}
    if len(entries) > len(latest) + MAX_STALE_ENTRIES:
        with suppress(NeuromastError), atomic(folder / LEDGER) as draft:
            draft.write_text("".join(json.dumps(entry) + "\n" for entry in latest.values()))
    return entries


@contextmanager
def workspace(folder: Path) -> Iterator[Path]:
    """A temporary folder, hidden in `folder`, after clearing any that a killed run left there.

    It is locked while in use, which is how an abandoned one is told from a parallel run's.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for work in folder.glob(f"{WORKSPACE_PREFIX}*/new"):
        with suppress(OSError):
            with (work.parent / "lock").open("rb+") as lock:
                _lock(lock)
            _clear(work.parent)
    work = Path(tempfile.mkdtemp(prefix=WORKSPACE_PREFIX, dir=folder))
    try:
        with (work / "lock").open("wb") as lock:
            # On a file system without locks no workspace is ever taken for abandoned.
            with suppress(OSError):
                _lock(lock)
            (work / "new").mkdir()
            yield work / "new"
    finally:
        _clear(work)


def _lock(stream: IO[bytes]) -> None:
    """Raises OSError if another holds the lock. Closing the file, or dying, releases it."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(stream.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _clear(work: Path) -> None:
    """Remove a workspace, but first put back a folder whose replacement never arrived."""
    for old in work.glob("old/*"):
        if not (work.parent / old.name).exists():
            old.rename(work.parent / old.name)
    shutil.rmtree(work, ignore_errors=True)


def _sync(file: Path) -> None:
    if file.is_file() and not file.is_symlink() and os.access(file, os.W_OK):
        with file.open("rb+") as stream:
            os.fsync(stream.fileno())
