"""Position fixes from a row of underwater flow sensors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from neuromast.bundle import Bundle, load_bundle
    from neuromast.errors import NeuromastError
    from neuromast.fixes import Fixes
    from neuromast.locator import Locator
    from neuromast.rig import Rig, load_rig

__all__ = ["Bundle", "Fixes", "Locator", "NeuromastError", "Rig", "load_bundle", "load_rig"]

_HOMES = {
    "Bundle": "bundle",
    "load_bundle": "bundle",
    "NeuromastError": "errors",
    "Fixes": "fixes",
    "Locator": "locator",
    "Rig": "rig",
    "load_rig": "rig",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `neuromast --help` does not wait for NumPy.
    if name not in _HOMES:
        raise AttributeError(f"module 'neuromast' has no attribute {name!r}")
    return getattr(import_module(f"neuromast.{_HOMES[name]}"), name)
