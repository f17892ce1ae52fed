"""How much of each Navier-Stokes flow the simulator's family of bodies reproduces.

It needs the flows that tests/scenes/navier_stokes.py reads. A share is that of the rms which a
member of the family leaves unexplained, with each distance counting alike. No network sees the fit.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.optimize import least_squares

from neuromast.arrays import Array
from neuromast.rig import parse_rig
from neuromast_train.simulator.tank.bodies import Body
from neuromast_train.simulator.tank.flow import Flow

sys.path[0] = str(Path(__file__).parent.parent / "tests")

RADIUS, SPEED = 0.03, 0.13
SENSORS, DISTANCES = (np.arange(8) - 3.5) * 0.064, np.linspace(0.055, 0.143, 9)
FITTED = {
    "bubble": (0, 4.7),
    "bubble_lag": (-0.3, 1),
    "growth": (0.8, 8),
    "drag": (0, 1.1),
    "pinch_off": (4, 14),
}
"""The parameters, within the ranges from which training draws them."""


def probes() -> Flow:
    """A sensor of both velocities and one of pressure at each place, beside a path along x."""
    tables = "".join(
        f'[[sensor]]\nname = "s{k}{j}{kind[0]}"\nposition = [{x}, {-y}]\n{kind}\n'
        for k, y in enumerate(DISTANCES)
        for j, x in enumerate(SENSORS)
        for kind in ('axes = "xy"', 'kind = "pressure"')
    )
    head = "sample_rate = 62.5\nfix_rate = 62.5\n[region]\nx = [-0.5, 0.5]\ny = [-0.01, 0.01]\n"
    return Flow(parse_rig(f'{head}[source]\nkind = "moving"\n{tables}', "probes"))


def flows(folder: Path) -> Iterator[tuple[str, Body, Array, list[tuple[slice, Array]], Array]]:
    """A name, the bare body, times, each crossing's rows and x, and (times, 9, 8, 3) of flow."""
    les = np.load(folder / "les.npz")
    x, flow = les["path"][2::8, 0].astype(float), les["flow"][::2].astype(float).mean(axis=1)
    time, each = np.arange(len(x)) / 31.25, round(8.63 * 31.25)
    legs = [
        (slice(k * each, None), np.r_[x[k * each :][:each], [x[k * each + each]] * 2 * each])
        for k in (0, 1)
    ]
    for name, count in (("les, first crossing", 1), ("les, second crossing", 2)):
        cruising = (np.abs(x) < 0.31) & (np.arange(len(x)) // each == count - 1)
        scored = np.where(cruising[:, None, None, None], flow, np.nan)[: count * each]
        yield name, Body(RADIUS), time[: count * each], legs[:count], scored
    for name, elongation in (("sphere", 1), ("slender", 3)):
        steady = np.load(folder / f"{name}.npz")
        table = RegularGridInterpolator((steady["x"], steady["r"]), steady["field"].astype(float))
        time = np.arange(0, 0.62 / SPEED, 1 / 31.25)
        x = SPEED * time - 0.31
        places = np.broadcast_arrays(SENSORS - x[:, None, None], DISTANCES[:, None])
        flow = table(np.stack(places, axis=-1)) * [1, -1, 1]
        yield name, Body(RADIUS, elongation), time, [(slice(0, None), x)], flow


def misses(
    probe: Flow, body: Body, time: Array, legs: list[tuple[slice, Array]], flow: Array
) -> Array:
    """(rows, 9, 8, 3), in units of each distance's rms velocity and rms pressure."""
    field = np.zeros((probe.rows, len(time)))
    for rows, x in legs:
        own = time[rows]
        place = np.pad(x[None, : len(own)], ((0, 2), (0, 0)))
        velocity = np.gradient(place, own, axis=1).round(6)
        run_up = 2.0 * bool(velocity[0, 0])
        # Only the last crossing is scored, and a steady flow sheds no ring.
        whole = run_up or rows != legs[-1][0]
        leg = replace(body, pinch_off=np.inf) if whole else body
        dipoles = leg.dipoles(own, place, velocity, np.random.default_rng(0), run_up)
        field[:, rows] += probe.field(dipoles, body.radius)
    ours = probe.felt(field, time, None).T.reshape(flow.shape) * [1e3, 1e3, 1]
    scored = ~np.isnan(flow[:, 0, 0, 0])
    ours, flow = ours[scored], flow[scored]
    # A closed tank leaves the pressure's level open.
    for each in (ours, flow):
        each[..., 2] -= each[..., 2].mean(axis=(1, 2), keepdims=True)
    power = (flow**2).mean(axis=(0, 2), keepdims=True)
    power[..., :2] = power[..., :2].mean(axis=-1, keepdims=True)
    return (ours - flow) / np.sqrt(power)


def main() -> None:
    print("| Flow | Velocity: bare body | Family | Pressure: bare body | Family | Fitted |")
    print("|---|---|---|---|---|---|")
    probe, bounds = probes(), np.transpose(list(FITTED.values()))
    for name, bare, time, legs, flow in flows(import_module("scenes.navier_stokes").FOLDER):
        data = time, legs, flow

        def member(values: Array, bare: Body = bare) -> Body:
            return replace(bare, life=80.0, **dict(zip(FITTED, values.tolist(), strict=True)))

        def residuals(values: Array, data: tuple = data) -> Array:
            return misses(probe, member(values), *data)[..., :2].ravel()

        fit = least_squares(
            residuals, bounds.mean(axis=0), bounds=bounds, diff_step=1e-2, ftol=1e-3
        )
        both = [misses(probe, body, *data) ** 2 for body in (bare, member(fit.x))]
        shares = [f"{m[..., part].mean() ** 0.5:.0%}" for part in (slice(2), 2) for m in both]
        fitted = ", ".join(f"{key} {value:.2f}" for key, value in zip(FITTED, fit.x, strict=True))
        print(f"| {' | '.join([name, *shares, fitted])} |", flush=True)


if __name__ == "__main__":
    main()
