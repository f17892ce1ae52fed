"""A small rig and its samples, for files in the layouts that labs use."""

import re

import h5py
import numpy as np
import openpyxl
from nptdms import ChannelObject, TdmsWriter

from neuromast.rig import parse_rig

RATE = 200
TEXT = f"""sample_rate = {RATE}
fix_rate = 1.0
[region]
x = [-0.3, 0.3]
y = [0.02, 0.3]
[source]
kind = "vibrating"
window = 1.0
frequency = 20.0
""" + "".join(
    f'[[sensor]]\nname = "s{k + 1}"\nposition = [{0.06 * k - 0.09:.2f}, 0.0]\naxes = "xy"\n'
    for k in range(4)
)
RIG = parse_rig(TEXT, "lab.toml")
NAMES = RIG.channel_names
VALUES = np.random.default_rng(5).normal(0, 0.01, (1200, 8)).round(6)
TIME = np.arange(len(VALUES)) / RATE


def rig_with(columns=None, top=""):
    """With `columns`, one per channel, and with further keys above the first table."""
    pairs = (f"columns = {list(columns[k : k + 2])}\n" for k in range(0, 8, 2)) if columns else None
    text = re.sub("(?=axes)", lambda _: next(pairs), TEXT) if pairs else TEXT
    return parse_rig(f"{top}\n{text}", "lab.toml")


def lines(*columns, header=None, separator=",", values=VALUES):
    """A text table of some leading columns and the samples."""
    rows = [
        [*lead, *(f"{v:.6f}" for v in row)] for *lead, row in zip(*columns, values, strict=False)
    ]
    return "".join(separator.join(map(str, row)) + "\n" for row in [header] * bool(header) + rows)


def clock(seconds, digits=3):
    """A time of day."""
    seconds = int(round(seconds * 1e6) // 10 ** (6 - digits)) / 10**digits % 86_400
    width = 2 + digits + bool(digits)
    return f"{seconds // 3600:02.0f}:{seconds // 60 % 60:02.0f}:{seconds % 60:0{width}.{digits}f}"


def write_hdf5(file, datasets):
    with h5py.File(file, "w") as root:
        root.update(datasets)


def write_workbook(file, sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)


def write_tdms(file, groups):
    with TdmsWriter(str(file)) as writer:
        for group, (columns, step) in groups.items():
            timing = {"wf_increment": step} if step else {}
            writer.write_segment([ChannelObject(group, *item, timing) for item in columns.items()])
