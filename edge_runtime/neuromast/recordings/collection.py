"""The recordings that a command is given: files and folders, each with its row of a sheet."""

import logging
import os
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from neuromast.errors import NeuromastError
from neuromast.recordings.columns import listed, natural_order
from neuromast.recordings.formats import MODULES
from neuromast.recordings.pieces import Piece
from neuromast.recordings.reader import Recording, read_recording
from neuromast.recordings.sheet import read_sheet
from neuromast.rig import Rig

log = logging.getLogger(__name__)
Parts = tuple[str, ...]


def find_recordings(
    paths: Iterable[str | os.PathLike[str]],
    rig: Rig,
    truth: str | os.PathLike[str] | None = None,
    need_truth: bool = True,
    ignore: Container[Path] = (),
) -> list[Recording]:
    """These files, and the recordings in these folders, with their truth from the sheet `truth`.

    A row with no file is named in a warning. So is a file with neither a row nor truth of its own.
    With `need_truth`, such a file is left out if it was found in a folder, and refused otherwise.
    `ignore` holds the resolved paths of files that the command itself writes.
    """
    sheet = None if truth is None else Path(truth)
    files: dict[Path, Path] = {}
    in_folders: set[Path] = set()
    for path in map(Path, paths):
        if not path.exists():
            raise NeuromastError(f"{path}: no such file; give a recording")
        found = _in_folder(path, ignore) if path.is_dir() else [path]
        in_folders.update(found if path.is_dir() else ())
        files |= {place: file for file in found if (place := file.resolve()) not in files}
    if sheet is None:
        return [Recording(file) for file in files.values()]

    tracks = read_sheet(sheet, rig)
    # A pattern such as *.csv takes in the sheet too.
    files.pop(sheet.resolve(), None)
    if not files:
        raise NeuromastError(f"{sheet}: is a truth sheet; give its recordings too")
    rows = _match(list(files.values()), list(tracks), sheet)
    spare = sorted(tracks.keys() - rows.values())
    spare_text = f"no recording was given for the rows {listed(spare)}"
    bare = [f for f in files.values() if f not in rows and not _has_truth(f, rig, f in in_folders)]
    if not rows or (need_truth and not in_folders.issuperset(bare)):
        raise NeuromastError(
            f"{sheet}: has no row for {listed([str(file) for file in bare or files.values()])}"
            + f", and {spare_text}" * bool(spare)
            + "; give each recording a row, with no position for quiet water"
        )
    if spare:
        log.warning("%s: %s", sheet, spare_text)
    if bare:
        outcome = "left out" if need_truth else "read without truth"
        log.warning("%s: has no row for %s, so %s", sheet, listed(list(map(str, bare))), outcome)
    left_out = set(bare if need_truth else ())
    return [
        Recording(file, tracks[rows[file]] if file in rows else None)
        for file in files.values()
        if file not in left_out
    ]


def _in_folder(folder: Path, ignore: Container[Path]) -> list[Path]:
    # Excel keeps a lock file ~$NAME beside an open workbook.
    files = [
        file
        for file in folder.iterdir()
        if file.suffix.lower() in MODULES and file.is_file() and file.name[0] not in ".~"
    ]
    if not (files := [file for file in files if file.resolve() not in ignore]):
        raise NeuromastError(f"{folder}: holds no recording; give files, or a folder of them")
    return sorted(files, key=lambda file: natural_order(file.name))


def _has_truth(file: Path, rig: Rig, in_folder: bool) -> bool:
    """A folder may hold notes and other files that are no recordings."""
    with suppress(*[NeuromastError] * in_folder):
        pieces = (event for event in read_recording(file, rig) if isinstance(event, Piece))
        return (piece := next(pieces)).truth is not None or piece.own_velocity is not None
    return False


def _match(files: Sequence[Path], names: Sequence[str], sheet: Path) -> dict[Path, str]:
    """The name in the sheet of each file that has one."""
    places = {file.resolve(): file for file in files}
    endings: dict[Parts, list[Path]] = {}
    for file in files:
        for key in _endings(file):
            endings.setdefault(key, []).append(file)
    rows: dict[Path, str] = {}
    for name in names:
        path = PureWindowsPath(name)
        parts = tuple(_plain(part) for part in path.parts[bool(path.anchor) :] if part != "..")
        # A whole path from another computer can only agree at its end.
        keys = [parts[k:] for k in range(len(parts) if path.anchor else 1)]
        found = next((endings[key] for key in keys if key in endings), [])
        if beside := places.get((sheet.parent / path.as_posix()).resolve()):
            found = [beside]
        if len(found) > 1:
            raise NeuromastError(
                f"{sheet}: {name!r} could be any of {listed(list(map(str, found)))}; write it "
                "with its folder and suffix"
            )
        if found and rows.setdefault(found[0], name) != name:
            raise NeuromastError(
                f"{sheet}: {rows[found[0]]!r} and {name!r} both stand for {found[0]}; keep one"
            )
    return rows


def _endings(file: Path) -> Iterator[Parts]:
    """The ways to write a file: with any of its folders, and with or without its suffix."""
    folders = tuple(map(_plain, Path(os.path.normpath(file.absolute())).parent.parts))
    for name in {_plain(file.name), _plain(file.stem)}:
        yield from ((*folders[k:], name) for k in range(1, len(folders) + 1))


def _plain(name: str) -> str:
    """A spreadsheet turns 007 into 7."""
    return name.lstrip("0") or "0" if name.isdigit() else name.casefold()
