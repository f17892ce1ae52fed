"""The steps of an export, and the manifest that records them."""

import math
import platform
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from neuromast import Bundle, Locator, NeuromastError, Rig, load_bundle, load_rig
from neuromast.bundle import FORMAT_VERSION, RIG_FILE, SEARCH_TABLE, SURROUNDINGS
from neuromast.methods.fit.tuning import tuned_table
from neuromast.methods.none import NoMethod
from neuromast.methods.registry import NETWORKS, SOLVERS
from neuromast.physics.mesh_hull import MeshHull
from neuromast.rig.mesh import store_mesh
from neuromast.rig.response import solve_surroundings
from neuromast_export.bundle.report import write_report
from neuromast_export.bundle.scores import (
    Scored,
    network_outcomes,
    score_on_recordings,
    score_solver,
)
from neuromast_export.bundle.staging import staged, write_manifest
from neuromast_export.firmware import write_firmware
from neuromast_export.models import export_model
from neuromast_export.service import write_service
from neuromast_train.networks import Trained, load_trained
from neuromast_train.networks.data.held_out import BUNDLE_VALUES, bundled_file, stretch_arrays

RECORDED_PACKAGES = ("neuromast", "numpy", "ai-edge-litert", "onnx", "keras", "ziglang")


def export_bundle(
    rig: Rig,
    target: Path,
    trained_folders: Sequence[Path] = (),
    say: Callable[[str], None] = lambda step: None,
) -> dict[str, Any]:
    """Write and verify a bundle, and return its manifest. `say` hears each step as it starts."""
    trained = _by_name(trained_folders)
    if trained and rig.source.count > 1:
        raise NeuromastError(
            f"{rig.origin}: a network locates one source, and source.count is {rig.source.count}; "
            "leave out --model, or remove that key"
        )
    folders = {name: model.folder for name, model in trained.items()}
    solvers, notes = _solvers_for(rig, bool(trained))
    with staged(target, rig.text) as folder:
        (folder / RIG_FILE).write_text(rig.text, encoding="utf-8")
        if isinstance(rig.surroundings.hull, MeshHull):
            store_mesh(rig.surroundings.hull, folder)
        if rig.surroundings.needs_solving:
            say("solving the hull and the boundaries")
            solve_surroundings(rig).save(folder / SURROUNDINGS)
        written = load_rig(folder / RIG_FILE)
        draft = Bundle(folder, written, {"methods": [*solvers, *trained]})
        if solvers:
            tuned_table(rig).save(folder / SEARCH_TABLE)
            say(f"scoring {', '.join(solvers)}")
        scored = {name: score_solver(draft.with_one_source(), name) for name in solvers}
        methods = {name: result.figures for name, result in scored.items()}
        if not solvers and not trained:
            methods[NoMethod.name] = {"failures": []}
        if solvers and not methods["mle"]["valid_share"]:
            notes.append("mle gave no valid fix on the simulator; see `neuromast coverage`")
        for name, model in trained.items():
            say(f"quantising and scoring {name}")
            methods[name] = export_model(rig, model.folder, folder / "models")
            notes += [f"{name}: {note}" for note in model.description["notes"]]
            if not verified_as_stated(methods[name]):
                notes.append(
                    f"{name} is not verified under way, which the rig states. It fails there in "
                    "the simulator, so it holds only in the conditions of its own recordings."
                )
            if model.held_samples:
                arrays: dict[str, Any] = stretch_arrays(rig, model.held_samples, BUNDLE_VALUES)
                np.savez_compressed(bundled_file(folder, name), **arrays)
        _stop_on_failures(target, methods)
        recorded = _score_on_recordings(draft, trained, say)
        for name, result in recorded.items():
            methods[name]["on_recordings"] = result.figures
        ranking = _ranking(rig, methods)
        say("writing the firmware, and running it on an emulated Cortex-M4")
        models = {name: methods[name] for name in trained}
        firmware = write_firmware(rig, folder, folders, models, ranking)
        _stop_on_failures(target, {"firmware": firmware})
        write_service(rig, folder)
        manifest = {
            "format_version": FORMAT_VERSION,
            "rig_fingerprint": f"{rig.fingerprint:08x}",
            "versions": _versions(),
            "default_method": ranking[0],
            "methods": methods,
            "firmware": firmware,
            "notes": notes + firmware["notes"],
        }
        scenes = {
            "the held-out recordings": {name: own.outcomes for name, own in recorded.items()},
            "held-out simulated paths": {
                name: network_outcomes(draft, model)
                for name, model in trained.items()
                if name == ranking[0] and name not in recorded
            },
            "simulated ideal flow": {name: own.outcomes for name, own in scored.items()},
        }
        write_report(rig, manifest, scenes, folder / "report.html")
        write_manifest(folder, manifest)
        load_bundle(folder)
    return manifest


def verified_as_stated(figures: dict[str, Any]) -> bool:
    """Whether a method has passed under way, if its rig states that."""
    return figures.get("under_way", {}).get("passed", True)


def _by_name(folders: Sequence[Path]) -> dict[str, Trained]:
    trained: dict[str, Trained] = {}
    for model in map(load_trained, folders):
        if other := trained.get(model.name):
            raise NeuromastError(
                f"{other.folder} and {model.folder} both hold an {model.name}; give one"
            )
        trained[model.name] = model
    return trained


def _solvers_for(rig: Rig, has_networks: bool) -> tuple[list[str], list[str]]:
    """The solvers that can serve this rig, and a note on those that cannot."""
    names, notes = [], []
    for name, make in SOLVERS.items():
        try:
            Locator(rig, make(rig, None))
            names.append(name)
        except NeuromastError as refusal:
            why = str(refusal).removeprefix(f"{rig.origin}: ")
            if name != "mle":
                notes.append(why)
            elif has_networks:
                return [], [f"the bundle holds networks alone, since no solver serves it: {why}"]
            elif NoMethod.is_default(rig):
                return [], ["it gives the own velocity alone; a source takes a network, by --model"]
            else:
                raise NeuromastError(
                    f"{refusal}. A bundle of networks alone takes `neuromast export --model`"
                ) from None
    return names, notes


def _score_on_recordings(
    draft: Bundle, trained: dict[str, Trained], say: Callable[[str], None]
) -> dict[str, Scored]:
    """Every method's fixes on held-out recordings, if a model learnt from recordings."""
    own = {n: m for n, m in trained.items() if m.description["trained_on"] == "recordings"}
    if not own:
        return {}
    say("scoring every method on the held-out recordings")
    # What one model held out, another may have learnt from, so each keeps to its own.
    first = next(iter(own.values()))
    return {name: score_on_recordings(draft, name, own.get(name, first)) for name in draft.methods}


def _stop_on_failures(target: Path, parts: dict[str, dict[str, Any]]) -> None:
    failures = [f"{name}: {text}" for name, part in parts.items() for text in part["failures"]]
    if failures:
        raise NeuromastError(f"{target}: not written. Out of tolerance: " + "; ".join(failures))


def _ranking(rig: Rig, methods: dict[str, dict[str, Any]]) -> list[str]:
    """The methods that could be the default, the best first.

    Recordings decide where there are any. On the simulator, `mle` is at the physical limit for a
    vibrating source, and a network can beat it in the tank.
    """
    rivals = {name: f["on_recordings"] for name, f in methods.items() if "on_recordings" in f}
    if not rivals:
        if NoMethod.name in methods:
            return [NoMethod.name]
        if not rig.source.has_wake and "mle" in methods:
            return ["mle"]
        rivals = {n: f.get("in_tank", f) for n, f in methods.items() if n in ("mle", *NETWORKS)}
    return sorted(rivals, key=lambda name: -_merit(rivals[name]))


def _merit(figures: dict[str, Any]) -> float:
    """Many valid fixes whose ellipses hold the truth, with small errors."""
    honest = figures["valid_share"] * (figures["coverage"] or 0)
    return honest / (figures["mean_error"] or math.inf)


def _versions() -> dict[str, str]:
    packages = {name: metadata.version(name) for name in RECORDED_PACKAGES}
    return {"python": platform.python_version(), **packages}
