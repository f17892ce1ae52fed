"""Disturbances that real arrays meet, as (windows, samples, channels) of the dipole preset."""

import numpy as np
from scipy.signal import lfilter

TIME = np.arange(2048)[:, None] / 2048


def white(rng, count):
    return 1e-5 * rng.standard_normal((count, 2048, 16))


def hum(rng, count, hertz=50.07, level=1e-3, spread=0.5):
    gains, phases = rng.normal(1, spread, (count, 1, 16)), rng.uniform(0, 7, (count, 1, 1))
    return level * gains * np.cos(2 * np.pi * hertz * TIME + phases)


def tilted(noise, slope):
    """Power that falls as frequency to the `slope`, unchanged at 45 Hz."""
    hertz = np.maximum(np.fft.rfftfreq(noise.shape[1], 1 / 2048), 1)[:, None]
    return np.fft.irfft(np.fft.rfft(noise, axis=1) * (hertz / 45) ** (-slope / 2), axis=1)


def coloured(rng, count):
    return tilted(1e-5 * rng.standard_normal((count, 4096, 16)), 3)[:, 1024:3072]


def turbulence(rng, count, rig, reach=0.15, level=1e-4):
    """Heavy-tailed, steeply coloured, in bursts, and alike at sensors within `reach`."""
    x = rig.positions[:, 0]
    alike = np.exp(-(((x[:, None] - x) / reach) ** 2) / 2) * (rig.axes @ rig.axes.T)
    eddies = rng.standard_t(3, (count, 4096, 16)) @ np.linalg.cholesky(alike + 1e-9 * np.eye(16)).T
    bursts = np.exp(lfilter([0.1], [1, -0.998], rng.standard_normal((count, 4096, 1)), axis=1))
    return level * (tilted(eddies, 4) * bursts)[:, 1024:3072]
