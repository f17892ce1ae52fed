"""CSV and TSV as loggers and spreadsheets save them."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import charset_normalizer

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.recordings.columns import Rows
from neuromast.recordings.formats import Progress, cells, reading_as
from neuromast.recordings.formats.text_table import TextTable
from neuromast.rig import Rig

BLOCK_CHARACTERS = 2**21
MAX_LINE = 2**20
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def read(file: Path, rig: Rig, progress: Progress) -> Iterator[Rows]:
    size = file.stat().st_size
    with reading_as(file, "a text table"), file.open("rb", buffering=2**14) as raw:
        guess = charset_normalizer.from_bytes(raw.peek(), cp_isolation=ENCODINGS).best()  # type: ignore[attr-defined]
        encoding = guess.encoding if guess and guess.encoding != "ascii" else "utf_8"
        with io.TextIOWrapper(raw, encoding, errors="replace") as stream:
            table = None
            while text := stream.read(BLOCK_CHARACTERS):
                rest = stream.readline(MAX_LINE)
                if len(rest) == MAX_LINE:
                    raise NeuromastError(f"{file}: has an endless line; save one sample a row")
                text += rest
                if table is None:
                    table = TextTable(file, rig, text.lstrip("\ufeff"))
                    text = table.body
                yield table.layout.split(table.parse(text))
                if size:
                    progress(raw.tell() / size)
    if table is None:
        raise NeuromastError(f"{file}: is empty; give a recording")


def write(file: Path, rig: Rig, names: Sequence[str], tables: Iterable[Array]) -> None:
    separator = "\t" if file.suffix.lower() == ".tsv" else ","
    line = separator.join(["%.13g", "%d", *["%.9g"] * (len(names) - 2)]) + "\n"
    with file.open("w", encoding="utf-8", newline="") as stream:
        header = csv.writer(stream, delimiter=separator, lineterminator="\n")
        header.writerow(map(cells.as_text, names))
        for table in tables:
            stream.write(line * len(table) % tuple(table.ravel().tolist()))
