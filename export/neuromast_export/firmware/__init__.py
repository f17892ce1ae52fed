"""A bundle's firmware: the C library with its tables, and the MicroPython sensor node."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from neuromast import Rig
from neuromast.own_velocity import OwnVelocity
from neuromast_export.firmware.library import write_library
from neuromast_export.firmware.measure import measure, over_budget, read_budget
from neuromast_export.firmware.networks import write_micro_array
from neuromast_export.firmware.node import write_node
from neuromast_export.firmware.package import write_package
from neuromast_export.firmware.stack import state_stack
from neuromast_train.networks import load_trained


def write_firmware(
    rig: Rig,
    folder: Path,
    trained: Mapping[str, Path],
    models: Mapping[str, dict[str, Any]],
    ranking: Sequence[str] = (),
) -> dict[str, Any]:
    """Write c/, library/ and micropython/ into a bundle in the making, and return its figures.

    `trained` holds each network's trained-model folder, and `models` its figures from
    `export_model`. `ranking` lists the methods, the best first. `failures` is empty unless a golden
    vector is missed or a budget is passed.
    """
    budget = read_budget(rig)
    notes = write_node(rig, folder / "micropython")
    networks = {name: load_trained(path) for name, path in trained.items()}
    if rig.source.count > 1:
        notes.append("the C library locates one source, and the scores are for one")
        rig = rig.with_one_source()
    library = write_library(rig, folder, networks, ranking)
    for name, model in models.items():
        write_micro_array(
            folder / "models" / f"{name}.tflite", model, folder / "c" / "tflite_micro"
        )
    figures: dict[str, Any] = {"flash_bytes": 0, "ram_bytes": 0, "instructions": {}, "failures": []}
    if library.methods:
        figures = measure(rig, folder / "c", library.goldens)
        state_stack(folder / "c", figures["stack_bytes"])
    write_package(rig, folder / "c", folder / "library", with_sketch=bool(library.methods))
    figures["failures"] += over_budget(budget, figures)
    figures["own_velocity"] = bool(OwnVelocity(rig))
    return {"methods": library.methods, "notes": library.notes + notes, **figures}
