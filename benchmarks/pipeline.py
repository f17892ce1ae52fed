"""`Locator` on small and large arrays, rates and recordings, in CPU time on one thread."""

import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from neuromast import Locator, Rig
from neuromast.rig import parse_rig
from neuromast_train.simulator.tank import TankOptions, moving_stream
from neuromast_train.simulator.vibrating import vibrating_run

T = TypeVar("T")
SECONDS = 20
# Sensors, dimensions, frequency (None for a moving source), fixes a second, method.
CASES = (
    (4, 2, "45", 1, "mle"),
    (8, 2, "45", 1, "mle"),
    (8, 2, "45", 100, "mle"),
    (8, 2, "45", 100, "qm"),
    (8, 2, "45", 100, "track"),
    (8, 2, "[15, 120]", 1, "mle"),
    (8, 2, "[15, 120]", 100, "mle"),
    (64, 2, "45", 1, "mle"),
    (16, 3, "45", 10, "mle"),
    (64, 3, "45", 1, "mle"),
    (64, 3, "[15, 120]", 1, "mle"),
    (8, 2, None, 100, "mle"),
    (8, 2, None, 100, "track"),
    (64, 3, None, 100, "mle"),
)


def make_rig(sensors: int, size: int, frequency: str | None, fix_rate: int) -> Rig:
    text = f"sample_rate = 2048\nfix_rate = {fix_rate}\nnoise = 1e-5\n"
    text += "[region]\nx = [-0.4, 0.4]\ny = [0.04, 0.4]\n" + "z = [-0.2, 0.2]\n" * (size == 3)
    kind = f'"vibrating"\nwindow = 1\nfrequency = {frequency}' if frequency else '"moving"'
    text += f"[source]\nkind = {kind}\n"
    for number, x in enumerate(np.linspace(-0.25, 0.25, sensors)):
        z = (size == 3) * 0.05 * (-1) ** number
        text += f'[[sensor]]\nname = "s{number}"\nposition = [{x}, 0, {z}]\n'
        text += f'axes = "{"xyz"[:size]}"\n'
    return parse_rig(text)


def timed(job: Callable[..., T], *arguments: object) -> tuple[T, float]:
    start = time.process_time()
    return job(*arguments), time.process_time() - start


def main() -> None:
    print("sensors  source      fixes/s  method  set-up   1 s of samples   a fix   × real time")
    for sensors, size, frequency, fix_rate, method in CASES:
        rig = make_rig(sensors, size, frequency, fix_rate)
        if frequency:
            state = np.array([0.1, 0.2, 0, 1])
            run = vibrating_run(rig, state, SECONDS * 2048, np.random.default_rng(0))
        else:
            run = moving_stream(rig, SECONDS, 0, TankOptions(ideal=True))
        locator, set_up = timed(Locator, rig, method)
        short = timed(locator.locate, run.samples[:2048])[1]
        fixes, long = timed(locator.locate, run.samples)
        print(
            f"{sensors:3}, {size}D  {frequency or 'moving':12}{fix_rate:7}  {method:6}"
            f"{set_up * 1e3:5.0f} ms{short * 1e3:12.1f} ms{long / len(fixes) * 1e3:7.2f} ms"
            f"{SECONDS / long:10.0f}"
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
