"""Recordings: tables of samples in files."""

from neuromast.recordings.reader import load_runs, read_recording
from neuromast.recordings.run import Run
from neuromast.recordings.writer import write_recording

__all__ = ["Run", "load_runs", "read_recording", "write_recording"]
