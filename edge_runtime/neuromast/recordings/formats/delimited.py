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
from neuromast.recordings.formats import Progress, cells, reading_as, unknown_format
from neuromast.recordings.formats.serial_log import Line, SerialLog, is_serial_log
from neuromast.recordings.formats.text_table import HEAD_LINES, head_of, read_table
from neuromast.recordings.grid import Readings
from neuromast.recordings.matching import ColumnsNotFound
from neuromast.recordings.schema import Schema
from neuromast.rig import Rig

BLOCK_CHARACTERS = 2**22
MAX_LINE = 2**20
TAIL_CHARACTERS = 2**16
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_QUOTED = re.compile(r'(?<![^,;\t\n])"(?:[^"]|"")*+"(?![^,;\t\n])')
_CONTROL = re.compile("[\0-\x08\x0e-\x19]")


def read(file: Path, schema: Schema, progress: Progress) -> Iterator[Readings]:
    with reading_as(file, "a text table"):
        blocks = _blocks(file, schema, progress)
        first = next(blocks, "")
        if not first or first.isspace():
            raise NeuromastError(f"{file}: is empty; give a table with rows")
        blocks, head = chain([first], blocks), head_of(first)
        try:
            if schema.sampled and is_serial_log(head):
                enough = head_of(first, HEAD_LINES + 4 * len(schema.required))
                log = SerialLog(file, schema, [Line.of(line) for line in enough if line.strip()])
                yield from map(log.read, blocks)
            else:
                yield from read_table(file, schema, blocks)
        except ColumnsNotFound:
            if any(map(_CONTROL.search, head)):
                raise unknown_format(file) from None
            raise


def _blocks(file: Path, schema: Schema, progress: Progress) -> Iterator[str]:
    """Whole lines, with no line end after the last."""
    size, above = file.stat().st_size, ""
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
                text += rest
                above = (above + text[-TAIL_CHARACTERS:])[-TAIL_CHARACTERS:]
                if text[-1] == "\n":
                    text = text[:-1]
                elif schema.sampled and _ends_cut(above):
                    logging.getLogger(__name__).warning("%s: left out a cut last line", file)
                    text = text.rpartition("\n")[0]
                # A sheet's notes may have line breaks in their cells.
                yield text if schema.sampled else _QUOTED.sub(_in_one_line, text)
                progress(raw.tell() / max(size, 1))


def _in_one_line(cell: re.Match[str]) -> str:
    return cell[0].replace("\n", " ")


def _ends_cut(tail: str) -> bool:
    """Whether a last line with no line end stops within a number, by how the lines above it end."""
    *above, line = tail.split("\n")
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
