"""Text as loggers and spreadsheets save it."""

import csv
import io
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import charset_normalizer

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings.columns import PREVIEW_ROWS
from neuromast.recordings.formats import Progress, cells, reading_as, unknown_format
from neuromast.recordings.formats.serial_log import SerialLog, is_serial_log, parse_lines
from neuromast.recordings.formats.text_table import HEAD_LINES, read_lines
from neuromast.recordings.grid import Readings
from neuromast.recordings.matching import ColumnsNotFound
from neuromast.recordings.schema import Schema
from neuromast.rig import Rig

BLOCK_CHARACTERS = 2**22
MAX_LINE = 2**20
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_CONTROL = re.compile("[\0-\x08\x0e-\x19]")


def read(file: Path, schema: Schema, progress: Progress) -> Iterator[Readings]:
    with reading_as(file, "a text table"):
        blocks = _blocks(file, schema, progress)
        first = next(blocks, [])
        if not any(map(str.strip, first)):
            raise NeuromastError(f"{file}: is empty; give a table with rows")
        blocks, head = chain([first], blocks), first[:HEAD_LINES]
        try:
            if schema.sampled and is_serial_log(head):
                enough = first[: HEAD_LINES + 4 * len(schema.required)]
                log = SerialLog(file, schema, parse_lines(enough))
                yield from map(log.read, map(parse_lines, blocks))
            else:
                yield from read_lines(file, schema, blocks)
        except ColumnsNotFound:
            if any(map(_CONTROL.search, head)):
                raise unknown_format(file) from None
            raise


def _blocks(file: Path, schema: Schema, progress: Progress) -> Iterator[list[str]]:
    size, above = file.stat().st_size, [""]
    with file.open("rb", buffering=2**14) as raw:
        guess = charset_normalizer.from_bytes(raw.peek(), cp_isolation=ENCODINGS).best()  # type: ignore[attr-defined]
        encoding = guess.encoding if guess and guess.encoding != "ascii" else "utf_8"
        with io.TextIOWrapper(raw, encoding, errors="replace") as stream:
            while text := stream.read(BLOCK_CHARACTERS).lstrip("\ufeff"):
                rest = stream.readline(MAX_LINE)
                if len(rest) == MAX_LINE:
                    if _CONTROL.search(text):
                        raise unknown_format(file)
                    raise NeuromastError(f"{file}: has an endless line; save one sample a row")
                *lines, unended = (text + rest).split("\n")
                above = (above + lines[-PREVIEW_ROWS:])[-PREVIEW_ROWS:]
                if unended and schema.sampled and _is_cut(unended, above):
                    logging.getLogger(__name__).warning("%s: left out a cut last line", file)
                elif unended:
                    lines.append(unended)
                yield lines
                progress(raw.tell() / max(size, 1))


def _is_cut(line: str, above: list[str]) -> bool:
    """Whether a line with no line end stops within a number, by how the lines above it end."""
    last, *others = (
        re.sub(r"\d", "0", re.split(r"[\s,;:|]", text[-80:].rstrip())[-1].lstrip("+-"))
        for text in (line, *filter(str.strip, above))
    )
    return last not in others and any(other.startswith(last) for other in others)


def write(file: Path, rig: Rig, names: Sequence[str], tables: Iterable[Array]) -> None:
    separator = "\t" if file.suffix.lower() == ".tsv" else ","
    line = separator.join(["%.13g", "%d", *["%.9g"] * (len(names) - 2)]) + "\n"
    with file.open("w", encoding="utf-8", newline="") as stream:
        header = csv.writer(stream, delimiter=separator, lineterminator="\n")
        header.writerow(map(cells.as_text, names))
        for table in tables:
            stream.write(line * len(table) % tuple(table.ravel().tolist()))
