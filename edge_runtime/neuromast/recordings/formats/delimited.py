"""Text as loggers and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import charset_normalizer

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings.columns import PREVIEW_ROWS
from neuromast.recordings.formats import Progress, cells, monitor, reading_as, unknown_format
from neuromast.recordings.formats.header import MAX_TITLE_LINES
from neuromast.recordings.formats.text_table import read_blocks
from neuromast.recordings.layout import Rows
from neuromast.recordings.matching import ColumnsNotFound
from neuromast.recordings.schema import Schema
from neuromast.rig import Rig

BLOCK_CHARACTERS = 2**20
MAX_LINE = 2**20
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_CONTROL = re.compile("[\0-\x08\x0e-\x19]")
_SEGMENT_HEADER = re.compile(r"\n(?:[A-Za-z*][^\n]*|[\t,]+(?=\n))")


def read(file: Path, schema: Schema, progress: Progress) -> Iterator[Rows]:
    with reading_as(file, "a text table"):
        blocks = _blocks(file, progress)
        first = next(blocks, "").lstrip("\ufeff")
        if not first.strip():
            raise NeuromastError(f"{file}: is empty; give a table with rows")
        head = first[: 2**18].split("\n", MAX_TITLE_LINES + PREVIEW_ROWS)[:-1]
        try:
            if first.startswith("LabVIEW Measurement"):
                yield from read_blocks(file, schema, _joined_segments(first, blocks))
            elif schema.sampled and monitor.is_monitor_log(head):
                yield from monitor.read(file, schema, chain([first], blocks))
            else:
                yield from read_blocks(file, schema, chain([first], blocks))
        except ColumnsNotFound:
            if _CONTROL.search(first):
                raise unknown_format(file) from None
            raise


def _blocks(file: Path, progress: Progress) -> Iterator[str]:
    """Each block but the last ends with a line end."""
    size = file.stat().st_size
    with file.open("rb", buffering=2**14) as raw:
        guess = charset_normalizer.from_bytes(raw.peek(), cp_isolation=ENCODINGS).best()  # type: ignore[attr-defined]
        encoding = guess.encoding if guess and guess.encoding != "ascii" else "utf_8"
        with io.TextIOWrapper(raw, encoding, errors="replace") as stream:
            while text := stream.read(BLOCK_CHARACTERS):
                rest = stream.readline(MAX_LINE)
                if len(rest) == MAX_LINE:
                    if _CONTROL.search(text):
                        raise unknown_format(file)
                    raise NeuromastError(f"{file}: has an endless line; save one sample a row")
                yield text + rest
                if size:
                    progress(raw.tell() / size)


def _joined_segments(first: str, blocks: Iterable[str]) -> Iterator[str]:
    """LabVIEW may repeat its header before each segment. Those lines are left blank."""
    rows = first.find("\n", first.find("\nX_Value") + 1)
    yield first[:rows] + _SEGMENT_HEADER.sub("\n", first[rows:])
    for text in blocks:
        yield _SEGMENT_HEADER.sub("\n", "\n" + text)[1:]


def write(file: Path, rig: Rig, names: Sequence[str], tables: Iterable[Array]) -> None:
    separator = "\t" if file.suffix.lower() == ".tsv" else ","
    line = separator.join(["%.13g", "%d", *["%.9g"] * (len(names) - 2)]) + "\n"
    with file.open("w", encoding="utf-8", newline="") as stream:
        header = csv.writer(stream, delimiter=separator, lineterminator="\n")
        header.writerow(map(cells.as_text, names))
        for table in tables:
            stream.write(line * len(table) % tuple(table.ravel().tolist()))
