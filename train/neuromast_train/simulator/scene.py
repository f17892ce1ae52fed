"""The simulator's usual scene for a rig, whichever its kind of source."""

from neuromast.arrays import Array
from neuromast.physics.dipole import dipole_moment
from neuromast.rig import Rig
from neuromast_train.simulator.sensors import simulated_noise
from neuromast_train.simulator.tank import Tank
from neuromast_train.simulator.tank.scene import Scene
from neuromast_train.simulator.vibrating import Sphere


def simulated_scene(rig: Rig) -> tuple[float, Array]:
    """The simulator's dipole moment for this rig, and its noise per sample in m/s or Pa."""
    if rig.source.vibrating:
        return Sphere.of(rig).strength, simulated_noise(rig)
    scene = Scene.of(rig)
    return dipole_moment(scene.radius, scene.speed), Tank(rig).noise
