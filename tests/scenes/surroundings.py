"""Potential flow among walls and around a sphere, written apart from the product's.

It shares no method with it. Planes go through the heat kernel of each axis, which is summed over
eigenfunctions. The sphere goes through Legendre's series. Derivatives are central differences.
"""

import numpy as np
from scipy.special import eval_legendre

STEP = 1e-4


def open_water(points, source):
    return 1 / np.linalg.norm(points - source, axis=-1)


def beside_sphere(radius, terms=120):
    """The potential of a unit point source beside a rigid sphere at the origin."""

    def green(points, source):
        r, f = np.linalg.norm(points, axis=-1), np.linalg.norm(source, axis=-1)
        cosine = np.clip((points * source).sum(axis=-1) / (r * f), -1, 1)
        ratio = radius**2 / (r * f)
        series = sum(
            n / (n + 1) * ratio ** (n + 1) * eval_legendre(n, cosine) for n in range(terms)
        )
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
    time = np.arange(windows * rig.window_samples)[:, None] / rig.sample_rate
    phase = rng.uniform(0, 2 * np.pi) if rig.source.phase is None else rig.source.phase
    angle = 2 * np.pi * rig.source.frequency * time + phase - lags
    clean = gains * amplitude * np.where(rig.pressure, np.sin(angle), np.cos(angle))
    return clean + rng.standard_normal(clean.shape) * rig.sample_noise
