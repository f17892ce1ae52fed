"""`neuromast locate` on each file format, short and long, and against `numpy.loadtxt`."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from neuromast.recordings import write_recording
from neuromast.rig import load_preset
from neuromast_train.simulator.vibrating import vibrating_run

SUFFIXES = ("csv", "npz", "mat", "tdms", "mcap")
LOADTXT = "import numpy, sys; numpy.loadtxt(sys.argv[1], delimiter=',', skiprows=1)"
# A child's peak memory starts at its parent's, so a small process stands between.
MEASURE = """
import os, resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True,
               env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def cost(*words: str | Path) -> tuple[float, float]:
    """CPU seconds and peak megabytes of a whole Python process."""
    command = [sys.executable, "-c", MEASURE, sys.executable, *words]
    seconds, size = subprocess.run(command, capture_output=True, check=True).stdout.split()
    return float(seconds), float(size) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, nargs="+", default=[1, 300])
    parser.add_argument("--formats", nargs="+", default=SUFFIXES)
    args = parser.parse_args()
    rig, state = load_preset("dipole"), np.array([0.05, 0.12, 0.0, 1.0])
    # More distinct seconds than a compressor can remember.
    rng = np.random.default_rng()
    loop = [vibrating_run(rig, state, round(rig.sample_rate), rng) for _ in range(16)]
    print("format   seconds   file MB    CPU s   peak MB")
    with tempfile.TemporaryDirectory() as folder:
        rig_file = Path(folder, "rig.toml")
        rig_file.write_text(rig.text)
        for seconds in args.seconds:
            for suffix in args.formats:
                file = Path(folder, f"recording.{suffix}")
                write_recording(file, rig, ((0, loop[k % len(loop)]) for k in range(seconds)))
                cpu, peak = cost("-m", "neuromast", "locate", rig_file, file)
                line = (
                    f"{suffix:6}{seconds:10}{file.stat().st_size / 1e6:10.1f}{cpu:9.2f}{peak:10.0f}"
                )
                if suffix == "csv":
                    line += f"   {cpu / cost('-c', LOADTXT, file)[0]:.2f}× numpy.loadtxt"
                print(line, flush=True)
                file.unlink()


if __name__ == "__main__":
    main()
