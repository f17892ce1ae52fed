"""The steps of an export, and the manifest that records them."""

import math
import platform
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from neuromast import Bundle, NeuromastError, Rig, load_bundle, load_rig
from neuromast.bundle import FORMAT_VERSION, RIG_FILE, SEARCH_TABLE
from neuromast.methods.registry import SOLVERS
from neuromast.methods.tuning import tuned_table
from neuromast_export.bundle.report import write_report
from neuromast_export.bundle.scores import score_solver
from neuromast_export.bundle.staging import staged, write_manifest
from neuromast_export.firmware import write_firmware
from neuromast_export.models import export_model
from neuromast_export.service import write_service
from neuromast_train.networks import load_trained

RECORDED_PACKAGES = ("neuromast", "numpy", "ai-edge-litert", "onnx", "keras", "ziglang")


def export_bundle(
    rig: Rig,
    target: Path,
    trained_folders: Sequence[Path] = (),
    say: Callable[[str], None] = lambda step: None,
) -> dict[str, Any]:
    """Write and verify a bundle, and return its manifest. `say` hears each step as it starts."""
    trained = _by_name(trained_folders)
    table = tuned_table(rig)
    with staged(target, rig.text) as folder:
        (folder / RIG_FILE).write_text(rig.text, encoding="utf-8")
        table.save(folder / SEARCH_TABLE)
        solvers, notes = _solvers_for(rig)
        draft = Bundle(folder, load_rig(folder / RIG_FILE), {"methods": solvers})
        say(f"scoring {', '.join(solvers)}")
        scored = {name: score_solver(draft, name) for name in solvers}
        methods = {name: result.figures for name, result in scored.items()}
        if not methods["mle"]["valid_share"]:
            notes.append("mle gave no valid fix on the simulator; see `neuromast coverage`")
        for name, source in trained.items():
            say(f"quantising and scoring {name}")
            (folder / "models").mkdir(exist_ok=True)
            methods[name] = export_model(rig, source, folder / "models")
        _stop_on_failures(target, methods)
        say("writing the firmware, and running it on an emulated Cortex-M4")
        firmware = write_firmware(rig, folder, trained, {name: methods[name] for name in trained})
        _stop_on_failures(target, {"firmware": firmware})
        write_service(rig, folder)
        manifest = {
            "format_version": FORMAT_VERSION,
            "rig_fingerprint": f"{rig.fingerprint:08x}",
            "versions": _versions(),
            "default_method": _best_method(rig, methods, list(trained)),
            "methods": methods,
            "firmware": firmware,
            "notes": notes + firmware["notes"],
        }
        write_report(rig, manifest, scored, folder / "report.html")
        write_manifest(folder, manifest)
        load_bundle(folder)
    return manifest


def _by_name(folders: Sequence[Path]) -> dict[str, Path]:
    trained: dict[str, Path] = {}
    for folder in folders:
        name = load_trained(folder).name
        if name in trained:
            raise NeuromastError(f"{trained[name]} and {folder} both hold an {name}; give one")
        trained[name] = folder
    return trained


def _solvers_for(rig: Rig) -> tuple[list[str], list[str]]:
    """The solvers that can serve this rig, and a note on each that cannot."""
    names, notes = [], []
    for name, make in SOLVERS.items():
        try:
            make(rig, None)
            names.append(name)
        except NeuromastError as refusal:
            notes.append(str(refusal).removeprefix(f"{rig.origin}: "))
    return names, notes


def _stop_on_failures(target: Path, parts: dict[str, dict[str, Any]]) -> None:
    failures = [f"{name}: {text}" for name, part in parts.items() for text in part["failures"]]
    if failures:
        raise NeuromastError(f"{target}: not written. Out of tolerance: " + "; ".join(failures))


def _best_method(rig: Rig, methods: dict[str, dict[str, Any]], networks: list[str]) -> str:
    """`mle` is at the physical limit for a vibrating source. In a tank a network can beat it."""
    if rig.source.vibrating or not networks:
        return "mle"
    rivals = {name: methods[name] for name in networks}
    # A network's score on the user's recordings has no counterpart for `mle`.
    if all(figures["trained_on"] == "simulator" for figures in rivals.values()):
        rivals["mle"] = methods["mle"]["in_tank"]
    return max(rivals, key=lambda name: _merit(rivals[name]))


def _merit(figures: dict[str, Any]) -> float:
    """Many valid fixes, with small errors."""
    return figures["valid_share"] / (figures["mean_error"] or math.inf)


def _versions() -> dict[str, str]:
    packages = {name: metadata.version(name) for name in RECORDED_PACKAGES}
    return {"python": platform.python_version(), **packages}
