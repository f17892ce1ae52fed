"""Recordings: tables of samples in files."""

from neuromast.recordings.collection import find_recordings
from neuromast.recordings.reader import Recording, load_runs, read_recording
from neuromast.recordings.run import Run
from neuromast.recordings.writer import write_recording

__all__ = ["Recording", "Run", "find_recordings", "load_runs", "read_recording", "write_recording"]
