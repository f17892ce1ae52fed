"""`neuromast locate` on each file format, short and long, and against `numpy.loadtxt`."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import soundfile

from neuromast.arrays import Array
from neuromast.recordings import write_recording
from neuromast.rig import Rig, load_preset
from neuromast_train.simulator.vibrating import vibrating_run

SUFFIXES = ("csv", "npz", "mat", "tdms", "mcap")
LAB_SUFFIXES = ("txt", "log", "labels", "lvm", "h5", "npy", "wav", "xlsx")
MOST_EXCEL_SECONDS = 30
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


def write_as_a_lab(file: Path, rig: Rig, samples: Array) -> None:
    """Text with no header, a serial monitor's log with stamps or labels, or a bare matrix."""
    suffix, time = file.suffix[1:], np.arange(len(samples)) / rig.sample_rate
    if suffix == "txt":
        np.savetxt(file, samples, "%.6e", "\t")
    elif suffix == "labels":
        np.savetxt(file, samples, ",".join(f"{name}:%.6e" for name in rig.channel_names))
    elif suffix == "log":
        stamps = np.divmod(time // 0.035 * 0.035, 60)
        layout = "10:%02d:%06.3f -> " + ",".join(["%.6e"] * samples.shape[1])
        np.savetxt(file, np.column_stack([*stamps, samples]), layout)
    elif suffix == "lvm":
        header = "LabVIEW Measurement\nX_Value\t" + "\t".join(rig.channel_names)
        np.savetxt(file, np.column_stack([time, samples]), "%.8f", "\t", header=header, comments="")
    elif suffix == "h5":
        with h5py.File(file, "w") as root:
            root["samples"] = samples
    elif suffix == "npy":
        np.save(file, samples.T.copy())
    elif suffix == "wav":
        soundfile.write(file, samples, round(rig.sample_rate), "FLOAT")
    else:
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in samples.tolist():
            sheet.append(row)
        book.save(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, nargs="+", default=[1, 300])
    parser.add_argument("--formats", nargs="+", default=SUFFIXES + LAB_SUFFIXES)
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
                length = min(seconds, MOST_EXCEL_SECONDS) if suffix == "xlsx" else seconds
                runs = [loop[k % len(loop)] for k in range(length)]
                if suffix in SUFFIXES:
                    write_recording(file, rig, ((0, run) for run in runs))
                else:
                    write_as_a_lab(file, rig, np.concatenate([run.samples for run in runs]))
                cpu, peak = cost("-m", "neuromast", "locate", rig_file, file)
                line = (
                    f"{suffix:6}{length:10}{file.stat().st_size / 1e6:10.1f}{cpu:9.2f}{peak:10.0f}"
                )
                if suffix == "csv":
                    line += f"   {cpu / cost('-c', LOADTXT, file)[0]:.2f}× numpy.loadtxt"
                print(line, flush=True)
                file.unlink()


if __name__ == "__main__":
    main()
