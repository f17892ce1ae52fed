"""How every command writes a file or a folder: whole or not at all, never over a user's work.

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
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from neuromast.errors import NeuromastError

LEDGER = ".neuromast-written"
WORKSPACE_PREFIX = ".neuromast-draft-"
MAX_STALE_ENTRIES = 1000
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
    places = [file.resolve() for file in files]
    for file, place in zip(files, places, strict=True):
        if places.count(place) > 1:
            raise NeuromastError(f"{file}: is named for two outputs; give each its own name")
        if _in_workspace(place):
            continue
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
        if not _in_workspace(place := file.resolve()):
            _record(place.parent, draft)


def write_text(file: Path, text: str) -> None:
    with replacing(file) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace")


def check_folder(folder: Path, names: Sequence[str]) -> None:
    """Refuse now what `replacing_folder` would refuse."""
    if folder.exists() and not folder.is_dir():
        raise NeuromastError(f"{folder}: is a file; name a folder")
    _clear_abandoned(folder)
    check_replaceable(*(folder / name for name in names))


@contextmanager
def replacing_folder(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """An empty folder to write to. Its files arrive in `folder` together, if the rule allows it.

    `names` are all the files that the command can write there. Those that this run does not write
    are removed, so that no earlier result is taken for a new one.
    """

    def outdated(draft: Path) -> Sequence[str]:
        written = sorted(file.name for file in draft.iterdir())
        check_folder(folder, list({*names, *written}))
        for name in written:
            _record(folder if folder.exists() else draft, draft / name)
        return names

    check_folder(folder, names)
    with atomic_folder(folder, outdated) as draft:
        yield draft


@contextmanager
def atomic(file: Path) -> Iterator[Path]:
    """A path of the same name to write to, which replaces `file` if the block ends well.

    The rule is not applied, so this is for a command's private state, and for a caller that has
    checked for itself.
    """
    place = file.resolve()
    if _in_workspace(place):
        yield place
        return
    with _blaming(file), workspace(place.parent) as scratch:
        draft = scratch / place.name
        yield draft
        _finish(draft, place)
        draft.replace(place)


@contextmanager
def atomic_folder(folder: Path, outdated: Callable[[Path], Iterable[str]]) -> Iterator[Path]:
    """An empty folder to write to, whose files arrive in `folder` if the block ends well.

    `outdated` is then given the draft. It may refuse, or names further files to remove. Nothing
    else in `folder` is touched. All old files leave before any new one arrives, so the two are
    never seen together, and the next command that writes there completes a swap that was killed.
    """
    place = folder.resolve()
    home = place if place.exists() else place.parent
    with _blaming(folder), workspace(home) as scratch:
        inside, work = place.relative_to(home), scratch.parent
        draft = scratch / inside
        draft.mkdir(exist_ok=True)
        yield draft
        leaving = set(map(Path, outdated(draft)))
        for file in filter(Path.is_file, draft.rglob("*")):
            leaving.add(name := file.relative_to(draft))
            _finish(file, place / name)
        (work / "old").mkdir()
        for name in leaving:
            if (place / name).is_file() or (place / name).is_symlink():
                (work / "old" / inside / name).parent.mkdir(parents=True, exist_ok=True)
                (place / name).rename(work / "old" / inside / name)
        # After this, a swap that is cut short is completed. Before it, the swap is undone.
        (work / "old").rename(work / "replaced")
        _move_missing(scratch, home)
    for emptied in sorted({up for name in leaving for up in name.parents[:-1]}, reverse=True):
        with suppress(OSError):
            (place / emptied).rmdir()


@contextmanager
def _blaming(target: Path) -> Iterator[None]:
    """Report a failure in a draft, such as a full disk, under the name that the user gave."""
    try:
        yield
    except Exception as failure:
        # A library may fail again as it tidies up, as Matplotlib does with half a PDF.
        error: BaseException | None = failure
        while isinstance(error, Exception) and not isinstance(error, OSError | NeuromastError):
            error = error.__context__
        if not isinstance(error, OSError):
            raise
        if error.filename is not None and not _in_workspace(Path(str(error.filename))):
            raise
        raise NeuromastError(f"{target}: {error.strerror or error}; write it elsewhere") from None


def checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _record(folder: Path, file: Path) -> None:
    """Entries are appended, so that neither a parallel run nor a crash loses an earlier one."""
    if (command := _command.get()) is not None:
        entry = json.dumps([file.name, command, checksum(file)])
        # Where the ledger is another user's, the only cost is that the next run needs --force.
        with suppress(PermissionError), (folder / LEDGER).open("a") as ledger:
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
    _clear_abandoned(folder)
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


def _in_workspace(path: Path) -> bool:
    """A draft's own files need no further draft, and no ledger."""
    return WORKSPACE_PREFIX in str(path)


def _lock(stream: IO[bytes]) -> None:
    """Raises OSError if another holds the lock. Closing the file, or dying, releases it."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(stream.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _clear_abandoned(folder: Path) -> None:
    for work in folder.glob(f"{WORKSPACE_PREFIX}*/new"):
        with suppress(OSError):
            with (work.parent / "lock").open("rb+") as lock:
                _lock(lock)
            _clear(work.parent)


def _clear(work: Path) -> None:
    """Remove a workspace, after completing its swap or undoing one that had only begun."""
    _move_missing(work / ("new" if (work / "replaced").exists() else "old"), work.parent)
    shutil.rmtree(work, ignore_errors=True)


def _move_missing(source: Path, folder: Path) -> None:
    for entry in sorted(source.glob("*")):
        if not os.path.lexists(folder / entry.name):
            entry.rename(folder / entry.name)
        elif entry.is_dir():
            _move_missing(entry, folder / entry.name)


def _finish(draft: Path, place: Path) -> None:
    """Put a draft safely on the disk, with the permissions of the file that it replaces."""
    with draft.open("rb+") as stream:
        os.fsync(stream.fileno())
    if place.is_file():
        shutil.copymode(place, draft)
