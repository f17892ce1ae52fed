"""`calibrate` in tanks that differ from their rig, after a lab's slips, and on a large array."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from neuromast import Locator, NeuromastError
from neuromast.recordings import Run, write_recording
from neuromast.rig import parse_rig
from neuromast_train.calibration import calibrate
from neuromast_train.scoring import Outcomes
from recordings import cost

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from scenes import labs
from scenes import surroundings as water

STRENGTH, SEEDS = 2.83e-7, range(200, 205)
RIG = water.unstated("dipole")


def misfits() -> None:
    """Gains 10% off, 16 places, and then 300 new sources over the whole region."""
    box = labs.beside_box([-0.24, -0.09, -0.13], [0.24, 0.05, -0.04], 0.03)
    scenes = {
        "a box below the array": (box, 0.0),
        "a floor that slopes by 6°": (labs.over_tilted_floor(0.09, 6), 0.0),
        "4% of cross-talk": (water.open_water, 0.04),
    }
    print("scene | seed | planes | model_error | valid | in ellipse | wrong")
    for name, (green, talk) in scenes.items():
        mix = labs.cross_talk(16, talk)
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            gains = 1 + 0.1 * rng.standard_normal(16)
            runs = water.recordings(green, RIG, STRENGTH, rng, gains=gains)
            found = calibrate(RIG, [Run(run.samples @ mix, run.truth) for run in runs]).rig
            places, moments = water.random_sources(RIG, 300, STRENGTH, rng)
            felt = water.amplitudes(green, RIG, places, moments)
            samples = np.concatenate([water.tone(RIG, row, rng, gains=gains) for row in felt])
            figures = Outcomes.of(Locator(found).locate(samples @ mix), places, 2).figures()
            print(
                f"{name} | {seed} | {len(found.surroundings.boundaries)} | {found.model_error} | "
                f"{figures['valid_share']:.0%} | {figures['coverage']:.0%} | {figures['wrong']}",
                flush=True,
            )


def slips() -> None:
    """Over an omitted floor, with gains 15% and lags 20° off, at 12 places."""
    green, same = water.among_planes(("wall", "z", -0.07)), np.arange(16)
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        gains, lags = 1 + 0.15 * rng.standard_normal(16), 0.35 * rng.standard_normal(16)
        runs = water.recordings(green, RIG, STRENGTH, rng, 12, gains=gains, lags=lags)
        pair, swapped = rng.choice(16, 2, replace=False), same.copy()
        swapped[pair] = pair[::-1]
        kept = [1, 1, 1, 1]
        cases = [("none", same, kept), ("swapped", swapped, kept)]
        cases += [("rotated", np.roll(same, 1), kept)]
        cases += [("mirrored in x", same, [-1, 1, 1, 1]), ("mirrored in y", same, [1, -1, 1, 1])]
        for name, order, signs in cases:
            wired = [Run(runs[0].samples[:, order])]
            wired += [Run(run.samples[:, order], run.truth * signs) for run in runs[1:]]
            try:
                columns = [channel.column for channel in calibrate(RIG, wired).rig.channels]
                cured = (order[[RIG.channel_names.index(c) for c in columns]] == same).all()
                right = cured and signs == kept
            except NeuromastError as refusal:
                right = name in str(refusal)
            print(f"{seed} | {name} | {'right' if right else 'WRONG'}", flush=True)


def size() -> None:
    """The whole command, for two-axis sensors over an omitted floor, at 300 places of 2 s."""
    green, rng = labs.over_tilted_floor(0.07, 0), np.random.default_rng(SEEDS[0])
    for count in (20, 80):
        text = "sample_rate = 512\nfix_rate = 1\nnoise = 1e-5\n"
        text += "[region]\nx = [-0.4, 0.4]\ny = [0.03, 0.3]\n"
        text += '[source]\nkind = "vibrating"\nwindow = 1.0\nfrequency = 45.0\n'
        for k, x in enumerate(np.linspace(-0.3, 0.3, count)):
            text += f'[[sensor]]\nname = "s{k}"\nposition = [{x:.4f}, 0.0]\naxes = "xy"\n'
        rig, (gains, lags) = parse_rig(text), rng.standard_normal((2, 2 * count))
        runs = water.recordings(green, rig, STRENGTH, rng, 300, gains=1 + gains / 7, lags=lags / 3)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "rig.toml").write_text(text)
            for number, run in enumerate(runs):
                write_recording(Path(folder, f"{number}.npz"), rig, [(0, run)])
            cpu, peak = cost("-m", "neuromast", "calibrate", Path(folder, "rig.toml"), folder)
        print(f"{count} sensors: {cpu:.1f} s of CPU, {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    parts = {"misfits": misfits, "slips": slips, "size": size}
    for part in sys.argv[1:] or parts:
        parts[part]()
