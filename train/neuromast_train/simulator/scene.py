"""The simulator's usual scene for a rig, whichever its kind of source."""

from typing import NamedTuple

from neuromast.arrays import Array
from neuromast.physics.dipole import dipole_moment
from neuromast.rig import Rig
from neuromast_train.simulator.sensors import simulated_noise
from neuromast_train.simulator.tank import Tank
from neuromast_train.simulator.tank.scene import Scene
from neuromast_train.simulator.vibrating import Sphere


class UsualScene(NamedTuple):
    strength: float
    """The source's dipole moment, in m⁴/s."""
    noise: Array
    """Per sample, in m/s or Pa."""
    crossing: float = 1.0
    """The seconds in which the source crosses the region, which set the pace of disturbances."""


def simulated_scene(rig: Rig) -> UsualScene:
    if rig.source.vibrating:
        return UsualScene(Sphere.of(rig).strength, simulated_noise(rig))
    scene = Scene.of(rig)
    return UsualScene(dipole_moment(scene.radius, scene.speed), Tank(rig).noise, scene.crossing)
