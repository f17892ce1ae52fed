"""The conditions of the three analyses, each with its own variant of the rig."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neuromast.errors import NeuromastError
from neuromast.rig import Channel, Rig
from neuromast.rig.sources import VibratingSource
from neuromast_train.simulator.sensors import simulated_noise
from neuromast_train.simulator.vibrating import Sphere
from neuromast_train.study.states import TRAINING_COUNTS

AXES = ("x+y", "x|y", "x", "y")
AS_BUILT = "rig"
DENSEST = min(TRAINING_COUNTS)
NOISE_FACTORS = (1, 10, 100, 1800)
MOST_CHANNELS = 192


@dataclass(frozen=True)
class Condition:
    analysis: str
    label: str
    rig: Rig
    axes: str
    spacing: float = DENSEST

    @property
    def noise(self) -> float:
        """Median rms noise of a sample, in m/s."""
        return float(np.median(simulated_noise(self.rig)))


def conditions_of(analysis: str, rig: Rig, axes: Sequence[str] = ()) -> list[Condition]:
    """By default the sensors stay as built, and the axes analysis adds the paper's settings."""
    rig = study_rig(rig)
    rigs = {setting: with_axes(rig, setting) for setting in AXES}
    own = next((name for name, variant in rigs.items() if variant == rig), AS_BUILT)
    rigs[own] = rig
    default = [*AXES, own] if analysis == "axes" else [own]
    chosen = dict.fromkeys(own if name == AS_BUILT else name for name in axes or default)
    conditions = []
    for name in chosen:
        plain = Condition(analysis, name, rigs[name], name)
        prefix = f"{name} " if len(chosen) > 1 else ""
        if analysis == "axes":
            conditions.append(plain)
        elif analysis == "data":
            conditions += [replace(plain, label=f"{prefix}{s}", spacing=s) for s in TRAINING_COUNTS]
        else:
            louder = [replace(plain, rig=with_noise(plain.rig, k)) for k in NOISE_FACTORS]
            conditions += [replace(each, label=f"{prefix}{each.noise:g}") for each in louder]
    return conditions


def study_rig(rig: Rig) -> Rig:
    """The rig as every method sees it: calibrated working channels, and a fully known source."""
    if not rig.source.vibrating:
        raise NeuromastError(
            f"{rig.origin}: source.kind is moving, and this study needs a vibrating source; "
            "use `neuromast study tank`"
        )
    if rig.dimensions != 2:
        raise NeuromastError(
            f"{rig.origin}: the published methods locate in a plane; remove region.z, or use "
            "`neuromast coverage` for a volume"
        )
    if (rig.pressure & rig.enabled).any():
        raise NeuromastError(
            f"{rig.origin}: the published methods need velocity sensors; use `neuromast coverage` "
            "for a rig that feels pressure"
        )
    if rig.enabled.sum() > MOST_CHANNELS:
        raise NeuromastError(
            f"{rig.origin}: has {rig.enabled.sum()} channels, and a study takes at most "
            f"{MOST_CHANNELS}; disable some sensors"
        )
    sphere = Sphere.of(rig)
    channels = tuple(
        Channel(c.name, c.sensor, c.position, c.axis, c.name, noise=float(noise))
        for c, noise in zip(rig.channels, simulated_noise(rig), strict=True)
        if c.enabled
    )
    source = VibratingSource(rig.source.window, **vars(sphere))
    return Rig(rig.sample_rate, rig.fix_rate, rig.region, source, channels, origin=rig.origin)


def with_axes(rig: Rig, setting: str) -> Rig:
    """The same sensors, each feeling its own x axis, its y axis, both, or one of them in turn."""
    channels = []
    for number, sensor in enumerate(rig.sensors):
        own = {rig.channels[k].name[-1]: rig.channels[k] for k in sensor.channels}
        for letter in {"x+y": "xy", "x|y": "xy"[number % 2]}.get(setting, setting):
            name, like = f"{sensor.name}_{letter}", next(iter(own.values()))
            added = replace(like, name=name, column=name, axis=_missing_axis(like, letter))
            channels.append(own.get(letter, added))
    return replace(rig, channels=tuple(channels))


def _missing_axis(channel: Channel, letter: str) -> tuple[float, float, float]:
    """The x or y axis of a sensor that lacks it, taken to lie in the plane."""
    heading = {"x": 0.0, "y": -np.pi / 2}.get(channel.name[-1])
    angle = 0.0 if heading is None else np.arctan2(channel.axis[1], channel.axis[0]) + heading
    angle += np.pi / 2 * (letter == "y")
    return round(float(np.cos(angle)), 15), round(float(np.sin(angle)), 15), 0.0


def with_noise(rig: Rig, factor: float) -> Rig:
    noises = (simulated_noise(rig) * factor).tolist()
    channels = [replace(c, noise=noise) for c, noise in zip(rig.channels, noises, strict=True)]
    return replace(rig, channels=tuple(channels))
