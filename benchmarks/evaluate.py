"""`neuromast evaluate` on a folder of simulated recordings and a sheet: its time and its memory."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from neuromast.recordings import Run, write_recording
from neuromast.rig import Rig, load_preset
from neuromast_train.simulator.vibrating import random_states, vibrating_run

DISTINCT = 50
"""The other files are links to these, which saves gigabytes and no reading."""


def write_folder(rig: Rig, home: Path, suffix: str, files: int, seconds: float) -> None:
    """A .txt file has no header. The others are as `neuromast simulate` writes them."""
    rng, rows = np.random.default_rng(), ["file,source_x,source_y,source_azimuth"]
    states = random_states(rig, DISTINCT, rng)
    (home / "day").mkdir()
    for number in range(files):
        file, state = home / "day" / f"{number}.{suffix}", states[number % DISTINCT]
        rows.append(f"{file.name},{state[0]},{state[1]},{state[3]}")
        if number >= DISTINCT:
            os.link(file.with_stem(str(number % DISTINCT)), file)
            continue
        samples = vibrating_run(rig, state, round(seconds * rig.sample_rate), rng).samples
        if suffix == "txt":
            np.savetxt(file, samples, "%.6e", "\t")
        else:
            write_recording(file, rig, [(0, Run(samples))])
    (home / "sheet.csv").write_text("\n".join(rows) + "\n")
    (home / "rig.toml").write_text(rig.text)


def measure(home: Path, methods: str) -> tuple[float, float, float]:
    """Seconds on the clock and of CPU, and the peak of all its processes' resident megabytes."""
    words = f"evaluate rig.toml day --truth sheet.csv --method {methods} -o report".split()
    began, used, peak = time.monotonic(), sum(os.times()[2:4]), 0
    with subprocess.Popen([sys.executable, "-m", "neuromast", *words], cwd=home) as command:
        process = psutil.Process(command.pid)
        while command.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children()]))
            time.sleep(0.1)
    if command.returncode:
        raise SystemExit(command.returncode)
    return time.monotonic() - began, sum(os.times()[2:4]) - used, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=10.0)
    parser.add_argument("--formats", nargs="+", default=["txt", "csv", "npz"])
    parser.add_argument("--method", default="mle")
    args = parser.parse_args()
    for suffix in args.formats:
        with tempfile.TemporaryDirectory() as folder:
            write_folder(load_preset("dipole"), Path(folder), suffix, args.files, args.seconds)
            clock, cpu, peak = measure(Path(folder), args.method)
        print(f"{args.files:,} .{suffix} files: {clock:.1f} s, {cpu:.1f} s of CPU, {peak:.0f} MB")


if __name__ == "__main__":
    main()
