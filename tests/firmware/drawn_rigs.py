"""Ordinary rigs, drawn at random, and the golden vectors that the host's build of C misses on them.

`PYTHONPATH=tests python -m firmware.drawn_rigs FIRST END` tries the rigs of those seeds.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from firmware.kit import prepare
from neuromast import NeuromastError
from neuromast.rig import parse_rig
from neuromast_export.firmware.library import write_library
from neuromast_export.firmware.native import NativeLibrary


def drawn_rig(seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    length, axes = pick(0.2, 0.3, 0.4, 0.6), pick("x", "y", "xy", "xy", "pressure", "xyz")
    solid, moving = axes == "xyz", axes != "pressure" and rng.random() < 0.2
    count = int(rng.integers(*{"xy": (3, 9), "xyz": (4, 7)}.get(axes, (5, 13))))
    rate = pick(100, 200, 250, 400, 500, 1000)
    lines = [f"sample_rate = {rate}", f"fix_rate = {pick(10, 20) if moving else pick(1, 2, 4)}"]
    lines += [pick("", f"noise = {pick(0.3, 3.0) if axes == 'pressure' else pick(1e-5, 1e-4)}")]
    lines += ["[region]", f"x = [{-length / 2}, {length / 2}]", f"y = [0.04, {length / 2}]"]
    lines += ["z = [-0.1, 0.1]"] * solid
    lines += ["[source]", f'kind = "{"moving" if moving else "vibrating"}"']
    if not moving:
        frequency = pick(*(f for f in (5, 10, 15, 20, 20, 25, 30, 45, 75) if f < 0.35 * rate))
        window = max(pick(0.5, 1.0, 1.0, 2.0), 5 / frequency)
        lines += [f"window = {window}", f"frequency = {frequency}"]
        lines += [pick("", "radius = 0.025\namplitude = 0.002"), pick("", "", "phase = 0.5")]
    kind = 'kind = "pressure"' if axes == "pressure" else f'axes = "{axes}"'
    for k, x in enumerate(np.linspace(-length / 2, length / 2, count)):
        position = [round(float(x), 4), 0.0, 0.04 * (-1) ** k * solid]
        lines += ["[[sensor]]", f'name = "s{k}"', f"position = {position}", kind]
    return parse_rig("\n".join(lines) + "\n", f"rig {seed}")


def missed_goldens(rig, folder):
    goldens = write_library(rig, prepare(rig, folder), {}).goldens
    assert goldens
    library = NativeLibrary(folder / "c")
    replay, state = library.functions.nm_replay, library.new_link()
    return [f"{g.method}, {g.label}" for k, g in enumerate(goldens) if not replay(state, k)]


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        with tempfile.TemporaryDirectory() as scratch:
            try:
                print(seed, missed_goldens(drawn_rig(seed), Path(scratch)) or "passes", flush=True)
            except NeuromastError as error:
                print(seed, "is refused:", error, flush=True)
