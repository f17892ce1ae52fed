"""Potential flow among walls and around a sphere, written apart from the product's.

It shares no method with it. Planes go through the heat kernel of each axis, which is summed over
eigenfunctions. The sphere goes through Legendre's series. Derivatives are central differences.
"""

import numpy as np
from scipy.special import eval_legendre

from neuromast import Locator
from neuromast.recordings import Run
from neuromast.rig import parse_rig, preset_text
from neuromast_train.scoring import Outcomes

STEP = 1e-4


def open_water(points, source):
    return 1 / np.linalg.norm(points - source, axis=-1)


def beside_sphere(radius, terms=50):
    """The potential of a unit point source beside a rigid sphere at the origin."""

    def green(points, source):
        r, f = np.linalg.norm(points, axis=-1), np.linalg.norm(source, axis=-1)
        cosine = np.clip((points * source).sum(axis=-1) / (r * f), -1, 1)
        ratio = radius**2 / (r * f)
        n = np.arange(terms).reshape(-1, *[1] * cosine.ndim)
        series = (n / (n + 1) * ratio ** (n + 1) * eval_legendre(n, cosine)).sum(axis=0)
        return open_water(points, source) + series / radius

    return green


def among_planes(*planes):
    """The same for planes given as (kind, axis, level): 1/r is an integral of heat kernels."""
    # In a closed tank the wide kernels add only a constant, which would drown the differences.
    widths = np.exp(np.arange(-7.5, {6: 2, 5: 4, 4: 6}.get(len(planes), 9), 0.25))

    def green(points, source):
        product = 1
        for axis in range(3):
            ends = sorted((level, kind) for kind, letter, level in planes if letter == "xyz"[axis])
            x, s = np.broadcast_arrays(points[..., axis, None], source[..., axis, None])
            product = product * _heat(x, s, widths, ends)
        return 2 / np.sqrt(np.pi) * 0.25 * (product / widths).sum(-1)

    return green


def _heat(x, s, widths, ends):
    """exp(−(x − s)²/w²), made to meet the conditions at up to two ends."""
    signs = [1 if kind == "wall" else -1 for _, kind in ends]
    near = np.exp(-(((x - s) / widths) ** 2))
    for (level, _), sign in zip(ends, signs, strict=True):
        near = near + sign * np.exp(-(((x + s - 2 * level) / widths) ** 2))
    if len(ends) < 2:
        return near
    low, length = ends[0][0], ends[1][0] - ends[0][0]
    waves = (np.arange(14) + (signs[0] != signs[1]) / 2) * np.pi / length
    mode = np.cos if signs[0] > 0 else np.sin
    shapes = mode(waves * (x - low)) * mode(waves * (s - low)) * np.where(waves, 2, 1) / length
    far = shapes @ (np.exp(-(np.outer(waves, widths) ** 2) / 4) * np.sqrt(np.pi) * widths)
    return np.where(widths < 0.22 * length, near, far)


def potential(green, points, sources, moments):
    """Of dipoles (n, 3) at points (k, 3), (n, k). In open water it is −m·r/|r|³."""
    size = np.linalg.norm(moments, axis=1, keepdims=True)
    step = STEP * moments / size
    ahead, behind = (green(points, (sources + way * step)[:, None]) for way in (1, -1))
    return -size * (ahead - behind) / (2 * STEP)


def amplitudes(green, rig, sources, moments):
    """What the channels read of dipoles, (n, channels): velocity in m/s, or ρωφ in Pa."""
    if rig.pressure.all():
        omega = 2 * np.pi * rig.source.frequency
        return rig.density * omega * potential(green, rig.positions, sources, moments)
    ahead, behind = (
        potential(green, rig.positions + way * STEP * rig.axes, sources, moments) for way in (1, -1)
    )
    return (ahead - behind) / (2 * STEP)


def tone(rig, amplitude, rng, windows=1, gains=1.0, lags=0.0):
    """Noisy samples of a source that vibrates at the rig's frequency, in a random phase."""
    time = np.arange(windows * rig.window_samples)[:, None] / rig.sample_rate + rig.delays
    phase = rng.uniform(0, 2 * np.pi) if rig.source.phase is None else rig.source.phase
    angle = 2 * np.pi * rig.source.frequency * time + phase - lags
    clean = gains * amplitude * np.where(rig.pressure, np.sin(angle), np.cos(angle))
    return clean + rng.standard_normal(clean.shape) * rig.sample_noise


def boundary_tables(*planes):
    return "".join(f'\n[[boundary]]\nkind = "{k}"\n{axis} = {level}\n' for k, axis, level in planes)


def unstated(preset, *planes):
    """A preset's array with the source's strength and phase left open, and more boundaries."""
    dropped = ("radius", "amplitude", "phase")
    lines = [line for line in preset_text(preset).splitlines() if not line.startswith(dropped)]
    return parse_rig("\n".join(lines) + "\n" + boundary_tables(*planes))


def on_sphere(sensor='kind = "pressure"', height=0.0, x=(0.14, 0.3), more=""):
    """16 sensors over the front of a sphere of 10 cm radius."""
    angles = np.linspace(np.pi, 0, 91)
    profile = (0.1 * np.c_[np.cos(angles), np.sin(angles)]).round(7).tolist()
    text = f"sample_rate = 200\nfix_rate = 1\nnoise = 2.0\n[hull]\nprofile = {profile}\n"
    text += f"[region]\nx = {list(x)}\ny = [-0.15, 0.15]\nz = [-0.15, 0.15]\n"
    text += '[source]\nkind = "vibrating"\nwindow = 1.0\nfrequency = 15.0\n'
    for k in range(16):
        forward = 1 - (k + 0.5) / 16
        sideways = np.sqrt(1 - forward**2) * np.array([np.cos(2.4 * k), np.sin(2.4 * k)])
        place = ((0.1 + height) * np.r_[forward, sideways]).round(6).tolist()
        text += f'[[sensor]]\nname = "p{k}"\nposition = {place}\n{sensor}\n'
    return parse_rig(text + more)


def random_sources(rig, count, strength, rng):
    """Places and moments, each (count, 3), in any direction that the region allows."""
    within = np.arange(3) < rig.dimensions
    places = np.zeros((count, 3))
    places[:, within] = rng.uniform(*rig.bounds, (count, rig.dimensions))
    moments = rng.standard_normal((count, 3)) * within
    return places, strength * moments / np.linalg.norm(moments, axis=1, keepdims=True)


def limit_errors(green, rig, places, moments, rng, draws=50):
    """Errors, (n, draws), of an estimator at the Cramér-Rao limit, with the moment unknown."""
    axes = np.eye(3)[: rig.dimensions]
    slopes = [amplitudes(green, rig, places, axis + 0 * moments) for axis in axes]
    for step in 3e-4 * axes:
        ahead, behind = (amplitudes(green, rig, places + way * step, moments) for way in (1, -1))
        slopes.append((ahead - behind) / 6e-4)
    noise = rig.sample_noise * np.sqrt(2 / rig.window_samples)
    inverse = np.linalg.pinv(np.stack(slopes, axis=2) / noise[:, None], rcond=1e-14)
    shifts = inverse[:, rig.dimensions :] @ rng.standard_normal((len(places), len(noise), draws))
    return np.linalg.norm(shifts, axis=1)


def locate_scene(green, rig, strength, count, rng, belief=None, windows=1, **faults):
    """The outcomes for random sources, from samples, and the limit's median error for them."""
    places, moments = random_sources(rig, count, strength, rng)
    locator, felt = Locator(belief or rig), amplitudes(green, rig, places, moments)
    samples = np.concatenate([tone(rig, row, rng, windows, **faults) for row in felt])
    truth = places.repeat(windows, axis=0)
    outcomes = Outcomes.of(locator.locate(samples), truth, rig.dimensions)
    return outcomes, np.median(limit_errors(green, rig, places, moments, rng))


def recordings(green, rig, strength, rng, count=16, depths=(0.06, 0.2), windows=2, **faults):
    """Quiet water, then a source at places along a row of sensors, with no azimuth stated."""
    places, moments = random_sources(rig, count, strength, rng)
    if rig.dimensions == 2:
        places[:, :2] = np.c_[np.linspace(-0.24, 0.24, count), rng.uniform(*depths, count)]
    runs = [Run(tone(rig, np.zeros(len(rig.channels)), rng, 4))]
    for place, row in zip(places, amplitudes(green, rig, places, moments), strict=True):
        samples = tone(rig, row, rng, windows, **faults)
        runs.append(Run(samples, np.tile([*place, np.nan], (len(samples), 1))))
    return runs
