"""Multichannel WAV and FLAC. Whole-number samples are read as a share of full scale."""

from collections.abc import Iterator
from pathlib import Path

import soundfile

from neuromast.recordings.clock import check_rate
from neuromast.recordings.columns import BLOCK_VALUES, Columns
from neuromast.recordings.formats import Progress, reading_as
from neuromast.recordings.grid import Readings
from neuromast.recordings.layout import Layout
from neuromast.recordings.schema import Schema


def read(file: Path, schema: Schema, progress: Progress) -> Iterator[Readings]:
    with reading_as(file, "a sound file"), soundfile.SoundFile(file) as sound:
        columns = Columns([""] * sound.channels, unnamed=range(sound.channels))
        layout = Layout(columns, schema, file)
        # The header holds a whole number of hertz.
        if abs(sound.samplerate - schema.rig.sample_rate) >= 1:
            check_rate(file, schema.rig, sound.samplerate)
        for block in sound.blocks(BLOCK_VALUES // sound.channels, always_2d=True):
            yield layout.split(block[:, layout.places])
            progress(sound.tell() / sound.frames)
