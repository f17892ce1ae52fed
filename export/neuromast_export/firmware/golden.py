"""Golden vectors: inputs for nm_self_test.c, with the fixes that NumPy gives for them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neuromast import Fixes, Rig
from neuromast.arrays import Array
from neuromast_export.firmware.source import GeneratedC, braces, initialiser, real
from neuromast_export.firmware.tables import open_windows

MULTIPLIER, INCREMENT = 1_664_525, 1_013_904_223
# C may differ from NumPy by this many metres, or this share of the fix's own deviation.
LEAST_TOLERANCE, SIGMA_TOLERANCE = 1e-4, 0.1
# TFLite rounds a network's activations more coarsely than C does.
NETWORK_SLACK = 5.0


class Tolerance(NamedTuple):
    slack: float
    """The position's tolerance, as a multiple of the usual one."""
    variance: float
    """The ratio by which the variance may differ."""
    estimates: float
    """For the azimuth in radians, the strength's logarithm and the frequency in bins."""


AMPLITUDES = Tolerance(1.0, 1.03, 0.01)
# In a stream, C measures the noise in bins of its own.
STREAM = Tolerance(1.0, 1.15, 0.03)
# Where hum or a changing tone swamps the bins that measure the noise, each side's estimate of it is
# its own. The variance, the channels' faults and the reason for a refusal are then not compared.
APPROXIMATE = Tolerance(20.0, math.inf, 0.1)
NETWORK = Tolerance(NETWORK_SLACK, 1.15, math.inf)


@dataclass(frozen=True)
class GoldenScene:
    """A recipe for samples, which nm_self_test.c follows too."""

    rows: Array
    """Amplitudes or interval means, (rows, channels), in the samples' unit less the offsets."""
    noise: Array | None = None
    """Rms per sample, for all rows or for each. None for amplitudes alone, as `solve` takes."""
    detuning: float = 0.0
    """Cycles per sample by which the tone is off the stated frequency."""
    shift: float = 0.0
    """Turns by which the tone is off the stated phase."""
    hum: float = 0.0
    """Its amplitude over the noise's span."""
    hum_frequency: float = 0.0
    """In cycles per sample."""
    lost: range = range(0)
    """The samples that are missing."""
    clipped: int = -1
    """The channel that is cut off at half its amplitude."""

    def length(self, rig: Rig) -> int:
        """Overlapping windows take a second fix to show what a sample costs."""
        if self.noise is None:
            return 0
        fixes = 1 + (open_windows(rig) > 1) if rig.source.vibrating else len(self.rows)
        return int(rig.fix_spans(np.array(fixes - 1))[1])

    def hold(self, rig: Rig) -> int:
        """Samples per row."""
        if rig.source.vibrating:
            return max(1, math.ceil(self.length(rig) / len(self.rows)))
        return math.ceil(rig.samples_per_fix)

    def samples(self, rig: Rig) -> Array:
        assert self.noise is not None
        index = np.arange(self.length(rig))
        # The generator's nth state is INCREMENT times the sum of MULTIPLIER's first n powers.
        factors = np.full(len(index) * len(rig.channels), MULTIPLIER, np.uint32)
        factors[0] = INCREMENT
        states = factors.cumprod(dtype=np.uint32).cumsum(dtype=np.uint32).reshape(len(index), -1)
        samples = rows = self.rows.astype(np.float32)[index // self.hold(rig)].astype(float)
        if rig.source.frequency:
            turns = (rig.source.frequency / rig.sample_rate + _rounded(self.detuning)) * index
            angles = 2 * np.pi * (turns + self.shift) + (rig.source.phase or 0)
            carriers = np.exp(1j * angles)[:, None] * rig.transfer(rig.source.frequency)
            samples = rows * carriers.real
        hum = self.hum * np.cos(2 * np.pi * _rounded(self.hum_frequency) * index)[:, None]
        unit_noise = (states >> 8) / 2**24 - 0.5 + hum * (np.arange(len(rig.channels)) % 3 - 0.75)
        samples = samples + unit_noise * self.noise_of_samples(rig) * math.sqrt(12)
        if (channel := self.clipped) >= 0:
            samples[:, channel] = np.minimum(samples[:, channel], np.abs(rows[:, channel]) / 2)
        samples[self.lost.start : self.lost.stop] = np.nan
        return (samples + rig.offsets).astype(np.float32)

    def noise_of_samples(self, rig: Rig) -> Array:
        assert self.noise is not None
        rows = np.arange(self.length(rig)) // self.hold(rig)
        return np.broadcast_to(self.noise, self.rows.shape)[rows]


@dataclass
class Golden:
    label: str
    scene: GoldenScene
    fix: Fixes
    tolerance: Tolerance

    @property
    def method(self) -> str:
        return self.fix.method


def tolerance(fixes: Fixes, network: bool) -> Array:
    """How far another implementation's position may lie from each of these, in metres."""
    sigma = np.sqrt(np.trace(fixes.covariance, axis1=1, axis2=2))
    return np.maximum(LEAST_TOLERANCE, SIGMA_TOLERANCE * sigma) * (NETWORK_SLACK if network else 1)


def add_goldens(source: GeneratedC, rig: Rig, goldens: Sequence[Golden]) -> None:
    source.begin("nm_golden_vectors.c")
    source.define(
        golden_count=len(goldens),
        golden_multiplier=f"{MULTIPLIER}u",
        golden_increment=f"{INCREMENT}u",
    )
    arrays: dict[bytes, str] = {}

    def shared(values: Array, dtype: str = "float32") -> str:
        key = dtype.encode() + values.tobytes()
        if key not in arrays:
            arrays[key] = source.array(f"golden{len(arrays)}", values.ravel(), dtype, "static")
        return arrays[key]

    entries = []
    for golden in goldens:
        scene, fix, limits = golden.scene, golden.fix, golden.tolerance
        per_row = scene.noise is not None and scene.noise.ndim > 1
        members = {
            "method": f"NM_{golden.method.upper()}",
            "samples": scene.length(rig),
            "hold": scene.hold(rig),
            "rows": shared(scene.rows),
            "noise": "NULL" if scene.noise is None else shared(scene.noise * math.sqrt(12)),
            "noise_stride": len(rig.channels) * per_row,
            "detuning": f"{_as_phase(scene.detuning)}u",
            "shift": f"{_as_phase(scene.shift)}u",
            "hum": real(scene.hum),
            "hum_step": f"{_as_phase(scene.hum_frequency)}u",
            "first_lost": scene.lost.start,
            "lost": len(scene.lost),
            "clipped": scene.clipped,
            "reason": fix.code[0],
            "is_signed": int(fix.signed[0]),
            "faults": "NULL" if limits is APPROXIMATE else shared(fix.faults[0], "uint8"),
            "position": initialiser(fix.position[0]),
            "variance": real(fix.covariance[0].trace()),
            **{name: real(getattr(fix, name)[0]) for name in ("azimuth", "strength", "frequency")},
            "tolerance": real(tolerance(fix, network=False)[0] * limits.slack),
            "log_variance_tolerance": real(math.log(limits.variance)),
            "estimate_tolerance": real(limits.estimates),
        }
        entries.append(braces(f".{name} = {value}" for name, value in members.items()))
    source.constant(f"const nm_golden nm_goldens[{len(goldens)}]", braces(entries))


def _as_phase(turns: float) -> int:
    """In C, a whole turn is 2³²."""
    return round(turns * 2**32) % 2**32


def _rounded(turns: float) -> float:
    return _as_phase(turns) / 2**32
