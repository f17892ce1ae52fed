"""The rig: the array, its region and its source, as the user describes them."""

from neuromast.rig.model import Rig
from neuromast.rig.parts import Channel, Mount, Sensor
from neuromast.rig.reader import PRESETS, load_preset, load_rig, parse_rig, preset_text
from neuromast.rig.sources import Source

__all__ = [
    "PRESETS",
    "Channel",
    "Mount",
    "Rig",
    "Sensor",
    "Source",
    "load_preset",
    "load_rig",
    "parse_rig",
    "preset_text",
]
